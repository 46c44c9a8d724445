"""The plain values of the user's own modules, which a job takes along.

A plain value is None, a number, text, a path, a date or the like, a function or class that can be
imported, or a container, array or simple object of such values. Names are dotted, as in
"Config.RATE", since the attributes of a module's classes and objects count too.
"""

import contextlib
import io
import pickle
import sys
from collections import deque
from collections.abc import Iterator, Sized
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

from unskew.caller.modules import attributes_of, is_user_path
from unskew.shuffle.pickle_reducers import is_importable

LARGEST_VALUE = 1 << 20
SCALARS = frozenset({bool, bytes, float, int, str, type(None)})
MUTABLE = (dict, list, set, deque)
_VALUE_MODULES = {"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid"}
_VALUE_MODULES |= {"collections", "zoneinfo"}
_VALUE_TYPES = {"builtins.complex", "builtins.range", "builtins.slice", "re.Pattern"}
_VALUE_TYPES |= {"pandas.Timedelta", "pandas.Timestamp"}
_NAMESPACE_TYPES = {"argparse.Namespace", "types.SimpleNamespace"}
_TABLE_TYPES = {"numpy.ndarray", "pandas.DataFrame", "pandas.Series"}
_DEEPEST = 3


class Value(NamedTuple):
    identity: int  # equal for two names of one object
    pickled: bytes


class Member(NamedTuple):
    name: str
    owner: object  # of which it is an attribute
    value: Any
    pickled: bytes | None  # if it is plain


class _NotPlainError(Exception):
    pass


def dump_plain(value: object) -> bytes | None:
    """Equal values give equal bytes, but for the order of sets. None if it cannot travel."""
    return dump_unshared(value, LARGEST_VALUE)


def dump_unshared(value: object, most_bytes: int) -> bytes | None:
    """With no memo, which is slow and depends on which objects are shared. Each use is a copy."""
    pickler = _PlainPickler(out := _BoundedOutput(most_bytes))
    pickler.fast = True
    try:
        pickler.dump(value)
    except Exception:
        return None
    return out.getvalue()


def describe(value: Any) -> str:
    kind = type(value)
    if kind is FunctionType:
        return f"the function {value.__code__.co_qualname!r}"
    if kind.__module__ in ("builtins", "collections") and issubclass(kind, Sized):
        return f"a {kind.__name__} of length {len(value):,}"
    package = kind.__module__.partition(".")[0]
    if f"{package}.{kind.__name__}" in _TABLE_TYPES and value.ndim:
        shape = " by ".join(f"{length:,}" for length in value.shape)
        return f"a {package}.{kind.__name__} of length {shape}"
    return f"an object of type {kind.__name__}"


def is_namespace(value: object) -> bool:
    """Whether it is an object whose attributes are all its state."""
    kind = type(value)
    if f"{kind.__module__}.{kind.__name__}" in _NAMESPACE_TYPES:
        return True
    has_dict = kind.__dictoffset__ != 0 and not issubclass(kind, type | Enum | dict | list | tuple)
    return has_dict and _is_users_class(kind)


class _Ordinary:
    pass


def has_no_slots(kind: type) -> bool:
    """Nor any state in a base class that is written in C."""
    return kind.__basicsize__ <= _Ordinary.__basicsize__


def _is_users_class(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return isinstance(path, str) and is_user_path(path) and is_importable(kind)


def members(module: str) -> Iterator[Member]:
    """An object comes before its attributes."""
    return _members_of(sys.modules[module], module, "")


def _members_of(owner: Any, module: str, prefix: str) -> Iterator[Member]:
    for key, value in list(attributes_of(owner).items()):
        kind, name = type(value), f"{prefix}{key}"
        if not is_member(key, value):
            continue
        is_defined_here = (kind is FunctionType or issubclass(kind, type)) and (
            (value.__module__, value.__qualname__) == (module, name)
        )
        if not is_defined_here:
            yield Member(name, owner, value, pickled := dump_plain(value))
            if pickled is None and has_members(name, value):
                with contextlib.suppress(AttributeError):
                    yield from _members_of(value, module, f"{name}.")
        elif kind is FunctionType:
            for part in "__defaults__", "__kwdefaults__":
                if defaults := getattr(value, part):
                    yield Member(f"{name}.{part}", value, defaults, dump_plain(defaults))
            yield from _members_of(value, module, f"{name}.")
        elif not issubclass(value, Enum):
            yield from _members_of(value, module, f"{name}.")


def is_member(key: object, value: object) -> bool:
    is_name = isinstance(key, str) and key.isidentifier() and not key.startswith("__")
    return is_name and not issubclass(type(value), ModuleType)


def has_members(name: str, value: object) -> bool:
    """Whether its attributes are listed too, if it is not plain."""
    return is_namespace(value) and name.count(".") < _DEEPEST


class _BoundedOutput(io.BytesIO):
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise _NotPlainError
        return super().write(data)


class _PlainPickler(pickle.Pickler):
    def __init__(self, out: io.BytesIO) -> None:
        super().__init__(out, 5)
        self._plain_types: set[type] = set()

    def reducer_override(self, obj: Any) -> Any:
        """It is not asked about Python's own scalars and containers."""
        if (kind := type(obj)) not in self._plain_types:
            if is_plain_type(kind):
                self._plain_types.add(kind)
            elif not _is_plain_object(obj):
                raise _NotPlainError
        return NotImplemented


def _is_plain_object(obj: Any) -> bool:
    kind = type(obj)
    if kind is FunctionType or issubclass(kind, type):
        return is_importable(obj) or obj.__module__ == "builtins"
    if kind is BuiltinFunctionType:
        return isinstance(obj.__self__, ModuleType | type)
    is_array = kind is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and bool(obj.nbytes <= LARGEST_VALUE)


def is_plain_type(kind: type) -> bool:
    """Whether each of its objects is plain, if what that holds is."""
    if issubclass(kind, type):
        return False
    package = kind.__module__.partition(".")[0]
    if package == "numpy":
        numpy = sys.modules["numpy"]
        return issubclass(kind, (numpy.generic, numpy.dtype))
    if package in _VALUE_MODULES or f"{package}.{kind.__name__}" in _VALUE_TYPES:
        return True
    if kind is MethodDescriptorType or issubclass(kind, Enum):
        return True
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields")
    return f"{package}.{kind.__name__}" in _NAMESPACE_TYPES or _is_simple_class(kind)


def _is_simple_class(kind: type) -> bool:
    """The user's, with no rules of its own for pickling and nothing to clean up."""
    special = {"__reduce__", "__reduce_ex__", "__getstate__", "__getattr__", "__del__"}
    bases = [base for base in kind.__mro__ if base.__module__ not in ("builtins", "abc", "typing")]
    return bool(bases) and all(
        _is_users_class(base) and special.isdisjoint(vars(base)) for base in bases
    )
