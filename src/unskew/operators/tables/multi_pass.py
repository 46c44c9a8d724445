"""A shuffle whose long groups are held first, so that any range of their rows can be read.

If other tasks have some of a key's rows, those stay in scratch, and later tasks share out the key's
parts (`worker/key_ranges.py`). Otherwise the reduce task goes through the same parts by itself.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from unskew.operators.locations import KeyLocation
from unskew.operators.shuffle_operator import KeyReducer
from unskew.operators.slices import Slices
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.shuffling import GroupReader, TableShuffle
from unskew.shuffle.spools import Spool, SpooledRecords
from unskew.shuffle.stream import Groups

# A group of up to this many rows is never sliced.
SHORT_ROWS = 4096
# The same where kernels do the work, and the most bytes in one of their slices.
KERNEL_ROWS, _KERNEL_BYTES = 1 << 15, 1 << 20
# A shorter key does not repay the phases that sharing it takes.
_SHARED_FROM = 4 * KERNEL_ROWS


class MultiPassShuffle(TableShuffle):
    """Its spec has `key_passes`. A subclass gives `reduce_short` and `reducer_of`."""

    # How many of those passes come before the one that gives the output.
    earlier_passes = 0
    longest_short = SHORT_ROWS

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        """No group has over `longest_short` rows."""
        raise NotImplementedError

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> KeyReducer:
        """For the pass that follows those whose records are in `earlier`."""
        raise NotImplementedError

    def is_worth_sharing(self, rows: GroupRows) -> bool:
        """Whether later tasks should have a long key, though this task has all its rows.

        Once a key is held, none of its work can be stolen.
        """
        return len(rows) > max(_SHARED_FROM, self.slices.span_records // 4)

    def reduce_long(self, rows: GroupRows) -> Iterator[pa.Table]:
        earlier: list[list[Any]] = []
        for _ in range(self.earlier_passes):
            earlier.append(list(all_parts(self.reducer_of(rows, earlier), len(rows))))
        return all_parts(self.reducer_of(rows, earlier), len(rows))

    def key_reducer(
        self, slices: Sequence[Spool], earlier: Sequence[Sequence[Spool]], kept: Slices
    ) -> KeyReducer:
        self.slices = kept
        return self.reducer_of(GroupRows(self.schema, slices), list(map(SpooledRecords, earlier)))

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        self.slices = slices
        reader = GroupReader(groups, self.row_format, self.context, self.calls_in_flight)
        for read in reader.read(self.longest_short):
            if isinstance(read, LongGroup):
                yield from self._reduce_held(read, groups)
            else:
                yield from self.reduce_short(read)

    def _reduce_held(self, read: LongGroup, groups: Groups) -> Iterator[pa.Table]:
        location = KeyLocation(groups.key(), tuple(self.keys.names))
        self.context.location = lambda: location
        batches, new_path = chain([read.first], read.rest), self.slices.new_path
        rows = GroupRows.held(self.schema, batches, self.context.batch_memory, new_path)
        is_divided = groups.seal()
        # The later tasks' output follows this task's, so no other key may come after it here.
        may_share = self.slices.may_keep and not groups.has_next
        if is_divided or (may_share and self.is_worth_sharing(rows)):
            self.slices.keep_rows(groups, rows.spooled(new_path))
        else:
            yield from self.reduce_long(rows)


def all_parts(reducer: KeyReducer, rows: int) -> Iterator[Any]:
    for bounds in reducer.part_bounds(0, rows):
        yield from reducer.reduce(bounds)


def kernel_slice(rows: GroupRows) -> int:
    """Its rows. They depend on nothing but the group, since every pass must slice it alike."""
    return rows.fitting(KERNEL_ROWS, _KERNEL_BYTES)


def even_bounds(start: int, stop: int, step: int, rows: int) -> Iterator[list[int]]:
    """`part_bounds` for parts of `step` rows, in a group of `rows`."""
    if starts := range(-(-start // step) * step, min(stop, rows), step):
        yield [*starts, min(starts[-1] + step, rows)]
