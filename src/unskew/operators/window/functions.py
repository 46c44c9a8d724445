"""The window functions: the type of each one's result, the rows that it needs, and its values.

Some need only nearby rows, which a slice of a group gets as margins. The others are *scans*, which
fold all the rows so far. A slice's scan starts from the scan of the earlier slices' last values.
"""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unskew.formats.arrow.buffers import Numbers, wrapped
from unskew.operators.aggregate.functions import Aggregation, result_field
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.distances import in_units, jumps, times_of
from unskew.operators.tables.grouped import group_starts
from unskew.operators.tables.margins import Reach
from unskew.operators.window.frames import EVERY_ROW, folded_frames, wide_total
from unskew.shuffle.tables.frames import narrow_to_reach

RANKS = ("row_number", "rank", "dense_rank")
SHIFTS = ("lag", "lead")
RUNNING = {"cumsum": "sum", "cummin": "min", "cummax": "max", "ffill": "last"}
ROLLING = {f"rolling_{fold}": fold for fold in ("sum", "mean", "min", "max", "count")}
# Of the whole group, but in the window's order, which `aggregate` does not know.
ENDS = ("first", "last")
# Stands for any other aggregate, whose value is in a row that follows the group's own.
WHOLE = "whole"
_SCANS = {"rank": "last", "dense_rank": "sum", "session": "sum", "first": "first", "last": "last"}


class WindowCall(NamedTuple):
    name: str
    function: str
    column: str | None = None
    argument: float | timedelta | None = None

    @property
    def scan(self) -> str | None:
        """The fold that turns its values into its results, if it is a scan."""
        return _SCANS.get(self.function) or RUNNING.get(self.function)


class Rows:
    """Some whole groups, or the rows of one from its row number `offset` on."""

    def __init__(self, table: pa.Table, bounds: Sequence[int], offset: int = 0) -> None:
        self.table, self.bounds, self.offset = table, np.array(bounds), offset
        self.numbers = np.arange(len(table))

    @cached_property
    def starts(self) -> Numbers:
        """For each row, where its group starts."""
        return self.bounds[:-1].repeat(np.diff(self.bounds))

    @cached_property
    def stops(self) -> Numbers:
        return self.bounds[1:].repeat(np.diff(self.bounds))


class WindowFunction:
    """A call on a table whose columns are known. `order` names those that sort a group."""

    def __init__(self, call: WindowCall, schema: pa.Schema, order: Sequence[str]) -> None:
        self.call, self._order = call, order
        name, function, column, argument = call
        self.back = self.ahead = Reach()
        if function in (*RANKS, "session"):
            self.field, self.back = pa.field(name, pa.int64()), Reach(1)
        else:
            fold = RUNNING.get(function) or ROLLING.get(function, "first")
            self.field = result_field(Aggregation(name, column, fold), schema)
        if function == "session":
            assert argument is not None
            self._gap = in_units(argument, schema.field(column), "gap", "its session's column")
        elif isinstance(argument, timedelta):
            self.back = Reach(0, in_units(argument, schema.field(order[0]), function, is_open=True))
        elif function == "lead" and argument:
            self.ahead = Reach(int(argument))
        elif argument:
            self.back = Reach(int(argument) - (function in ROLLING))

    def values(self, rows: Rows, own: slice = EVERY_ROW) -> pa.Array:
        """The results of the `own` rows or, if it is a scan, what `scanned` makes those from."""
        function = self.call.function
        if function in (*RANKS, "session"):
            return self._numbered(rows)[own]
        values = rows.table[self.call.column].combine_chunks()
        if function in SHIFTS:
            shifted = rows.numbers + self.ahead.rows - self.back.rows
            return taken(values, shifted, (rows.starts <= shifted) & (shifted < rows.stops))[own]
        if function in ROLLING:
            starts = self._frame_starts(rows)
            return folded_frames(ROLLING[function], values, starts, self.field, own)
        return (values if values.type == self.field.type else values.cast(self.field.type))[own]

    def scanned(self, values: pa.Array, starts: Numbers | None = None) -> pa.Array:
        """With no `starts`, the values are of one group."""
        assert self.call.scan is not None
        starts = np.zeros(len(values), np.int64) if starts is None else starts
        return folded_frames(self.call.scan, values, starts, self.field)

    def summary(self, values: pa.Array) -> pa.Array:
        """One row that stands for a slice's values in a scan."""
        return wide_total(values) if self.call.scan == "sum" else self.scanned(values)[-1:]

    def _numbered(self, rows: Rows) -> pa.Array:
        numbers = rows.numbers - rows.starts + (rows.offset + 1)
        if (function := self.call.function) == "row_number":
            return wrapped(numbers)
        is_new = numbers == 1
        if function == "session":
            is_new[jumps(rows.table[self.call.column], self._gap)] = True
        elif self._order:
            is_new[group_starts(rows.table.select(list(dict.fromkeys(self._order))))] = True
        return (
            wrapped(numbers, valid=is_new) if function == "rank" else wrapped(is_new.astype("i8"))
        )

    def _frame_starts(self, rows: Rows) -> Numbers:
        if self.back.time is None:
            return np.maximum(rows.starts, rows.numbers - self.back.rows)
        times, has_time = times_of(rows.table[self._order[0]])
        starts = rows.starts.copy()
        narrow_to_reach(times, has_time.view(np.uint8), int(self.back.time), starts)
        return starts
