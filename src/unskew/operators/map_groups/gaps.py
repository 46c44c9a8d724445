"""`map_groups` with a `gap`: a call for each session, in which time never jumps by more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.map_groups.calls import FN, Calls
from unskew.operators.map_groups.parts import PartGrouping, PartReducer
from unskew.operators.map_groups.spec import MapParts
from unskew.operators.shuffle_spec import HotKeys
from unskew.operators.tables.distances import in_units, jumps
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.multi_pass import SHORT_ROWS


@frozen(eq=False, kw_only=True)
class MapSessions(MapParts):
    hot_keys = HotKeys("it is divided wherever it pauses")
    gap: timedelta | float

    @property
    def contract(self) -> dict[str, object]:
        return {"gap": self.gap}

    def _resolved(self) -> Self:
        resolved = super()._resolved()
        resolved.gap_in_units()
        return resolved

    def gap_in_units(self) -> float:
        return in_units(self.gap, self.input_schemas[0].field(self.order_by[0].name), "gap")

    def build(self, context: TaskContext, side: int = 0) -> "GapGrouping":
        return GapGrouping(self, context)


class GapGrouping(PartGrouping):
    calls = "stretches"

    def __init__(self, spec: MapSessions, context: TaskContext) -> None:
        super().__init__(spec, context)
        self._time, self._gap = spec.order_by[0].name, spec.gap_in_units()

    def size_remedies(self) -> str:
        return "that is one session with no pause, so lower `gap`, `select` fewer columns"

    def jumps_in(self, table: pa.Table) -> list[int]:
        return list(jumps(table[self._time], self._gap).tolist())

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        bounds = np.union1d(read.bounds, jumps(read.table[self._time], self._gap)).tolist()
        return self.call_on_sessions(read._replace(bounds=bounds))

    def call_on_sessions(self, sessions: ShortGroups) -> Iterator[pa.Table]:
        return self.timed_results(self.calls_on_groups(sessions), sessions.bounds)

    def timed_results(self, calls: Calls, bounds: Sequence[int]) -> Iterator[pa.Table]:
        def on_slowest(number: int, seconds: float) -> None:
            self.note_call(seconds, bounds[number + 1] - bounds[number], calls.keys, number)

        self.groups_without_rows += len(calls.keys)
        return self.results_of(FN, replace(calls, on_slowest=on_slowest), self.final_expectation)

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> PartReducer:
        return _SessionReducer(rows, self)


class _SessionReducer(PartReducer):
    _grouping: GapGrouping

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        bounds = [] if start else [0]
        for end, found in self._jumps(max(1, start)):
            beyond = [row for row in found if row >= stop]
            bounds += found[: len(found) - len(beyond) + 1]
            if len(bounds) > 1:
                yield bounds
                bounds = bounds[-1:]
            if beyond or (end >= stop and not bounds):
                return
        if bounds:
            yield [*bounds, len(self.rows)]

    def _jumps(self, start: int) -> Iterator[tuple[int, list[int]]]:
        """For each batch from this row on: where it ends, and its rows that follow a pause."""
        before = self.rows.table(start - 1, start)
        for batch in self.rows.batches(start, len(self.rows)):
            found = self._grouping.jumps_in(pa.concat_tables([before, batch]))
            yield start + len(batch), [start - 1 + row for row in found]
            start, before = start + len(batch), batch[-1:]

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        """Only the first session can be longer than a batch."""
        grouping = self._grouping
        if bounds[1] - bounds[0] > SHORT_ROWS or len(bounds) == 2:
            calls = grouping.calls_on_slices(self.keys, [self.rows.between(*bounds[:2])])
            yield from grouping.timed_results(self.of_part(calls, *bounds[:2]), bounds)
            bounds = bounds[1:]
        if len(bounds) > 1:
            table = self.rows.table(bounds[0], bounds[-1])
            starts = [bound - bounds[0] for bound in bounds]
            yield from grouping.call_on_sessions(ShortGroups(table, starts))
