"""The first `order_by` column as numbers, so that the distances between rows can be measured."""

import math
from datetime import timedelta

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.buffers import Numbers, numbers_of
from unskew.operators.tables.arrays import validity_of

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY_NS = 86_400 * 10**9


def in_units(
    distance: timedelta | float,
    field: pa.Field,
    argument: str,
    measured_in: str = "the first column of `order_by`",
    is_open: bool = False,
) -> float:
    """The distance in the column's own units, rounded down if those are whole.

    If it `is_open`, this is the longest that is shorter than the duration.
    """
    kind = field.type
    if types.is_null(kind):
        return 0
    is_number = types.is_integer(kind) or types.is_floating(kind)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    if kind_of(field) == DtypeKind.ORDERED or not (is_number or is_time):
        raise RecordError(
            f"`{argument}` is measured in {measured_in}, but {field.name!r} has "
            f"{'categories' if is_number or is_time else f'the type {kind}'}; use a column "
            "of times, integers or floats"
        )
    if not isinstance(distance, timedelta):
        if is_time:
            raise RecordError(
                f"`{argument}` is the number {distance}, but {field.name!r} holds times; give a "
                "duration, such as '30m'"
            )
        return distance if types.is_floating(kind) else math.floor(min(distance, 2**64 - 1))
    if is_number:
        remedy = "give a number" if argument in ("gap", "tolerance") else "give a number of rows"
        raise RecordError(
            f"`{argument}` is a duration, but {field.name!r} holds numbers, whose unit is not "
            f"known; make it a timestamp, or {remedy}"
        )
    # A pandas `Timedelta` has nanoseconds too.
    whole = timedelta(distance.days, distance.seconds, distance.microseconds)
    nanoseconds = whole // timedelta(microseconds=1) * 1000 + getattr(distance, "nanoseconds", 0)
    unit = _DAY_NS if types.is_date32(kind) else _NANOSECONDS[getattr(kind, "unit", "ms")]
    return int(min((nanoseconds - is_open) // unit, 2**64 - 1))


def times_of(column: pa.ChunkedArray) -> tuple[Numbers, Numbers]:
    """Its values, and whether each is there, which neither a null nor a NaN is."""
    array, kind = column.combine_chunks(), column.type
    if array.null_count == len(array):
        return np.zeros(len(array), np.int64), np.zeros(len(array), bool)
    if types.is_floating(kind):
        reals = numbers_of(array, f"f{kind.byte_width}").astype(np.float64)
        return reals, validity_of(array) & ~np.isnan(reals)
    code = "u" if types.is_unsigned_integer(kind) else "i"
    return numbers_of(array, f"{code}{kind.byte_width}").astype(f"{code}8"), validity_of(array)


def jumps(column: pa.ChunkedArray, gap: float) -> Numbers:
    """The rows that are more than `gap` from the row before. One with no time never is."""
    times, is_there = times_of(column)
    is_far = are_beyond(distances(times[1:], times[:-1]), gap)
    return np.flatnonzero(is_far & is_there[1:] & is_there[:-1]) + 1


def distances(some: Numbers, others: Numbers) -> Numbers:
    """Unsigned if the times are whole, since a signed difference could overflow."""
    low, high = np.minimum(some, others), np.maximum(some, others)
    if some.dtype.kind != "f":
        return np.subtract(high.view(np.uint64), low.view(np.uint64))
    with np.errstate(all="ignore"):
        return np.where(high == low, 0, high - low)


def are_beyond(lengths: Numbers, reach: float) -> Numbers:
    return np.asarray(lengths > lengths.dtype.type(reach))
