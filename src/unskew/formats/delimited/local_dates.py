"""Reads dates as people write them, such as `22/12/2014`, `9/25/17 3:05 PM` and `15 Jan 2024`.

Arrow's `strptime` would turn 31 February into a day in March, and Python's takes a value at a time.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.formats.arrow.buffers import Numbers, numbers_of, text_array, wrapped

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NAMES = (*_MONTHS, *(name[:3] for name in _MONTHS))
_DAY, _MONTH = r"(?P<day>[0-2]?\d|3[01])", r"(?P<month>0?\d|1[0-2])"
_NAME = f"(?P<month>{'|'.join(_MONTH_NAMES)})"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:,?[ t]+(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.(?P<fraction>\d{1,6}))?)? ?(?P<half>[ap]m)?)?"
)
DAY_FIRST, MONTH_FIRST = "day first", "month first"
# A short year needs slashes or a month's name, since `1.2.24` may be a version.
_SHORT_YEARS = r"(?i)^\d\d?[/.-]\d\d?[.-]\d\d($|[ ,t])"
LAYOUTS = {
    name: f"(?i)^{date}{_TIME}$"
    for name, date in {
        DAY_FIRST: f"{_DAY}[/.-]{_MONTH}[/.-]{_YEAR}",
        MONTH_FIRST: f"{_MONTH}[/.-]{_DAY}[/.-]{_YEAR}",
        "year first": rf"(?P<year>\d{{4}})/{_MONTH}/{_DAY}",
        "day and name": f"{_DAY}[ /-]{_NAME}[ /-]{_YEAR}",
        "name and day": f"{_NAME} {_DAY},? {_YEAR}",
    }.items()
}


def layouts_of(text: str) -> list[str]:
    # Most texts are names, and compiling the layouts would add 10 ms to every job on CSV.
    if not any(map(str.isdigit, text)) or re.match(_SHORT_YEARS, text):
        return []
    return [name for name, pattern in LAYOUTS.items() if re.match(pattern, text)]


def is_date(text: str) -> bool:
    return bool(layouts_of(text))


def parsed(texts: pa.Array, layout: str) -> pa.Array:
    """As timestamps without a zone. Raises ValueError if any text is no date in this layout."""
    distinct = texts.dictionary_encode()
    found = pc.extract_regex(distinct.dictionary, LAYOUTS[layout])
    if found.null_count:
        raise ValueError("a value is not a date")
    days, is_day = _days(found)
    ticks, is_time = _microseconds(found)
    if not (is_day & is_time).all():
        raise ValueError("a date does not exist")
    return wrapped(days * 86_400_000_000 + ticks, pa.timestamp("us")).take(distinct.indices)


def _days(found: pa.StructArray) -> tuple[Numbers, Numbers]:
    """Since 1970, and whether each exists."""
    year, day, names = _integers(found, "year"), _integers(found, "day"), found.field("month")
    is_short = numbers_of(pc.binary_length(found.field("year")), np.int32) == 2
    year = year + is_short * np.where(year < 69, 2000, 1900)  # as in `strptime`
    if pc.ascii_is_decimal(names).false_count:
        indexes = pc.index_in(pc.ascii_lower(names), text_array(_MONTH_NAMES))
        month = numbers_of(indexes, np.int32) % 12 + 1
    else:
        month = _integers(found, "month")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    return days.view(np.int64), (days.astype(months.dtype) == months) & (month > 0) & (year > 0)


def _microseconds(found: pa.StructArray) -> tuple[Numbers, Numbers]:
    """Since midnight, and whether each is a time of day."""
    hour, minute, second = (_integers(found, name) for name in ("hour", "minute", "second"))
    fraction = numbers_of(pc.ascii_rpad(found.field("fraction"), 6, "0").cast("int64"), np.int64)
    halves = pc.index_in(pc.ascii_lower(found.field("half")), text_array(["am", "pm", ""]))
    half = numbers_of(halves, np.int32)
    is_time = (hour <= np.where(half < 2, 12, 23)) & (minute < 60) & (second < 60)
    hour = np.where(half < 2, hour % 12 + 12 * half, hour)
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction, is_time


def _integers(found: pa.StructArray, name: str) -> Numbers:
    return numbers_of(pc.ascii_lpad(found.field(name), 1, "0").cast("int64"), np.int64)
