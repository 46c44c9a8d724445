"""What `lookback` and `gap` share: `fn` is called on parts of a group, and nothing is merged.

A long group's rows are held first, so that any range of them can be read. If other tasks have some
of its rows, or if it ends its span, they stay in scratch, and later tasks share out its parts.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from unskew.operators.failures import at_key
from unskew.operators.map_groups.tasks import Grouping, key_of
from unskew.operators.shuffle_operator import KeyReducer
from unskew.operators.slices import Slices
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.shuffling import GroupReader
from unskew.shuffle.spools import Spool
from unskew.shuffle.stream import Groups

# A group of up to this many rows is never sliced.
SHORT_ROWS = 4096


class PartGrouping(Grouping):
    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        """No group has over `SHORT_ROWS` rows."""
        raise NotImplementedError

    def reducer_of(self, rows: GroupRows) -> "PartReducer":
        raise NotImplementedError

    def key_reducer(self, slices: Sequence[Spool], kept: Slices) -> KeyReducer:
        self._slices = kept
        return self.reducer_of(GroupRows(self.schema, slices))

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        self._slices = slices
        for read in GroupReader(groups, self.row_format, self.context).read(SHORT_ROWS):
            if isinstance(read, LongGroup):
                yield from self._reduce_held(read, groups)
            else:
                yield from self.reduce_short(read)
            slices.drops_keys = self.drops_keys

    def _reduce_held(self, read: LongGroup, groups: Groups) -> Iterator[pa.Table]:
        self.context.location = lambda: at_key(groups.key())
        batches, new_path = chain([read.first], read.rest), self._slices.new_path
        rows = GroupRows.held(self.schema, batches, self.context.batch_memory, new_path)
        # The later tasks' output follows this task's, so no other key may come after it here.
        if groups.seal() or (self._slices.may_keep and not groups.has_next):
            self._slices.keep_rows(groups, rows.spooled(new_path))
            return
        reducer = self.reducer_of(rows)
        for bounds in reducer.part_bounds(0, len(rows)):
            yield from reducer.reduce(bounds)

    def note_call(self, seconds: float, rows: int, keys: pa.Table, group: int) -> None:
        if self._slices.slowest is None or seconds > self._slices.slowest[0]:
            self._slices.slowest = seconds, rows, key_of(keys, group)


class PartReducer:
    """A `KeyReducer` of one long group."""

    def __init__(self, rows: GroupRows, grouping: PartGrouping) -> None:
        self.rows, self.keys = rows, grouping.key_row(rows.table(0, 1))
        self._grouping = grouping

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        raise NotImplementedError

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        raise NotImplementedError

    @property
    def drops_key(self) -> bool:
        return self._grouping.drops_keys
