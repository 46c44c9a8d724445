"""`map_groups` with `lookback` or `lookahead`: `fn` gets slices with margins around them.

    the group   |...........|===========|...........|
    one call           [----|===========|--]          the margins' results are dropped

Where the slices lie depends only on the group's rows and on the margins. So the results are the
same, bit for bit, whichever tasks make the calls.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import pyarrow as pa

from unskew.errors import RecordError
from unskew.frozen import frozen
from unskew.operators.base import HotKeys
from unskew.operators.context import TaskContext
from unskew.operators.failures import at_key
from unskew.operators.map_groups.parts import SHORT_ROWS, PartGrouping, PartReducer
from unskew.operators.map_groups.spec import MapParts
from unskew.operators.map_groups.tasks import FN, Calls, key_of
from unskew.operators.tables.arrays import concatenated, summed_sizes
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.times import in_units, times_of

Margin = int | timedelta

# A longer group gets longer slices, which cost fewer calls, while it still has this many.
_SLICES, _LONGEST_SLICE = 256, 1 << 15
_SLICE_BYTES, _SAMPLED_ROWS, _VALUE_BYTES = 4 << 20, 64, 8
# A slice has this many times its margins' rows, so that little work is repeated.
_OVER_MARGINS = 4
_MOST_CHECKED_ROWS = 4096


class Reach(NamedTuple):
    """How far one margin reaches, in rows or else in the units of the time column."""

    rows: int = 0
    time: float | None = None


@frozen(eq=False, kw_only=True)
class MapSlices(MapParts):
    hot_keys = HotKeys("`fn` gets slices of it with their margins")
    has_contract = True
    lookback: Margin
    lookahead: Margin

    @property
    def contract(self) -> dict[str, object]:
        margins = {"lookback": self.lookback, "lookahead": self.lookahead}
        return {name: margin for name, margin in margins.items() if margin != 0} or {"lookback": 0}

    def checked_values(self, usual: int) -> int:
        """A function that looks too far shows it only on more rows than the margins."""
        margins = self.lookback, self.lookahead
        rows = sum(each if isinstance(each, int) else _MOST_CHECKED_ROWS for each in margins)
        return usual + min(rows, _MOST_CHECKED_ROWS)

    def _resolved(self) -> Self:
        resolved = super()._resolved()
        resolved.reaches()
        return resolved

    def reaches(self) -> list[Reach]:
        """Back, and ahead. Rows at the same time are no time apart, so a duration takes them in."""
        margins = {"lookback": self.lookback, "lookahead": self.lookahead}
        if all(isinstance(margin, int) for margin in margins.values()):
            return [Reach(margin) for margin in margins.values() if isinstance(margin, int)]
        field = self.input_schemas[0].field(self.order_by[0].name)
        return [
            Reach(margin, 0) if isinstance(margin, int) else Reach(0, in_units(margin, field, name))
            for name, margin in margins.items()
        ]

    def build(self, context: TaskContext, side: int = 0) -> "MarginGrouping":
        return MarginGrouping(self, context)


class MarginGrouping(PartGrouping):
    calls = "slices"

    def __init__(self, spec: MapSlices, context: TaskContext) -> None:
        super().__init__(spec, context)
        self.back, self.ahead = spec.reaches()

    def size_remedies(self) -> str:
        return "that is one slice with its margins, so narrow those, `select` fewer columns"

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        lengths = [stop - start for start, stop in pairwise(read.bounds)]
        return iter(self.row_for_row(self.calls_on_groups(read), lengths))

    def row_for_row(self, calls: Calls, lengths: Sequence[int]) -> list[pa.Table]:
        """The results of calls that get these numbers of rows, and must give as many."""

        def on_slowest(number: int, seconds: float) -> None:
            self.slowest_s = seconds
            self.note_call(seconds, lengths[number], calls.keys, number)

        given, tables, most = Counter[int](), [], sum(lengths)
        self.groups_without_rows += len(lengths)
        calls = calls._replace(on_slowest=on_slowest)
        for table in self.results_of(FN, calls, self.final_expectation, given):
            tables.append(table)
            if (most := most - len(table)) < 0:
                break
        for number, length in enumerate(lengths):
            if given[number] > length or (most >= 0 and given[number] < length):
                self.context.location = lambda: at_key(key_of(calls.keys, number))  # noqa: B023
                raise RecordError(
                    f"{self.function_role} got {length:,} rows and gave {given[number]:,}, but "
                    "with `lookback` or `lookahead` it must give one for each; filter in a later "
                    "step, or use `gap` or `merge`"
                )
        return tables

    def reducer_of(self, rows: GroupRows) -> "SliceReducer":
        return SliceReducer(rows, self)


class SliceReducer(PartReducer):
    _grouping: MarginGrouping

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        step = self._slice_rows
        if starts := range(-(-start // step) * step, stop, step):
            yield [*starts, min(starts[-1] + step, len(self.rows))]

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        grouping = self._grouping
        for start, stop in pairwise(bounds):
            first, end = self.margin_start(start), self.margin_stop(stop)
            calls = grouping.calls_on_slices(self.keys, [self.rows.batches(first, end)])
            results = concatenated(grouping.row_for_row(calls, [end - first]))
            yield results[start - first : stop - first]

    @cached_property
    def _slice_rows(self) -> int:
        if (length := len(self.rows)) <= SHORT_ROWS:
            return length
        sample = self.rows.table(0, _SAMPLED_ROWS).combine_chunks()
        varying = summed_sizes(column.chunk(0) for column in sample.columns)
        row_size = _VALUE_BYTES * sample.num_columns + (0 if varying is None else varying.mean())
        rows = min(max(SHORT_ROWS, length // _SLICES), _LONGEST_SLICE, _SLICE_BYTES // row_size)
        # The margins of a few rows stand for all, since a duration holds any number of rows.
        rows_at = (length * eighth // 8 for eighth in range(1, 8))
        margins = sorted(self.margin_stop(row) - self.margin_start(row) for row in rows_at)
        return max(1, int(rows), _OVER_MARGINS * margins[len(margins) // 2])

    def margin_start(self, start: int) -> int:
        rows, time = self._grouping.back
        by_time = 0 if time is None else self._rows_within(time, start, -1, start)
        return max(0, start - max(rows, by_time))

    def margin_stop(self, stop: int) -> int:
        rows, time = self._grouping.ahead
        by_time = 0 if time is None else self._rows_within(time, stop - 1, 1, len(self.rows) - stop)
        return min(len(self.rows), stop + max(rows, by_time))

    def _rows_within(self, reach: float, row: int, step: int, most: int) -> int:
        """How many of the `most` rows on one side of this one are within reach of its time."""
        if (time := self._time_at(row)) is None:
            return 0

        def is_beyond(number: int) -> bool:
            other = self._time_at(row + step * (number + 1))
            return other is None or abs(other - time) > reach

        # It doubles its steps, so that it reads no blocks far outside the margin.
        within = 0
        while 2 * within < most and not is_beyond(2 * within):
            within = 2 * within + 1
        return bisect_left(range(most), True, within, min(most, 2 * within), key=is_beyond)

    def _time_at(self, row: int) -> float | None:
        name = self._grouping.spec.order_by[0].name
        [time], [is_there] = times_of(self.rows.table(row, row + 1)[name])
        return time.item() if is_there else None
