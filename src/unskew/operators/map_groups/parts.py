"""What `lookback`, `gap` and `scan_groups` share: `fn` gets parts of a group, with no `merge`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from unskew.operators.map_groups.calls import Calls, key_of
from unskew.operators.map_groups.tasks import Grouping
from unskew.operators.slices import Slices
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.multi_pass import MultiPassShuffle
from unskew.shuffle.stream import Groups

# In bytes. It does not follow `memory`, since a function's results may depend on its parts.
LARGEST_PART = 4 << 20


class PartGrouping(MultiPassShuffle, Grouping):
    def is_worth_sharing(self, rows: GroupRows) -> bool:
        return True

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        yield from super().reduce(groups, slices)
        slices.drops_keys = self.drops_keys

    def calls_on_groups(self, read: ShortGroups) -> Calls:
        def ends(number: int) -> list[pa.Table]:
            start, stop = read.bounds[number : number + 2]
            return [read.table[start : start + 1], read.table[stop - 1 : stop]]

        return replace(super().calls_on_groups(read), ends=ends)

    def note_call(self, seconds: float, rows: int, keys: pa.Table, group: int) -> None:
        if self.slices.slowest is None or seconds > self.slices.slowest[0]:
            self.slices.slowest = seconds, rows, key_of(keys, group)


class PartReducer:
    """A `KeyReducer` of one long group."""

    def __init__(self, rows: GroupRows, grouping: PartGrouping) -> None:
        self.rows, self.keys = rows, grouping.key_row(rows.table(0, 1))
        self._grouping = grouping

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        raise NotImplementedError

    def reduce(self, bounds: Sequence[int]) -> Iterator[Any]:
        raise NotImplementedError

    def of_part(self, calls: Calls, start: int, stop: int) -> Calls:
        """For the call whose results stand for these rows."""
        rows = start, stop - 1
        return replace(calls, ends=lambda _: [self.rows.table(row, row + 1) for row in rows])

    @property
    def drops_key(self) -> bool:
        return self._grouping.drops_keys
