"""Pickles for functions and values.

A class defined in a script or a notebook can only be pickled by value, which takes a kilobyte.
So such classes travel once, with the job's functions, and values name them by a token.
"""

import io
import marshal
import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import cloudpickle

from unskew.errors import RecordError
from unskew.shuffle.lazy_results import UNRUN_TYPES, unrun_error
from unskew.shuffle.pickle_reducers import is_generator, reduce_array, reduce_special

# A smaller buffer stays inside its pickle.
_LEAST_BUFFER = 32 << 10
_class_by_token: WeakValueDictionary[bytes, type] = WeakValueDictionary()
_token_by_class: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()
_tracked_classes = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
_needs_tokens: WeakSet[type] = WeakSet()
_needs_cloudpickle: WeakSet[type] = WeakSet()


def _class_named(token: bytes) -> type:
    return _class_by_token[token]


def _register(cls: type, token: bytes) -> bytes:
    token = _token_by_class.setdefault(cls, token)
    _class_by_token[token] = cls
    return token


class _TokenPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and (token := _token_by_class.get(obj)):
            return _class_named, (token,)
        return NotImplemented


class _CloudPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if (reduced := reduce_special(obj)) is not NotImplemented:
            return reduced
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, FunctionType) or not obj.__closure__:
            return reduced
        # cloudpickle gives each function cells of its own, so none would see another's `nonlocal`.
        make, (*arguments, new_cells), *rest = reduced
        pairs = zip(obj.__closure__, new_cells, strict=True)
        shared = tuple(self._cells.setdefault(id(old), (old, new))[1] for old, new in pairs)
        return make, (*arguments, shared), *rest

    @cached_property
    def _cells(self) -> dict[int, tuple[CellType, CellType]]:
        """By a cell's id: that cell, and the empty one that is pickled in its place."""
        return {}


class _AnyPickler(_CloudPickler):
    keeps_classes = False

    def reducer_override(self, obj: Any) -> Any:
        is_kept = self.keeps_classes and isinstance(obj, type) and obj.__module__ != "builtins"
        if is_kept and super().reducer_override(obj) is not NotImplemented:
            _register(obj, os.urandom(8))
        if isinstance(obj, type) and (token := _token_by_class.get(obj)):
            return _class_named, (token,)
        return super().reducer_override(obj)


def _dumps(pickler: type[pickle.Pickler], value: Any) -> bytes:
    pickler(out := io.BytesIO(), 5).dump(value)
    return out.getvalue()


def _unpicklable(value: Any, error: Exception) -> RecordError:
    if isinstance(value, UNRUN_TYPES):
        return unrun_error("a function gave", value)
    return RecordError(f"a value of type {type(value).__name__} cannot be pickled: {error}")


def dump_value(value: Any) -> bytes:
    """Pickles a value in a worker, in the quickest of three ways that works for its type."""
    kind = type(value)
    if not _needs_tokens or kind not in _needs_tokens:
        try:
            return pickle.dumps(value, 5)
        except Exception:
            _needs_tokens.add(kind)
    if not _needs_cloudpickle or kind not in _needs_cloudpickle:
        try:
            return _dumps(_TokenPickler, value)
        except Exception:
            _needs_cloudpickle.add(kind)
    try:
        return _dumps(_AnyPickler, value)
    except Exception as error:
        raise _unpicklable(value, error) from None


def pickled(value: object) -> bytes | None:
    """For a value that a message can do without."""
    with suppress(RecordError):
        return dump_value(value)
    return None


def unpickled(value: bytes | None) -> Any:
    """None if it cannot be rebuilt here, as when only the workers have its library."""
    with suppress(Exception):
        return None if value is None else pickle.loads(value)
    return None


def keep_classes() -> None:
    """For tasks in the caller's process, where a copy of a class would overwrite its methods."""
    _AnyPickler.keeps_classes = True


def self_contained(pickled: bytes) -> bytes:
    """A value from `dump_value`, as a pickle that opens outside its job."""
    if _class_named.__name__.encode() not in pickled:
        return pickled
    return _dumps(_CopyingPickler, pickle.loads(pickled))


class _CopyingPickler(_CloudPickler):
    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if not isinstance(obj, type) or obj not in _token_by_class:
            return reduced
        # Under its own id, loading it would overwrite the methods of the caller's class.
        make, (*arguments, tracker_id, extra), *rest = reduced
        return make, (*arguments, f"copy of {tracker_id}", extra), *rest


class Pickled:
    """The file that a pickler writes to. It refers to large buffers, where a copy would be slow."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.buffers: list[pickle.PickleBuffer] = []

    def write(self, chunk: bytes) -> None:
        self.chunks.append(bytes(chunk))

    def is_left_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if is_large := memoryview(buffer).nbytes >= _LEAST_BUFFER:
            self.buffers.append(buffer)
        return not is_large


class Shipment:
    """Pickles one job's items and functions in the driver, and notes what they hold."""

    def __init__(self, is_repeatable: bool = False) -> None:
        """A repeatable job has the same tokens in every run. Its driver cannot load its values."""
        self.classes: dict[type, bytes] = {}
        self.code: list[CodeType] = []
        self.modules: set[str] = set()
        # The functions and classes, by id. A job's code may reach them through its records.
        self.callables: dict[int, Any] = {}
        # Those that the functions hold. An item's own generator goes to one call only.
        self.generators: list[Any] = []
        self._is_repeatable = is_repeatable

    def dump_item(self, item: Any) -> bytes:
        out = io.BytesIO()
        try:
            GatheringPickler(out, self, by_token=True).dump(item)
        except Exception as error:
            raise _unpicklable(item, error) from None
        return out.getvalue()

    def dump_functions(self, functions: Any) -> Pickled:
        """Call this last: it also carries the classes of the items."""
        pickler = GatheringPickler(out := Pickled(), self, by_token=False)
        pickler.dump(functions)
        pickler.dump(list(self.classes.items()))
        pickler.dump(list(self.generators))
        return out

    def add_class(self, cls: type) -> None:
        if not self._is_repeatable:
            self.classes[cls] = _register(cls, os.urandom(8))
        elif cls not in self.classes:
            namesakes = sum(other.__qualname__ == cls.__qualname__ for other in self.classes)
            self.classes[cls] = f"{cls.__qualname__} {namesakes}".encode()


class GatheringPickler(_CloudPickler):
    def __init__(self, out: io.BytesIO | Pickled, shipment: Shipment, by_token: bool) -> None:
        self._has_buffers = isinstance(out, Pickled)
        super().__init__(out, 5, out.is_left_inside if isinstance(out, Pickled) else None)
        self._shipment, self._by_token = shipment, by_token

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            self._shipment.code.append(obj)
            # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType):
            self._shipment.modules.add(obj.__name__)
        if isinstance(obj, FunctionType | type):
            self._shipment.callables[id(obj)] = obj
        elif self._has_buffers and (reduced := reduce_array(obj, _LEAST_BUFFER)):
            return reduced
        if not isinstance(obj, type):
            reduced = super().reducer_override(obj)
            if not self._by_token and reduced is NotImplemented and is_generator(obj):
                self._shipment.generators.append(obj)
            return reduced
        if not (self._by_token and obj in self._shipment.classes):
            by_value = super().reducer_override(obj)
            if by_value is NotImplemented or obj.__module__ == "builtins":
                return by_value
            self._shipment.add_class(obj)
            if not self._by_token:
                return by_value
        return _class_named, (self._shipment.classes[obj],)


class JobClasses:
    """A job's own copies of the script's classes, in a worker that other jobs share.

    Left alone, cloudpickle would keep one class for all jobs, and each would overwrite its methods.
    """

    def __init__(self) -> None:
        self._by_token: dict[bytes, type] = {}
        self._tracked: dict[str, type] = {}

    def load(self, file: IO[bytes], buffers: Iterable[memoryview]) -> tuple[list[Any], list[Any]]:
        """The functions, and the random generators that they hold."""
        unpickler = pickle.Unpickler(file, buffers=buffers)
        functions, classes, generators = unpickler.load(), unpickler.load(), unpickler.load()
        self._by_token = {_register(cls, token): cls for cls, token in classes}
        return functions, generators

    def enter(self) -> None:
        _class_by_token.update(self._by_token)
        _tracked_classes.update(self._tracked)

    def leave(self) -> None:
        # By its items, since a class may be collected between listing its id and looking it up.
        self._tracked = dict(_tracked_classes.items())
        _tracked_classes.clear()
        _class_by_token.clear()
