"""Turns columns of text into typed columns, without changing any value."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from unskew.errors import ConfigError
from unskew.formats.arrow.buffers import numbers_of, text_array, wrapped
from unskew.formats.arrow.cast_losses import cast_loss
from unskew.formats.arrow.schemas import as_type, is_bytes, is_text
from unskew.formats.delimited import local_dates, scanning

INTEGERS = scanning.INTEGER | scanning.LONG_INTEGER
_FLOATS = scanning.INTEGER | scanning.FRACTION | scanning.CODE | scanning.WORD
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SPACES = " \u00a0\u202f"
_MARKED_NUMBER = re.compile(rf"[-+]?(\d[\d.{_SPACES}]*,[\d.,]*\d|[1-9]\d{{0,2}}(\.\d{{3}})+)")
_EPOCH = datetime(1970, 1, 1)

Types: TypeAlias = Mapping[str, pa.DataType] | pa.DataType


def checked_types(given: Any) -> Types:
    """The option `types`: some columns with their types, or one type for all."""
    if isinstance(given, pa.Schema):
        given = dict(zip(given.names, given.types, strict=True))
    if given is not None and not isinstance(given, Mapping):
        return as_type(given, "`types`")
    if not all(isinstance(name, str) for name in given or {}):
        raise ConfigError(f"types is {given!r:.80}; its keys must be the names of columns")
    return {name: as_type(kind, f"the column {name!r}") for name, kind in (given or {}).items()}


def is_convertible(kind: pa.DataType) -> bool:
    is_scalar = types.is_primitive(kind) and not types.is_interval(kind)
    return bool(is_scalar or types.is_decimal(kind) or is_text(kind) or is_bytes(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


class TextConversion(NamedTuple):
    """How one column is read. Its methods raise ValueError if any value does not fit."""

    kind: pa.DataType
    # A declared number may have a plus or leading zeros. An inferred one would lose them.
    is_declared: bool = False
    decimal: str | None = None
    date_formats: Sequence[str] = ()
    date_layout: str | None = None  # one of `local_dates.LAYOUTS`
    nulls: Sequence[str] = ()  # what stands for a missing value, unless the column is text
    # The sample needed trimming, so a first try without it would only waste time.
    is_untidy: bool = False

    def convert(self, texts: pa.Array) -> pa.Array:
        kind = self.kind
        if texts.null_count == len(texts):
            return pa.nulls(len(texts), kind)
        if is_text(kind) or is_bytes(kind):
            return texts.cast(kind)
        if types.is_null(kind):
            raise ValueError("not null")
        if not self.is_untidy:
            with suppress(ValueError):
                values = self.as_written(texts)
                # Arrow takes some of the markers of null for NaN.
                if self.is_declared or kind != pa.float64() or not pc.is_nan(values).true_count:
                    return values
        texts = tidied(texts, self.nulls)
        if texts.null_count == len(texts):
            return pa.nulls(len(texts), kind)
        if self.is_declared and types.is_integer(kind):
            texts = with_point(texts, self.decimal)
            texts = pc.replace_substring_regex(texts, r"^(?:\+|(-))?0*(\d+)(?:\.0*)?$", r"\1\2")
        return self.as_written(texts)

    def as_written(self, texts: pa.Array) -> pa.Array:
        """To a type other than text, with no trimming and no markers of null."""
        kind = self.kind
        if is_number(kind):
            texts = with_point(texts, self.decimal)
            # Arrow alone would take 0x1F and 007 for integers, and round a long one to a float.
            if types.is_integer(kind) or not self.is_declared:
                _require(not shapes_of(texts) & ~(INTEGERS if types.is_integer(kind) else _FLOATS))
            # It would also wrap a long decimal around, and let a narrow float overflow.
            if not types.is_integer(kind) and kind != pa.float64():
                numbers = texts.cast(kind)
                _require(cast_loss(texts.cast(pa.float64()), numbers) is None)
                return numbers
        elif types.is_boolean(kind) and not self.is_declared:
            _require(pc.min(pc.binary_length(texts)).as_py() > 1)  # which leaves out 0 and 1
        elif types.is_duration(kind):
            return TextConversion(pa.int64()).convert(texts).cast(kind)
        elif types.is_time(kind):
            texts = pc.binary_replace_slice(texts, 0, 0, "1970-01-01 ")
            return texts.cast(pa.timestamp(kind.unit)).cast(kind)
        elif self.date_layout is not None:
            return _as_kind(local_dates.parsed(texts, self.date_layout), kind)
        elif self.date_formats and types.is_temporal(kind):
            return _formatted_times(texts, self.date_formats, kind)
        return texts.cast(kind)

    def first_bad_row(self, texts: pa.Array) -> int:
        return first_failure(len(texts), lambda start, stop: self.convert(texts[start:stop]))

    def misfit(self, name: str, value: str) -> str:
        """Why this value was refused, and what to do about it."""
        found = f"the column {name!r} has the value {value!r:.80}"
        remedies = [f"give the column another type, as in types={{{name!r}: str}}"]
        if types.is_integer(self.kind) and re.fullmatch(r"-?\d*\.\d+", value):
            remedies = [f"read it with types={{{name!r}: float}}"]
        if local_dates.is_date(value):
            remedies.append("set `date_format`")
        elif _MARKED_NUMBER.fullmatch(value):
            remedies.append("set `decimal` if it has a thousands separator or a decimal comma")
        elif not re.search(r"\d", value):
            remedies.append("list the value in `nulls` if it stands for a missing one")
        reason = "`types` makes it" if self.is_declared else "the rows that were sampled are"
        return f"{found}, but {reason} {self.kind}; {', or '.join(remedies)}"


def first_failure(count: int, attempt: Callable[[int, int], object]) -> int:
    """The first of some rows to raise ValueError, given that all of them together do."""
    start, stop = 0, count
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            attempt(start, middle)
            start = middle
        except ValueError:
            stop = middle
    return start


def tidied(texts: pa.Array, nulls: Sequence[str]) -> pa.Array:
    """Without outer spaces and typographic minus signs, and with nulls for their markers."""
    signed = np.frombuffer(texts.buffers()[2] or b"0", np.int8)
    if signed.min() <= ord(" "):  # as are the bytes beyond ASCII
        texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\u2212", "-")
    is_null = pc.is_in(texts, text_array(nulls))
    if not is_null.true_count:
        return texts
    # `if_else` would leave a marker's bytes under its null, where `shapes_of` would see them.
    true_or_null = pc.or_kleene(pc.invert(is_null), pa.nulls(len(texts), pa.bool_()))
    return texts.filter(true_or_null, null_selection_behavior="emit_null")


def _require(fits: bool) -> None:
    if not fits:
        raise ValueError("a value does not fit")


def all_match(texts: pa.Array, pattern: str) -> bool:
    values = texts.drop_null()
    parts = values[:16], values
    return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


def shapes_of(texts: pa.Array) -> int:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return scanning.number_shapes(bounds, np.frombuffer(data or b"\0", np.uint8))


def with_point(texts: pa.Array, decimal: str | None) -> pa.Array:
    """With a decimal point, and without the other mark, which may only separate thousands."""
    if decimal is None or not shapes_of(texts) & ~INTEGERS:
        return texts
    group = f"[.{_SPACES}]" if decimal == "," else ","
    if pc.any(is_grouped := pc.match_substring_regex(texts, group)).as_py():
        pattern = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{decimal}\d*)?$"
        _require(all_match(texts.filter(is_grouped), pattern))
        texts = pc.replace_substring_regex(texts, group, "")
    return pc.replace_substring(texts, ",", ".") if decimal == "," else texts


def _parsed_time(text: str, formats: Sequence[str]) -> datetime:
    """Arrow's own `strptime` would turn 31 February into a day in March."""
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(text, form)
    _require(bool(ISO_DATE.match(text)) and not re.search(r"\d{7}", text))  # nanoseconds
    return datetime.fromisoformat(text)


def _formatted_times(texts: pa.Array, formats: Sequence[str], kind: pa.DataType) -> pa.Array:
    distinct = texts.dictionary_encode()
    is_zoned = types.is_timestamp(kind) and kind.tz is not None
    epoch = _EPOCH.replace(tzinfo=UTC) if is_zoned else _EPOCH
    moments = [_parsed_time(text, formats) for text in distinct.dictionary.to_pylist()]
    _require(all((moment.tzinfo is not None) == is_zoned for moment in moments))
    ticks = np.array([(moment - epoch) // timedelta(microseconds=1) for moment in moments])
    return _as_kind(wrapped(ticks.astype(np.int64), pa.timestamp("us")), kind).take(
        distinct.indices
    )


def _as_kind(times: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's cast to a date would drop the time of day."""
    if not types.is_timestamp(kind):
        _require(not (numbers_of(times.drop_null(), np.int64) % 86_400_000_000).any())
    return times.cast(kind)
