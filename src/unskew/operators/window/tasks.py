"""The tasks' side of `window`. Short groups are done many at once, and long ones in slices."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.errors import RecordError
from unskew.operators.context import TaskContext
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.base import Ordering
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.margins import Margins, Reach
from unskew.operators.tables.multi_pass import (
    KERNEL_ROWS,
    MultiPassShuffle,
    even_bounds,
    kernel_slice,
)
from unskew.operators.tables.shuffling import ordered_by
from unskew.operators.window.functions import ENDS, WHOLE, Rows, WindowFunction
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.spools import block_table, table_block


class WindowShuffle(MultiPassShuffle):
    longest_short = KERNEL_ROWS

    def __init__(
        self,
        schema: pa.Schema,
        output_schema: pa.Schema,
        by: Sequence[str],
        order_by: Sequence[Ordering],
        functions: Sequence[WindowFunction],
        context: TaskContext,
    ) -> None:
        super().__init__(schema, KeyColumns.of(schema, by), context)
        self.order = ordered_by(schema, order_by) if order_by else None
        self.functions, self._output = functions, output_schema
        self.has_aggregates = any(each.call.function == WHOLE for each in functions)
        self.earlier_passes = any(each.call.scan for each in functions)

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        table, bounds = read.table, np.array(read.bounds)
        lasts = bounds[1:] - 1
        if self.has_aggregates:
            table = taken(table, np.delete(np.arange(len(table)), lasts))
            bounds -= np.arange(len(bounds))
        if not len(table):
            return
        rows, results = Rows(table, bounds.tolist()), {}
        for function in self.functions:
            call = function.call
            if call.function == WHOLE:
                values = taken(read.table[call.column], lasts.repeat(np.diff(bounds)))
            else:
                values = function.values(rows)
            values = function.scanned(values, rows.starts) if call.scan else values
            results[call.name] = taken(values, rows.stops - 1) if call.function in ENDS else values
        yield self.output(table, results)

    def output(self, table: pa.Table, results: dict[str, Any]) -> pa.Table:
        columns = dict(zip(table.column_names, table.columns, strict=True)) | results
        return pa.Table.from_arrays(
            [columns[name] for name in self._output.names], schema=self._output
        )

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> "_Slices":
        return (_Summaries if len(earlier) < self.earlier_passes else _Results)(rows, self, earlier)


class _Slices:
    """A `KeyReducer` of one long group."""

    drops_key = False

    def __init__(
        self, rows: GroupRows, windows: WindowShuffle, earlier: Sequence[Sequence[Any]]
    ) -> None:
        self._windows, self._earlier, self._all_rows = windows, earlier, rows
        self._rows = rows.without_last() if windows.has_aggregates else rows
        self._scans = [function for function in windows.functions if function.call.scan]
        back = _widest([function.back for function in windows.functions])
        ahead = _widest([function.ahead for function in windows.functions])
        time = None if windows.order is None else windows.order.names[0]
        self._margins = Margins(self._rows, back, ahead, time)

    @cached_property
    def _step(self) -> int:
        return max(kernel_slice(self._rows), self._margins.shortest_slice())

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, self._step, len(self._rows)) if self._rows else iter([])

    def reduce(self, bounds: Sequence[int]) -> Iterator[Any]:
        raise NotImplementedError

    def _between(self, start: int, stop: int) -> Rows:
        held, size, most = [], 0, self._windows.context.worker_memory // 2
        for batch in self._rows.batches(start, stop):
            held.append(batch)
            if (size := size + batch.nbytes) > most and stop - start > 2 * KERNEL_ROWS:
                raise RecordError(
                    f"window needs {stop - start:,} rows at once, which take more than the "
                    f"{most:,} bytes that a worker can hold; narrow its widest window or shift, "
                    "`select` fewer columns, or raise the engine's `memory`"
                )
        return Rows(table := pa.concat_tables(held), [0, len(table)], start)


def _widest(reaches: Sequence[Reach]) -> Reach:
    times = [time for _, time in reaches if time is not None]
    return Reach(max(rows for rows, _ in reaches), max(times, default=None))


class _Summaries(_Slices):
    def reduce(self, bounds: Sequence[int]) -> Iterator[bytes]:
        """Yields a row for each slice: where each scan would end, if that were the whole group."""
        for start, stop in pairwise(bounds):
            rows = self._between(first := max(0, start - 1), stop)
            ends = {
                scan.call.name: scan.summary(scan.values(rows, slice(start - first, None)))
                for scan in self._scans
            }
            yield table_block(pa.table(ends))


class _Results(_Slices):
    @cached_property
    def _carried(self) -> dict[str, pa.Array]:
        """Each scan's value at the end of each slice."""
        summaries = pa.concat_tables(map(block_table, self._earlier[0]))
        return {
            scan.call.name: scan.scanned(summaries[scan.call.name].combine_chunks())
            for scan in self._scans
        }

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        for start, stop in pairwise(bounds):
            rows = self._between(self._margins.start(start), self._margins.stop(stop))
            own = slice(start - rows.offset, stop - rows.offset)
            results = {
                function.call.name: self._results(function, rows, own, start // self._step)
                for function in self._windows.functions
            }
            yield self._windows.output(rows.table[own], results)

    def _results(self, function: WindowFunction, rows: Rows, own: slice, number: int) -> Any:
        call, repeats = function.call, np.zeros(own.stop - own.start, np.int64)
        if call.function == WHOLE:
            last = self._all_rows.table(len(self._rows), len(self._all_rows))
            return taken(last[call.column], repeats)
        if call.function in ENDS:
            return taken(self._carried[call.name][-1:], repeats)
        values = function.values(rows, own)
        if not call.scan:
            return values
        before = self._carried[call.name][max(0, number - 1) : number]
        return function.scanned(pa.concat_arrays([before, values]))[len(before) :]
