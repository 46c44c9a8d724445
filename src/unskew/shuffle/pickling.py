"""Pickles for functions and values.

A class defined in a script or a notebook can only be pickled by value, which takes a kilobyte.
So such classes travel once, with the job's functions, and values name them by a token.
"""

import io
import marshal
import os
import pickle
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import cloudpickle

from unskew.errors import RecordError

_class_by_token: WeakValueDictionary[bytes, type] = WeakValueDictionary()
_token_by_class: WeakKeyDictionary[type, bytes] = WeakKeyDictionary()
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


class _AnyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and (token := _token_by_class.get(obj)):
            return _class_named, (token,)
        return super().reducer_override(obj)


def _dumps(pickler: type[pickle.Pickler], value: Any) -> bytes:
    pickler(out := io.BytesIO(), 5).dump(value)
    return out.getvalue()


def _unpicklable(value: Any, error: Exception) -> RecordError:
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


class Shipment:
    """Pickles one job's items and functions in the driver, and gathers their classes."""

    def __init__(self) -> None:
        self.classes: dict[type, bytes] = {}

    def dump_item(self, item: Any) -> bytes:
        out = io.BytesIO()
        try:
            _GatheringPickler(out, self.classes, by_token=True).dump(item)
        except Exception as error:
            raise _unpicklable(item, error) from None
        return out.getvalue()

    def dump_functions(self, functions: Any) -> bytes:
        """Call this last: it also carries the classes of the items."""
        out = io.BytesIO()
        pickler = _GatheringPickler(out, self.classes, by_token=False)
        pickler.dump(functions)
        pickler.dump(list(self.classes.items()))
        return out.getvalue()


class _GatheringPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, out: io.BytesIO, classes: dict[type, bytes], by_token: bool) -> None:
        super().__init__(out)
        self._classes, self._by_token = classes, by_token

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if not isinstance(obj, type):
            return super().reducer_override(obj)
        if not (self._by_token and obj in self._classes):
            by_value = super().reducer_override(obj)
            if by_value is NotImplemented or obj.__module__ == "builtins":
                return by_value
            self._classes[obj] = _register(obj, os.urandom(8))
            if not self._by_token:
                return by_value
        return _class_named, (self._classes[obj],)


def load_functions(shipped: bytes) -> tuple[Any, list[type]]:
    """The functions, and the classes that must be kept alive for as long as their job runs."""
    unpickler = pickle.Unpickler(io.BytesIO(shipped))
    functions, classes = unpickler.load(), unpickler.load()
    for cls, token in classes:
        _register(cls, token)
    return functions, [cls for cls, _ in classes]
