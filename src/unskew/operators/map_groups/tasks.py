"""The tasks' side of `map_groups`.

Short groups come many to a batch, which is converted to the function's format once. A long group
comes batch by batch. With a `merge`, `fn` gets it in slices, and if another task has some of those,
the results wait in scratch until a stitch task merges them.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unskew.operators.large_group_advice import CallsSeen
from unskew.operators.map_groups.calling import GroupCaller
from unskew.operators.map_groups.calls import FN, key_location, key_of
from unskew.operators.slices import Slices
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.held_batches import HeldBatches
from unskew.operators.tables.shuffling import (
    GroupReader,
)
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.spools import block_table, table_block

if TYPE_CHECKING:
    from unskew.operators.guards.rejections import Rejection

# A slice is claimed whole, so it is short enough to leave most of its span to be cut.
_SLICES_PER_SPAN = 32
_SHORTEST_SLICE = 256


class Grouping(GroupCaller):
    """Reduces the groups of a span, and stitches the keys that were divided."""

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        longest = sys.maxsize
        if self.spec.has_merge:
            longest = max(_SHORTEST_SLICE, slices.span_records // _SLICES_PER_SPAN)
        reader = GroupReader(groups, self.row_format, self.context, self.calls_in_flight)
        for read in reader.read(longest):
            self.groups_without_rows += 1 if isinstance(read, LongGroup) else len(read.bounds) - 1
            if isinstance(read, LongGroup):
                yield from self._reduce_long(read, groups, slices)
            elif self.spec.has_merge:
                yield from self.call_and_merge(self.calls_on_groups(read))
            else:
                yield from self._reduce_short(read, groups)
        slices.drops_keys = self._changes_keys or self.groups_without_rows > len(slices.kept)

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, ShortGroups):
                calls = self.calls_on_groups(read)
            else:
                keys = self.key_row(read.first)
                calls = self.calls_on_slices(keys, [chain([read.first], read.rest)])
            yield from self.results_of(FN, calls, self.final_expectation)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        keys = block_table(next(results)[1])
        rejections = []

        def batches() -> Iterator[pa.Table]:
            for is_key, block in results:
                if not isinstance(block, bytes):
                    rejections.append(block)
                elif not is_key:
                    yield block_table(block)

        held = HeldBatches(batches(), self.context.batch_memory, slices.new_path)
        self.groups_without_rows += 1
        self.numbered += 1
        yield from self._finished(held, keys, rejections)
        slices.drops_keys = self.drops_keys

    def _reduce_short(self, read: ShortGroups, groups: Groups) -> Iterator[pa.Table]:
        calls = self.calls_on_groups(read)

        def on_slowest(group: int, seconds: float) -> None:
            rows = read.bounds[group + 1] - read.bounds[group]
            groups.slowest = seconds, rows, key_of(calls.keys, group)

        calls = replace(calls, on_slowest=on_slowest)
        given = 0
        for table in self.results_of(FN, calls, self.final_expectation):
            given += len(table)
            yield table
        if not calls.rejected:
            called = len(calls.keys) - calls.given_up()
            self._note_rows(read.bounds[called], given, called)

    def _note_rows(self, rows: int, given: int, groups: int) -> None:
        """Groups of one row each do not tell a summary from a row for each row."""
        before = self.calls
        if rows != given:
            self.calls = "other"
        elif rows > groups and self.calls is None:
            self.calls = "row for row"
        if self.calls is not None and self.calls != before:
            self.context.announce(CallsSeen(self.calls))

    def _reduce_long(self, read: LongGroup, groups: Groups, slices: Slices) -> Iterator[pa.Table]:
        keys = self.key_row(read.first)
        self.context.location = partial(key_location, keys, 0)
        batches = chain([read.first], read.rest)
        records_before = groups.records - groups.left - len(read.first)
        if not self.spec.has_merge:
            began_s = self.context.clock_s()
            calls = self.calls_on_slices(keys, [batches])
            given = 0
            for table in self.results_of(FN, calls, self.final_expectation):
                given += len(table)
                yield table
            groups.seal()
            if not calls.rejected:
                self._note_rows(groups.records - records_before, given, 1)
            if self.timer.is_slowest(seconds := self.context.clock_s() - began_s):
                groups.slowest = seconds, groups.records - records_before, groups.key()
            return
        slices_of = [batches] if self.spec.in_batches else ([batch] for batch in batches)
        calls = self.calls_on_slices(keys, (each for each in slices_of))
        calls = replace(calls, counts_groups=False, defers_rejects=True)
        results = self.results_of(FN, calls, self.slice_expectation)
        held = HeldBatches(results, self.context.batch_memory, slices.new_path)
        if groups.seal():
            blocks = ((False, table_block(batch)) for batch in held.batches())
            rejections = ((False, rejection) for rejection in calls.rejected.values())
            slices.keep(groups, chain([(True, table_block(keys))], rejections, blocks))
        else:
            yield from self._finished(held, keys, list(calls.rejected.values()))

    def _finished(
        self, held: HeldBatches, keys: pa.Table, rejections: "list[Rejection]"
    ) -> Iterator[pa.Table]:
        """If any slice of a key failed, all of the key is rejected."""
        if self.guarded is not None:
            self.guarded.guard.seen += 1
            if rejections:
                self.guarded.guard.reject(rejections[0], key_location(keys, 0))
                return iter(())
        return self.merge_held(held, keys)
