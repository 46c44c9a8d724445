"""Goes through JSON records value by value, where Arrow's parser cannot be left to it.

It finds the types of new fields, names the value that does not fit, and rewrites the records
that do fit into a form that Arrow reads exactly.
"""

import json
import math
import re
from typing import Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import EXACT_IN_FLOAT
from unskew.formats.arrow.column_names import repeated_name
from unskew.formats.arrow.schemas import MOST_FIELDS, is_bytes, is_list, is_text

MOST_DEPTH = 32
LONG_INTEGER = pa.decimal128(38, 0)
_LONG_DIGITS = 38
_INTEGER = re.compile(r"-?\d+")
_NUMERAL = re.compile(r"\s*\+?(-?)0*(\d+)(\.\d+)?([eE][-+]?\d+)?\s*", re.ASCII)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_HALF_PAIR = re.compile(r"[\ud800-\udfff]")

Path = tuple[str, ...]


class Number(str):
    """As it was written."""


class BadValue(Exception):
    """What is wrong with a record, and the remedy."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise BadValue(
            f"an object has the field {repeated_name(name for name, _ in pairs)!r} twice"
        )
    return fields


_decode = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_object
).decode
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def load_record(line: str, errors: str) -> dict[str, Any]:
    try:
        # Files that were joined end to end keep their byte-order marks.
        record = _decode(line.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON ({error.msg}, at character {error.pos + 1})"
    else:
        if isinstance(record, dict):
            return _without_half_pairs(record, errors) if _SURROGATE.search(line) else record
        problem = "is not an object"
    raise BadValue(f"{line!r:.60} {problem}; JSON Lines has one whole object on each line")


def _without_half_pairs(record: dict[str, Any], errors: str) -> dict[str, Any]:
    """Text that was cut in the middle of an emoji leaves one, and a table cannot hold it."""
    text = dumped(record)
    if (half := _HALF_PAIR.search(text)) is None:
        return record
    if errors not in ("replace", "ignore"):
        raise BadValue(f"{half[0]!r} is half of a surrogate pair; set `errors` to 'replace'")
    mended: dict[str, Any] = _decode(_HALF_PAIR.sub("\ufffd" if errors == "replace" else "", text))
    return mended


def dumped(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quoted(key)}:{dumped(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumped, value)) + "]"
    return value if isinstance(value, Number) else _quoted(value)


def misfit(path: Path, value: Any, reason: str) -> BadValue:
    wider = "float" if len(path) == 1 and reason.endswith("int64") and _is_float(value) else "str"
    return BadValue(
        f"the field {'.'.join(path)!r} has the value {dumped(value):.80}, but {reason}; "
        f"give it a type that holds all its values, as in types={{{path[0]!r}: {wider}}}"
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, Number) and not _INTEGER.fullmatch(value)


class JsonShape:
    """The type of the values seen so far at one path in the records."""

    def __init__(self, path: Path, tally: list[int]) -> None:
        tally[0] += 1  # shared by all the shapes of an input
        if tally[0] > MOST_FIELDS or len(path) > MOST_DEPTH:
            raise BadValue(
                f"the field {'.'.join(path)!r:.80} is beyond the limit of {MOST_FIELDS} fields, "
                f"{MOST_DEPTH} deep; keep an object as JSON text with types={{{path[0]!r}: str}}, "
                "or read the records as they are with typed=False"
            )
        self._path, self._tally = path, tally
        self._class: type | None = None
        self._inner: dict[str, JsonShape] = {}
        self._has_fraction, self._largest = False, 0

    def add(self, value: Any) -> None:
        if value is None:
            return
        if self._class not in (None, type(value)):
            raise misfit(self._path, value, f"earlier ones are {self.kind}")
        self._class = type(value)
        if isinstance(value, dict):
            for name, inner in value.items():
                self._within(name).add(inner)
        elif isinstance(value, list):
            items = self._within("[]")
            for inner in value:
                items.add(inner)
        elif isinstance(value, Number):
            self._add_number(value)

    def _within(self, name: str) -> "JsonShape":
        if name not in self._inner:
            self._inner[name] = JsonShape((*self._path, name), self._tally)
        return self._inner[name]

    def _add_number(self, value: Number) -> None:
        if _is_float(value):
            self._has_fraction = True
        elif len(value.lstrip("-")) > _LONG_DIGITS:
            raise misfit(self._path, value, f"a number may have {_LONG_DIGITS} digits")
        else:
            self._largest = max(self._largest, int(value), ~int(value))
        if self._has_fraction and self._largest > EXACT_IN_FLOAT:
            raise misfit(self._path, value, "it has both fractions and very long integers")

    @property
    def kind(self) -> pa.DataType:
        """Text where only nulls were seen. Arrow's reader also damages lists of the null type."""
        if self._class is dict:
            return pa.struct([(name, inner.kind) for name, inner in self._inner.items()])
        if self._class is list:
            return pa.list_(self._inner["[]"].kind)
        if self._class is Number:
            whole = pa.int64() if self._largest < 1 << 63 else LONG_INTEGER
            return pa.float64() if self._has_fraction else whole
        return pa.bool_() if self._class is bool else pa.string()


def rewritten(value: Any, kind: pa.DataType, path: Path, is_declared: bool) -> str:
    """The value as JSON that Arrow reads as `floats_as_text(kind)`.

    Only a declared type converts a value.
    """
    if value is None:
        return "null"
    if types.is_struct(kind) and isinstance(value, dict):
        fields = []
        for name, inner in value.items():
            if (index := kind.get_field_index(name)) < 0:
                raise misfit((*path, name), inner, f"{'.'.join(path)!r} is {kind}")
            text = rewritten(inner, kind.field(index).type, (*path, name), is_declared)
            fields.append(f"{_quoted(name)}:{text}")
        return "{" + ",".join(fields) + "}"
    if is_list(kind) and isinstance(value, list):
        items = (rewritten(one, kind.value_type, (*path, "[]"), is_declared) for one in value)
        return "[" + ",".join(items) + "]"
    if (scalar := (_converted if is_declared else _exact)(value, kind)) is None:
        reason = "`types` makes it" if is_declared else "the rows that were sampled are"
        raise misfit(path, value, f"{reason} {kind}")
    return f'"{scalar}"' if types.is_floating(kind) else scalar


def floats_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow's JSON parser refuses the NaN and Infinity that Python writes. Its cast does not."""
    if types.is_struct(kind):
        return pa.struct([field.with_type(floats_as_text(field.type)) for field in kind])
    if is_list(kind):
        return pa.list_(floats_as_text(kind.value_type))
    return pa.string() if types.is_floating(kind) else kind


def _exact(value: Any, kind: pa.DataType) -> str | None:
    if not isinstance(value, Number):
        is_same = is_text(kind) if isinstance(value, str) else types.is_boolean(kind)
        return _quoted(value) if is_same and isinstance(value, str | bool) else None
    if _is_float(value):
        if types.is_floating(kind):
            is_too_large = math.isinf(float(value)) and not value.endswith("Infinity")
            return None if is_too_large else value
        value = re.sub(r"\.0+$", "", value)
    if not _INTEGER.fullmatch(value) or len(value) > _LONG_DIGITS + 1:
        return None
    if types.is_floating(kind):
        return value if abs(int(value)) <= EXACT_IN_FLOAT else None
    if types.is_integer(kind):
        bits = kind.bit_width - types.is_signed_integer(kind)
        least = -(1 << bits) if types.is_signed_integer(kind) else 0
        return value if least <= int(value) < 1 << bits else None
    return value if types.is_decimal(kind) else None


def _converted(value: Any, kind: pa.DataType) -> str | None:
    if is_text(kind) or is_bytes(kind):
        return _quoted(value if isinstance(value, str) else dumped(value))
    if not isinstance(value, str):
        return _exact(value, kind)
    if types.is_timestamp(kind):
        return _quoted(value)
    if numeral := _NUMERAL.fullmatch(value):
        value = Number("".join(numeral.groups("")))
    is_rounded = types.is_floating(kind) or types.is_decimal(kind)
    return value if is_rounded and isinstance(value, Number) else _exact(value, kind)
