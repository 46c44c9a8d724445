"""Folds a column over each row's frame: the rows from its entry in `starts` up to itself."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import EXACT_IN_FLOAT
from unskew.errors import RecordError
from unskew.formats.arrow.buffers import Numbers, numbers_of, wrapped
from unskew.operators.aggregate.functions import finished_column, floats_of
from unskew.operators.tables.arrays import next_rows, previous_rows, taken, validity_of
from unskew.shuffle.tables.frames import add_frames, least_in_frames
from unskew.shuffle.tables.keys import KeyColumns

EVERY_ROW = slice(None)
_WIDE_SUM = 32  # bytes


def folded_frames(
    fold: str, values: pa.Array, starts: Numbers, result: pa.Field, own: slice = EVERY_ROW
) -> pa.Array:
    """Nulls are skipped. The fold is `count`, `sum`, `mean`, `min`, `max`, `first` or `last`.

    Only the `own` rows get results. A margin's frames are cut short, so their sums need not fit.
    """
    if fold in ("min", "max"):
        rows, order = np.empty_like(starts), KeyColumns.in_order([result], [fold == "max"])
        least_in_frames(order.view(pa.record_batch([values], [result.name])), starts, rows)
        return taken(values, rows[own])
    valid, here = validity_of(values), np.arange(len(values))
    if fold in ("first", "last"):
        rows = next_rows(valid)[starts] if fold == "first" else previous_rows(valid)
        return taken(values, rows.clip(starts, here)[own])
    counts = _differences(valid, starts) if values.null_count else here + 1 - starts
    if fold == "count":
        return wrapped(counts[own])
    folds = [_sums(values, starts, counts)[own], wrapped(counts[own])]
    try:
        return finished_column(fold, result.type, folds if fold == "mean" else folds[:1])
    except (pa.ArrowInvalid, OverflowError):
        raise RecordError(
            f"a sum in {result.name!r} is too large for {result.type}; make the column a wider "
            "decimal or a float first"
        ) from None


def wide_total(values: pa.Array) -> pa.Array:
    """One row. A slice's sum may not fit the result's type, though every running sum does."""
    starts = np.zeros(len(values), np.int64)
    total = _sums(values, starts, _differences(validity_of(values), starts))[-1:]
    return total.cast(pa.decimal256(76)) if types.is_integer(total.type) else total


def _differences(numbers: Numbers, starts: Numbers) -> Numbers:
    """The frames' sums. They are exact if they fit, even where a running total wraps around."""
    totals = np.zeros(len(numbers) + 1, object if numbers.dtype == object else np.int64)
    np.cumsum(numbers, out=totals[1:])
    return np.subtract(totals[1:], totals[starts])


def _sums(values: pa.Array, starts: Numbers, counts: Numbers) -> pa.Array:
    """In a type that holds them all, and that becomes a float with no error."""
    kind, has_any = values.type, counts > 0
    if types.is_floating(kind):
        add_frames(floats_of(values), starts, sums := np.empty(len(values)))
        return wrapped(sums, valid=has_any)
    numbers, wide = _integers(values), pa.decimal256(76, getattr(kind, "scale", 0))
    bound = max(-int(numbers.min()), int(numbers.max())) * int(counts.max())
    if numbers.dtype != object and bound < 2**63:
        narrow = wrapped(_differences(numbers.view(np.int64), starts), valid=has_any)
        return narrow if bound < EXACT_IN_FLOAT else narrow.cast(wide)
    exact = _differences(numbers.astype(object), starts)
    stored = b"".join(total.to_bytes(_WIDE_SUM, "little", signed=True) for total in exact)
    return wrapped(np.frombuffer(stored, f"V{_WIDE_SUM}"), wide, has_any)


def _integers(values: pa.Array) -> Numbers:
    """With zeros for the nulls. A decimal counts its last digit, as a Python integer."""
    kind, valid = values.type, validity_of(values)
    if types.is_decimal(kind):
        stored = numbers_of(values, f"V{kind.byte_width}").tolist()
        numbers = np.array([int.from_bytes(each, "little", signed=True) for each in stored], object)
    elif kind == pa.uint64():
        numbers = numbers_of(values, np.uint64)
    else:
        numbers = numbers_of(values if kind == pa.int64() else values.cast(pa.int64()), np.int64)
    return np.where(valid, numbers, 0) if values.null_count else numbers
