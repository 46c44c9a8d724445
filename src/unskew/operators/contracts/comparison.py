"""Compares results by their leaves: the numbers, words and other plain values inside them.

    ("a", {"n": 2, "mean": 0.5})  ->  "a", "mean", 0.5, "n", 2
    "b,a 0.25"                    ->  "b", "a", 0.25

Sets and dicts are sorted. Text is taken apart, since it may hold floats or the items of a set.
"""

import math
import re
import struct
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal, getcontext
from enum import Enum
from fractions import Fraction
from os import PathLike
from typing import Any
from uuid import UUID

from unskew.operators.contracts.trials import (
    NARROW_TOLERANCES,
    TOLERANCE,
    Inconclusive,
    Slicing,
    Trial,
    is_equal,
)

_MOST_LEAVES = 200_000
# A mean of times passes through floats.
_TIME_TOLERANCE = timedelta(milliseconds=1)
_TOKEN = re.compile(r"(?<!\w)(-?\d+(\.\d+)?(e[-+]?\d+)?)(?!\w)|\w+|[][(){}]", re.IGNORECASE)
# The leaf of whatever cannot be compared.
_OPAQUE = object()

# The fields that lead to a leaf, with None for any item of a list.
LeafColumn = tuple[Hashable, ...]


class Leaves:
    """A value's leaves, in order. Null and NaN are both None, and what is inexact is a float."""

    def __init__(self, value: Any, column: LeafColumn = ()) -> None:
        self.values: list[Any] = []
        self.columns: list[LeafColumn] = []
        self.tolerance = TOLERANCE
        self._add(value, column)

    @property
    def depths(self) -> list[int]:
        return list(map(len, self.columns))

    def _add(self, value: Any, column: LeafColumn) -> None:
        if hasattr(type(value), "dtype") or hasattr(type(value), "columns"):
            self._note_precision(value)
        if isinstance(value, Decimal):
            self.tolerance = max(self.tolerance, 10.0 ** (3 - getcontext().prec))
        value = _plain(value)
        if isinstance(value, str):
            for token in _TOKEN.finditer(value):
                number = token[1] and (float if token[2] or token[3] else int)(token[1])
                self._add_leaf(token[0] if number is None else number, (*column, None))
        elif isinstance(value, Mapping):
            self._add_sorted(((key, _name(key), item) for key, item in value.items()), column)
        elif isinstance(value, Set):
            self._add_sorted(((item, None, ()) for item in value), column)
        elif isinstance(value, tuple | list):
            for index, item in enumerate(value):
                self._add(item, (*column, index if isinstance(value, tuple) else None))
        else:
            self._add_leaf(value, column)

    def _add_leaf(self, value: Any, column: LeafColumn) -> None:
        if len(self.values) >= _MOST_LEAVES:
            raise Inconclusive
        self.values.append(value if value == value else None)
        self.columns.append(column)

    def _add_sorted(self, items: Iterable[tuple[Any, Hashable, Any]], column: LeafColumn) -> None:
        keyed = [(Leaves(key, (*column, "", name)), name, value) for key, name, value in items]
        for key, name, value in sorted(keyed, key=lambda item: list(map(_rank, item[0].values))):
            self.values += key.values
            self.columns += key.columns
            self.tolerance = max(self.tolerance, key.tolerance)
            self._add(value, (*column, name))

    def _note_precision(self, array: Any) -> None:
        types = str(getattr(array, "dtype", "")) + str(list(_types_of_columns(array)))
        found = (
            tolerance for name, tolerance in NARROW_TOLERANCES.items() if name in types.lower()
        )
        self.tolerance = max([self.tolerance, *found])


def leaves_of(trial: Trial, slicing: Slicing) -> Leaves:
    return Leaves(trial.opened(trial.run(slicing)).records)


def _types_of_columns(frame: Any) -> Iterable[Any]:
    return frame.dtypes if hasattr(type(frame), "columns") and hasattr(frame, "dtypes") else ()


def _name(key: Any) -> Hashable:
    return key if isinstance(key, str) else None


def _rank(leaf: Any) -> tuple[str, Any]:
    return ("", leaf) if is_number(leaf) else (type(leaf).__name__, repr(leaf))


def _plain(value: Any) -> Any:
    """Returns the value as a built-in container or as a leaf."""
    match value:
        case None | int() | str() | tuple() | list() | Mapping() | Set():
            return value
        case date() | time() | timedelta() | Enum() | UUID():
            return value
        case float() | Fraction() | Decimal():
            return float(value)
        case complex():
            return value.real, value.imag
        case bytes() | bytearray():
            # Pickles, packed floats and the like differ for equal values.
            return value.decode() if value.isascii() and b"\0" not in value else _OPAQUE
        case PathLike():
            return str(value)
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "itertuples"):  # a frame's labels tell only how it was put together
        return list(value.itertuples(index=False, name=None))
    for method in "tolist", "to_pylist", "to_dicts", "to_list":
        if hasattr(kind, method):
            return _plain(getattr(value, method)())
    has_equality = any("__eq__" in vars(base) for base in kind.__mro__[:-1])
    if not has_equality or not is_equal(value, value):
        return _OPAQUE
    if isinstance(value, Sequence):
        return list(value)
    if is_dataclass(value):
        return tuple(getattr(value, field.name) for field in fields(value) if field.compare)
    return object.__getstate__(value) or _OPAQUE


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float) and not isinstance(leaf, bool)


def magnitude(leaves: Iterable[Any]) -> float:
    return max((abs(leaf) for leaf in leaves if is_number(leaf) and abs(leaf) < 1e300), default=0)


class Comparison:
    """Floats are the same within a tolerance of `scale`, or of themselves if that is more."""

    def __init__(self, tolerance: float, scale: float = 0) -> None:
        self.tolerance, self.scale = tolerance, scale

    def is_same(self, first: Any, second: Any) -> bool:
        if is_equal(first, second) or _OPAQUE in (first, second):
            return True
        if isinstance(first, str) and isinstance(second, str):  # perhaps a set's letters
            return len(set(first)) == len(first) and sorted(first) == sorted(second)
        if type(first) is type(second) and isinstance(first, date | timedelta):
            return bool(abs(first - second) <= _TIME_TOLERANCE)
        if math.inf in (abs(leaf) for leaf in (first, second) if is_number(leaf)):
            return True  # whether a product overflows depends on its order
        if not is_inexact(first, second):
            return False
        size = max(abs(first), abs(second))
        allowed = self.tolerance * max(size, self.scale)
        if _fits_float32(first) and _fits_float32(second):
            allowed = max(allowed, NARROW_TOLERANCES["float32"] * size)
        return bool(abs(first - second) <= allowed)

    def differing_indexes(self, first: Leaves, second: Leaves) -> list[int] | None:
        """Returns the indexes of the leaves that differ, or None if the shapes differ."""
        if first.depths != second.depths:
            return None
        pairs = enumerate(zip(first.values, second.values, strict=True))
        return [index for index, pair in pairs if not self.is_same(*pair)]

    def lacking(self, first: Leaves, second: Leaves) -> list[Any]:
        """The leaves of the first that the second does not have, in any order."""
        ours, theirs = Counter(first.values), Counter(second.values)
        lacking = list((ours - theirs).elements())
        spare = sorted(filter(is_number, (theirs - ours).elements()), reverse=True)
        unmatched = [leaf for leaf in lacking if not is_number(leaf)]
        for number in sorted(filter(is_number, lacking)):
            while spare and spare[-1] < number and not self.is_same(number, spare[-1]):
                spare.pop()
            if spare and self.is_same(number, spare[-1]):
                spare.pop()
            else:
                unmatched.append(number)
        return unmatched


def is_inexact(first: Any, second: Any) -> bool:
    return is_number(first) and is_number(second) and float in (type(first), type(second))


def _fits_float32(number: float) -> bool:
    return abs(number) < 1e38 and struct.unpack("f", struct.pack("f", number))[0] == number
