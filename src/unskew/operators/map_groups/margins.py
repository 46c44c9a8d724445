"""`map_groups` with `lookback` or `lookahead`: `fn` gets slices with margins around them.

Where the slices lie depends only on the group's rows and on the margins. So the results are the
same, bit for bit, whichever tasks make the calls.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import pyarrow as pa

from unskew.errors import RecordError
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.map_groups.calls import FN, Calls, key_location
from unskew.operators.map_groups.parts import LARGEST_PART, PartGrouping, PartReducer
from unskew.operators.map_groups.spec import MapParts
from unskew.operators.shuffle_spec import HotKeys
from unskew.operators.tables.arrays import concatenated
from unskew.operators.tables.distances import in_units
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.margins import Margins, Reach
from unskew.operators.tables.multi_pass import SHORT_ROWS, even_bounds

Margin = int | timedelta

# A longer group gets longer slices, which cost fewer calls, while it still has this many.
_SLICES = 256
_MOST_CHECKED_ROWS = 4096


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
        self.reaches = spec.reaches()

    def size_remedies(self) -> str:
        return "that is one slice with its margins, so narrow those, `select` fewer columns"

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        lengths = [stop - start for start, stop in pairwise(read.bounds)]
        return iter(self.row_for_row(self.calls_on_groups(read), lengths))

    def row_for_row(self, calls: Calls, lengths: Sequence[int]) -> list[pa.Table]:
        """The results of calls that get these numbers of rows, and must give as many."""

        def on_slowest(number: int, seconds: float) -> None:
            self.note_call(seconds, lengths[number], calls.keys, number)

        given, tables, most = Counter[int](), [], sum(lengths)
        self.groups_without_rows += len(lengths)
        calls = replace(calls, on_slowest=on_slowest)
        for table in self.results_of(FN, calls, self.final_expectation, given):
            tables.append(table)
            if (most := most - len(table)) < 0:
                break
        for number, length in enumerate(lengths[: len(lengths) - calls.given_up()]):
            is_short = most >= 0 and given[number] < length and number not in calls.rejected
            if given[number] > length or is_short:
                self.context.location = partial(key_location, calls.keys, number)
                raise RecordError(
                    f"{self.function_role} got {length:,} rows and gave {given[number]:,}, but "
                    "with `lookback` or `lookahead` it must give one for each; filter in a later "
                    "step, or use `gap` or `merge`"
                )
        return tables

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> "SliceReducer":
        return SliceReducer(rows, self)


class SliceReducer(PartReducer):
    _grouping: MarginGrouping

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, self._slice_rows, len(self.rows))

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        grouping = self._grouping
        for start, stop in pairwise(bounds):
            first, end = self.margins.start(start), self.margins.stop(stop)
            calls = grouping.calls_on_slices(self.keys, [self.rows.between(first, end)])
            if results := grouping.row_for_row(self.of_part(calls, start, stop), [end - first]):
                yield concatenated(results)[start - first : stop - first]

    @cached_property
    def margins(self) -> Margins:
        back, ahead = self._grouping.reaches
        time = next((ordering.name for ordering in self._grouping.spec.order_by), None)
        return Margins(self.rows, back, ahead, time)

    @cached_property
    def _slice_rows(self) -> int:
        if (length := len(self.rows)) <= SHORT_ROWS:
            return length
        rows = self.rows.fitting(max(SHORT_ROWS, length // _SLICES), LARGEST_PART)
        return max(rows, self.margins.shortest_slice())
