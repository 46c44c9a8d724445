"""`lookback`, `lookahead` and `gap` on the slices of a hot key, which lie in different partitions.

A slice's task calls `fn` on its inside. The rows at its two edges need other slices' rows, so they
are shuffled on, and one task calls `fn` on all the edges of the key.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.adapters.spark.grouping import SparkGrouping
from unskew.adapters.spark.local_times import LocalTimes, is_zoned
from unskew.formats.arrow.buffers import numbers_of, wrapped
from unskew.operators.map_groups.gaps import GapGrouping, MapSessions
from unskew.operators.map_groups.margins import MapSlices, MarginGrouping, SliceReducer
from unskew.operators.map_groups.parts import PartGrouping
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.margins import Margins, Reach


def grouping_of(operator: MapGroups, zone: str) -> SparkGrouping:
    if isinstance(operator, MapSlices):
        return SparkMargins(operator, zone)
    return (_SparkGaps if isinstance(operator, MapSessions) else SparkGrouping)(operator, zone)


class _SparkParts(SparkGrouping, PartGrouping):
    def note_call(self, seconds: float, rows: int, keys: pa.Table, group: int) -> None:
        """There is no report to name a slow key in."""


class _SparkGaps(_SparkParts, GapGrouping):
    def map_whole_groups(self, groups: ShortGroups) -> Iterator[pa.Table]:
        """Each session counts as a group, so that its local times get its own instants back."""
        bounds = sorted({*groups.bounds, *self.jumps_in(groups.table)})
        return super().map_whole_groups(ShortGroups(groups.table, bounds))

    def _call_on(self, groups: ShortGroups) -> Iterator[pa.Table]:
        return self.call_on_sessions(groups)

    def map_slice(self, rows: pa.Table) -> tuple[list[pa.Table], list[pa.Table]]:
        """The edges are its first and last sessions, between which there is a pause."""
        if len(jumps := self.jumps_in(rows)) < 2:
            return [], [rows]
        inside = rows[jumps[0] : jumps[-1]]
        results = list(self.map_whole_groups(ShortGroups(inside, [0, len(inside)])))
        return results, [rows[: jumps[0]], rows[jumps[-1] :]]

    def merge_results(self, key_row: pa.Table, results: list[pa.Table]) -> Iterator[pa.Table]:
        edges = _with_schema(pa.concat_tables(results), self.schema)
        return self.map_whole_groups(ShortGroups(edges, [0, len(edges)]))


class _LocalMargins(Margins):
    """pandas gets local times, in which a duration reaches further where the clocks go back."""

    def __init__(
        self, rows: GroupRows, back: Reach, ahead: Reach, time: str, times: LocalTimes
    ) -> None:
        super().__init__(rows, back, ahead, time)
        local = pa.table({time: times.to_local(rows.table(0, len(rows))[time])})
        self._local = Margins(GroupRows(local.schema, [local]), back, ahead, time)

    def start(self, start: int) -> int:
        return min(super().start(start), self._local.start(start))

    def stop(self, stop: int) -> int:
        return max(super().stop(stop), self._local.stop(stop))


class SparkMargins(_SparkParts, MarginGrouping):
    def _call_on(self, groups: ShortGroups) -> Iterator[pa.Table]:
        return self.reduce_short(groups)

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> SliceReducer:
        reducer, (back, ahead) = super().reducer_of(rows, earlier), self.reaches
        if self._times is not None and back.time is not None:
            time = self.schema.field(self.spec.order_by[0].name)
            if is_zoned(time.type):
                reducer.margins = _LocalMargins(rows, back, ahead, time.name, self._times)
        return reducer

    def map_slice(self, rows: pa.Table) -> tuple[list[pa.Table], list[pa.Table]]:
        """The edges come with their margins, and a last column that flags their own rows."""
        reducer, count = self.reducer_of(GroupRows(self.schema, [rows])), len(rows)
        margins, numbers = reducer.margins, range(count)
        start = bisect_left(numbers, 1, key=margins.start)
        stop = bisect_left(numbers, count, key=lambda row: margins.stop(row + 1))
        is_edge = np.ones(count, np.int8)
        is_edge[start:stop] = 0
        flagged = rows.append_column("is edge", wrapped(is_edge))
        if start >= stop:
            return [], [flagged]
        head, tail = margins.stop(start), margins.start(stop)
        with self._describing_errors():
            results = list(reducer.reduce([start, stop]))
        return results, [flagged[:head], flagged[max(head, tail) :]]

    def merge_results(self, key_row: pa.Table, results: list[pa.Table]) -> Iterator[pa.Table]:
        edges = pa.concat_tables(results)
        is_edge = numbers_of(edges.columns[-1].combine_chunks(), np.int8)
        reducer = self.reducer_of(GroupRows(self.schema, [_with_schema(edges, self.schema)]))
        runs = np.flatnonzero(np.diff(is_edge, prepend=0, append=0)).reshape(-1, 2)
        with self._describing_errors():
            for bounds in runs.tolist():
                yield from reducer.reduce(bounds)


def _with_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(rows.columns[: len(schema)], schema=schema)
