"""Tells the values that `str` would not write in full, and words the refusals of `write_text`."""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from unskew.errors import RecordError

_WRITERS = "make each record a dict and use write_parquet or write_jsonl"
_ARRAY_METHODS = ("__array__", "__arrow_c_array__", "__arrow_c_stream__")


def is_array_type(kind: type) -> bool:
    """Of NumPy, pandas, Arrow, Polars, PyTorch and the like, which all print an excerpt."""
    numpy = sys.modules.get("numpy")
    is_scalar = numpy is not None and issubclass(kind, numpy.generic)
    return not is_scalar and any(hasattr(kind, name) for name in _ARRAY_METHODS)


def require_whole_text(field: object) -> None:
    waiting, seen = [field], dict[int, object]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | bytes | int | float) or id(value) in seen:
            continue
        seen[id(value)] = value
        name = type(value).__name__
        if is_array_type(type(value)) and not _prints_exactly(value):
            raise RecordError(
                f"write_text would shorten or round the {name} {_excerpt(value)}; {_WRITERS}"
            )
        if (inner := _shown_in(value)) is not None:
            waiting += inner
        elif f" at {id(value):#x}" in str(value):
            raise RecordError(
                f"write_text would write only the address of {_excerpt(value)}; turn the {name} "
                f"into text, or into plain values and then {_WRITERS}"
            )


def _prints_exactly(array: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(array, numpy.ndarray):
        return False
    if array.size > numpy.get_printoptions()["threshold"]:
        return False
    return not array.ndim or bool(
        numpy.array2string(array) == numpy.array2string(array, floatmode="unique")
    )


def _shown_in(value: Any) -> Iterable[object] | None:
    """The values that a container prints. One with a `__str__` of its own chooses for itself."""
    if is_array_type(type(value)):
        return value.flat if value.dtype == object else ()
    kind: Any = type(value)
    if kind.__str__ is not object.__str__:
        return None
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    if dataclasses.is_dataclass(value) and kind.__repr__ is not object.__repr__:
        return [getattr(value, field.name) for field in dataclasses.fields(value) if field.repr]
    return None


def broken_line(field: object, has_tab: bool) -> RecordError:
    what = "a tab, which would start another field" if has_tab else "a line break"
    return RecordError(
        f"write_text cannot write {_excerpt(field)}, as it holds {what}; {_WRITERS}, or turn each "
        "record into one string, which is written as it is"
    )


def _excerpt(value: object) -> str:
    return f"{value!r:.80}" if isinstance(value, str | bytes) else repr(f"{value!s:.80}")
