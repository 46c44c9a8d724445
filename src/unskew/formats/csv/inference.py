"""Infers from a sample how a CSV column is read. Where two readings fit, it chooses neither."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyarrow import types

from unskew.formats.delimited import local_dates, scanning
from unskew.formats.delimited.conversion import (
    INTEGERS,
    ISO_DATE,
    TextConversion,
    all_match,
    is_number,
    shapes_of,
    tidied,
    with_point,
)

NULL_MARKERS = tuple(pyarrow.csv.ConvertOptions().null_values)
_TIMES = (pa.date32(), *(pa.timestamp(unit, tz) for unit in ("us", "ns") for tz in (None, "UTC")))
_ORDERS = {local_dates.DAY_FIRST, local_dates.MONTH_FIRST}
# Items of one width, as in `101,102,103`, or a single item.
_LIST = r"^([1-9]\d\d(,[1-9]\d\d)+|\d+)$"
_TYPED = re.compile(r"(?i)[-+.,:\d\setz]+|true|false|[-+]?(inf|infinity|nan)")
_FIRST_VALUES = 16
_UNKNOWN_ORDER = (
    "dates whose order of day and month is not known; set `date_format` to '%d/%m/%Y', "
    "'%m/%d/%Y' or another format that fits them all"
)
_UNKNOWN_COMMA = (
    "numbers with commas; set `decimal` to ',' for decimal commas or to '.' if commas "
    "separate thousands"
)
_UNKNOWN_POINT = (
    "numbers with three digits after each point; set `decimal` to '.' for decimal points or to "
    "',' if points separate thousands"
)


class Inferred(NamedTuple):
    conversion: TextConversion
    # If it is only one of two readings: what the values are, and the option that settles it.
    doubt: str | None = None
    example: str = r"\d[/.-]\d"  # a pattern that finds a value to show with the doubt


class TypeInference(NamedTuple):
    """What the options say about the values of every column."""

    nulls: Sequence[str]
    decimal: str | None
    date_formats: Sequence[str]

    def of_columns(self, columns: dict[str, pa.Array], has_semicolons: bool) -> dict[str, Inferred]:
        found = {name: self._of_column(texts) for name, texts in columns.items()}
        # Those who write decimal commas separate thousands with points, and fields with semicolons.
        has_commas = any(
            inferred.doubt and inferred.conversion.decimal == "," for inferred in found.values()
        )
        if self.decimal is None and (has_semicolons or has_commas):
            for name, texts in columns.items():
                is_whole = found[name].conversion.kind == pa.int64()
                if not (found[name].doubt or is_whole) and self._may_part_thousands(texts):
                    conversion = TextConversion(pa.float64())
                    found[name] = Inferred(conversion, _UNKNOWN_POINT, r"\d\.\d")
        return found

    def declared(self, kind: pa.DataType, found: Inferred | None = None) -> Inferred:
        """A column of this type, whose values are spelled as they were `found` to be."""
        # A column that is said to hold floats keeps its NaNs.
        keeps_nan = types.is_floating(kind) and self.nulls is NULL_MARKERS
        nulls = [
            marker for marker in self.nulls if not keeps_nan or marker.lower().strip("-") != "nan"
        ]
        conversion = TextConversion(kind, True, self.decimal, self.date_formats, nulls=nulls)
        if found is None:
            return Inferred(conversion)
        seen = found.conversion
        if is_number(kind) and is_number(seen.kind):
            return found._replace(conversion=conversion._replace(decimal=seen.decimal))
        if seen.date_layout is not None and has_spellings(kind) and not is_number(kind):
            return found._replace(conversion=conversion._replace(date_layout=seen.date_layout))
        return Inferred(conversion)

    def _of_column(self, texts: pa.Array) -> Inferred:
        values = given = texts.drop_null()
        if shapes_of(given) & (scanning.WORD | scanning.OTHER):
            first = tidied(given[:_FIRST_VALUES], self.nulls).drop_null().to_pylist()
            if not all(map(self._may_have_type, first)):  # which spares text all the passes below
                return Inferred(TextConversion(pa.string()))
            values = tidied(given, self.nulls).drop_null()
        if not len(values):
            return Inferred(TextConversion(pa.string()))
        found = self._of_values(values)
        is_untidy = not values.equals(given)
        conversion = found.conversion._replace(nulls=self.nulls, is_untidy=is_untidy)
        return found._replace(conversion=conversion)

    def _may_have_type(self, text: str) -> bool:
        return bool(self.date_formats or _TYPED.fullmatch(text) or local_dates.is_date(text))

    def _of_values(self, values: pa.Array) -> Inferred:
        first = values[0].as_py()
        if plain := _first_fit(self._plain_readings(first, values), values):
            return Inferred(plain)
        layouts = local_dates.layouts_of(first)
        if dates := [fit for layout in layouts if (fit := _dates(layout, values))]:
            # An order that `date_format` does not give is more likely a mistake than a second one.
            is_open = len(dates) > 1 or (self.date_formats and dates[0].date_layout in _ORDERS)
            return Inferred(dates[0], _UNKNOWN_ORDER if is_open else None)
        if self.date_formats and _fits_an_order(values):
            return Inferred(TextConversion(pa.date32()), _UNKNOWN_ORDER)
        if self.decimal is None and re.match(r"[-+]?[\d.]", first):
            grouped, with_commas = (_first_fit(_numbers(values, mark), values) for mark in ".,")
            if (number := grouped or with_commas) and pc.match_substring(values, ",").true_count:
                is_open = with_commas is not None or all_match(values, _LIST)
                return Inferred(number, _UNKNOWN_COMMA if is_open else None, ",")
        return Inferred(TextConversion(pa.string()))

    def _plain_readings(self, first: str, values: pa.Array) -> Iterator[TextConversion]:
        yield TextConversion(pa.bool_())
        # Before numbers, which 20240131 also is.
        if form := _fitting_format(first, self.date_formats):
            kinds = _TIMES[1:3] if re.search("%[HIXc]", form) else _TIMES[:3]
            yield from (TextConversion(kind, date_formats=self.date_formats) for kind in kinds)
        elif ISO_DATE.match(first):
            yield from map(TextConversion, _TIMES)
        yield from _numbers(values, self.decimal)

    def _may_part_thousands(self, texts: pa.Array) -> bool:
        pattern = r"^[-+]?([1-9]\d{0,2}(\.\d{3})+|0|[1-9]\d*)$"
        for part in texts[:_FIRST_VALUES], texts:
            values = tidied(part, self.nulls)
            if pc.match_substring_regex(values, pattern).false_count:
                return False
        return bool(pc.match_substring(values, ".").true_count)


def has_spellings(kind: pa.DataType) -> bool:
    """Whether a sample can tell how values of this type are written."""
    is_local = types.is_date(kind) or (types.is_timestamp(kind) and kind.tz is None)
    return is_number(kind) or bool(is_local)


def _first_fit(readings: Iterator[TextConversion], values: pa.Array) -> TextConversion | None:
    for reading in readings:
        with suppress(ValueError):
            reading.as_written(values[:_FIRST_VALUES])  # Arrow is slow to fail on many values
            reading.as_written(values)
            return reading
    return None


def _numbers(values: pa.Array, decimal: str | None) -> Iterator[TextConversion]:
    try:
        shapes = shapes_of(with_point(values, decimal))
    except ValueError:
        return
    if not shapes & ~INTEGERS:
        yield TextConversion(pa.int64(), decimal=decimal)
    elif shapes & scanning.FRACTION or shapes == scanning.INTEGER | scanning.WORD:
        yield TextConversion(pa.float64(), decimal=decimal)


def _dates(layout: str, values: pa.Array) -> TextConversion | None:
    kind = _TIMES[1] if pc.match_substring(values, ":").true_count else _TIMES[0]
    return _first_fit(iter([TextConversion(kind, date_layout=layout)]), values)


def _fits_an_order(values: pa.Array) -> bool:
    """Whether each value looks like a day and a month, even if there is no such date."""
    return all_match(values, r"^\d\d?[/.-]\d\d?([/.-]\d{4}|/\d\d)([ T]+\d\d?:\d\d.*)?$")


def _fitting_format(text: str, formats: Sequence[str]) -> str | None:
    for form in formats:
        with suppress(ValueError):
            datetime.strptime(text, form)
            return form
    return None
