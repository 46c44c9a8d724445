"""Pickles a value of a user's module that is not plain, so that it can be compared and sent.

The caller and a worker each pickle their own, and an unchanged value should give equal pickles. So
a pickle leaves out the module's other values, which it names, and its resources. A resource is a
part that belongs to one process, such as a connection or a lock. The worker puts in its own.
"""

import contextlib
import functools
import gc
import io
import marshal
import mmap
import pickle
import pkgutil
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from importlib import import_module
from itertools import compress
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import IO, Any, NamedTuple

import cloudpickle
from xxhash import xxh3_64_hexdigest

from unskew.caller.bytecode import nested_code
from unskew.caller.module_values import (
    SCALARS,
    describe,
    dump_unshared,
    has_no_slots,
    is_namespace,
    is_plain_type,
)
from unskew.caller.modules import namespace_of
from unskew.shuffle.pickle_reducers import is_generator, is_importable, reduce_special
from unskew.shuffle.pickling import GatheringPickler, Pickled, Shipment

Name = tuple[str, str]  # a module, and a dotted name in it

_CONTAINERS = frozenset({dict, frozenset, list, set, tuple})
_COLLECTIONS = frozenset({Counter, OrderedDict, defaultdict, deque})
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
# Some of their objects could be pickled, but a copy would be cut off from what it serves.
_PROCESS_PACKAGES = {"asyncio", "concurrent", "multiprocessing", "queue", "subprocess"}
_PROCESS_PACKAGES |= {"tempfile", "threading", "weakref"}
_CALLABLES = (BuiltinMethodType, FunctionType, MethodType, functools.partial)
_HOLDERS = (*_CONTAINERS, CellType, *_CALLABLES)
_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__", "__setstate__")
_LONG, _DEEPEST_DATA = 1000, 6
# Items that take more without a memo are likely to be one object many times.
_MOST_UNSHARED_ITEM_BYTES = 100


class Resource(NamedTuple):
    label: str  # the same for its counterpart in another process
    spare: bytes | None  # a pickle that will do for a worker that has no counterpart
    is_generator: bool = False


class Dump(NamedTuple):
    pickled: Pickled
    names: list[Name]  # of the other values that it refers to
    resources: list[Resource]
    resource_objects: list[Any]


def dump_object(value: object, names: Mapping[int, Name], shipment: Shipment) -> Dump | None:
    """`names` has the module's values by id. None if the value as a whole is a resource."""
    for is_strict in True, False:
        with contextlib.suppress(Exception):
            return _ObjectPickler(value, names, shipment, is_strict).run()
    return None


def load_object(
    file: IO[bytes], buffers: Iterable[memoryview], find: Callable[[Name | int], object]
) -> Any:
    """`find` gives another value by its name, or a resource by its number."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, stand_in: Any) -> object:
            return find(stand_in) if type(stand_in) in (int, tuple) else stand_in

    return Unpickler(file, buffers=buffers).load()


class _Call:
    """It is loaded as the function's result."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


class _ObjectPickler(GatheringPickler):
    """A strict one, which is quicker, raises at a resource that has no spare."""

    def __init__(
        self, root: object, names: Mapping[int, Name], shipment: Shipment, is_strict: bool
    ) -> None:
        self._root, self._names, self._is_strict = root, names, is_strict
        self._result = Dump(Pickled(), [], [], [])
        self._texts: dict[str, str] = {}
        # By id, with the object, so that the id is not used again.
        self._stand_ins: dict[int, tuple[object, object]] = {}
        super().__init__(self._result.pickled, shipment, by_token=True)

    def run(self) -> Dump:
        self.dump(self._root)
        return self._result

    def persistent_id(self, obj: Any) -> object:
        """Called for every object. What it returns is pickled in the object's stead."""
        if (kind := type(obj)) is str:  # equal ones are one object in only some processes
            return self._texts.setdefault(obj, obj)
        if kind in SCALARS or kind is tuple:
            return None
        if id(obj) not in self._stand_ins:
            self._stand_ins[id(obj)] = obj, self._stand_in(obj)
        return self._stand_ins[id(obj)][1]

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        is_wrapper = hasattr(kind, "__getattr__") and is_namespace(obj) and has_no_slots(kind)
        if is_wrapper and not _has_pickling_hooks(kind):  # pickle would ask it while it is empty
            return object.__new__, (kind,), namespace_of(obj), None, None, _fill_object
        # cloudpickle would give a module's lambda a copy of the module's names.
        if kind is not FunctionType or is_importable(obj):
            return super().reducer_override(obj)
        module = str(obj.__globals__.get("__name__"))
        if not _is_imported_by_workers(module) or vars(sys.modules[module]) is not obj.__globals__:
            return super().reducer_override(obj)
        cells = [cell.cell_contents for cell in obj.__closure__ or ()]
        names = "__defaults__", "__kwdefaults__", "__module__", "__name__", "__qualname__"
        state = cells, {name: getattr(obj, name) for name in names} | vars(obj)
        return _new_function, (obj.__code__, module), state, None, None, _fill_function

    def _stand_in(self, obj: Any) -> object:
        kind = type(obj)
        if id(obj) in self._names and obj is not self._root:
            self._result.names.append(self._names[id(obj)])
            return self._names[id(obj)]
        if kind in _CONTAINERS or (kind in _COLLECTIONS and len(obj) > _LONG):
            return _as_data(obj, self._names)
        resource = self._spared_resource(obj)
        if resource is None and (_belongs_to_process(obj) or not self._can_copy(obj)):
            resource = Resource(describe(obj), None)
        if resource is None:
            return None
        if resource.spare is None and (self._is_strict or obj is self._root):
            raise pickle.PicklingError(resource.label)
        self._result.resources.append(resource)
        self._result.resource_objects.append(obj)
        return len(self._result.resources) - 1

    def _spared_resource(self, obj: Any) -> Resource | None:
        kind = type(obj)
        if kind in _LOCKS or kind is object:  # the latter is a marker, known by its identity
            return Resource(kind.__name__, pickle.dumps(_Call(_LOCKS.get(kind, kind))))
        for name in "stdout", "stderr":
            if obj is self._root and obj is getattr(sys, name):
                return Resource(name, pickle.dumps(_Call(pkgutil.resolve_name, f"sys:{name}")))
        if kind is CodeType:
            self._shipment.code.append(obj)
            return Resource(_label_of(obj), pickle.dumps(_Call(marshal.loads, marshal.dumps(obj))))
        if is_generator(obj) and reduce_special(obj) is NotImplemented:
            return Resource(kind.__name__, _copy_of(obj), is_generator=True)
        if issubclass(kind, type) and obj.__module__ != "builtins" and not is_importable(obj):
            # A class of the script goes with the job's functions, and must not make those fail.
            spare = _copy_of(obj)
            if spare is None or _is_imported_by_workers(obj.__module__):
                return Resource(f"the class {obj.__qualname__}", spare)
        return None

    def _can_copy(self, obj: Any) -> bool:
        """A library's object that holds a resource is one too, as its other state is about that."""
        kind = type(obj)
        is_holder = issubclass(kind, _HOLDERS) or kind.__module__ == "collections"
        if self._is_strict or is_holder or kind is _Call or is_namespace(obj):
            return True
        try:
            _ObjectPickler(obj, self._names, Shipment(is_repeatable=True), is_strict=True).run()
        except Exception:
            return False
        return True


def _as_data(container: Any, names: Mapping[int, Name]) -> _Call | None:
    """Spares a long one a call for each item, and gives a short set the same order everywhere."""
    if len(container) > _LONG:
        if (kinds := _types_in_data(container, names)) is None:
            return None
        # If no item can change, it does not matter which of them are one object.
        is_constant = kinds <= SCALARS | {tuple, type}
        most_bytes = len(container) * _MOST_UNSHARED_ITEM_BYTES
        pickled = dump_unshared(container, most_bytes) if is_constant else None
        return _Call(pickle.loads, pickled or pickle.dumps(container, 5))
    if isinstance(container, set | frozenset) and SCALARS.issuperset(map(type, container)):
        return _Call(type(container), tuple(sorted(container, key=repr)))
    return None


def _types_in_data(container: object, names: Mapping[int, Name]) -> set[type] | None:
    """None unless all that it holds is plain and has no name. Each long loop runs in C."""
    level, found = {id(container): container}, set[type]()
    for _ in range(_DEEPEST_DATA):
        items = gc.get_referents(*level.values())
        found |= (kinds := set(map(type, items)))
        metaclasses = {kind for kind in kinds if issubclass(kind, type)}
        others = kinds - SCALARS - _CONTAINERS - metaclasses
        classes = others.union(_of_types(items, metaclasses).values())
        if not all(map(is_plain_type, others)) or not all(map(is_importable, classes)):
            return None
        enums = {kind for kind in others if issubclass(kind, Enum)}  # pickled by name
        level = _of_types(items, kinds - SCALARS - metaclasses - enums)
        if not level.keys().isdisjoint(names):
            return None
        if not level:
            return found
    return None


def _of_types(items: list[Any], kinds: set[type]) -> dict[int, Any]:
    """By id."""
    chosen = list(compress(items, map(kinds.__contains__, map(type, items)))) if kinds else []
    return dict(zip(map(id, chosen), chosen, strict=True))


def _belongs_to_process(obj: Any) -> bool:
    kind = type(obj)
    if str(kind.__module__).partition(".")[0] in _PROCESS_PACKAGES:
        return True
    if issubclass(kind, io.IOBase):
        return kind not in (io.BytesIO, io.StringIO)
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        while (base := getattr(obj, "base", None)) is not None:
            obj = base
        return isinstance(obj, mmap.mmap)  # a file, which may be shared and larger than memory
    # A copy would close or remove what the original still uses.
    return hasattr(kind, "__del__") and not _has_pickling_hooks(kind)


def _has_pickling_hooks(kind: type) -> bool:
    return any(
        getattr(kind, hook, None) is not getattr(object, hook, None) for hook in _PICKLING_HOOKS
    )


def _is_imported_by_workers(module: str) -> bool:
    is_by_value = module in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    return module in sys.modules and not is_by_value


def _copy_of(obj: object) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps(obj))
    except Exception:
        return None


def _label_of(function: CodeType) -> str:
    """Without the file's name, which differs between machines."""
    parts: list[object] = []
    for code in nested_code(function):
        parts += code.co_code, code.co_names, code.co_varnames, code.co_freevars
        parts += (constant for constant in code.co_consts if not isinstance(constant, CodeType))
    return f"{function.co_qualname} {xxh3_64_hexdigest(ascii(parts).encode())}"


def _fill_object(obj: object, attributes: dict[str, Any]) -> None:
    namespace_of(obj).update(attributes)


def _new_function(code: CodeType, module: str) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(import_module(module)), closure=cells)


def _fill_function(function: FunctionType, state: tuple[list[Any], dict[str, Any]]) -> None:
    for cell, value in zip(function.__closure__ or (), state[0], strict=True):
        cell.cell_contents = value
    for name, value in state[1].items():
        setattr(function, name, value)
