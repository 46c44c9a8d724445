"""The shuffle of lines, and the sort that a combiner's input gets within its task."""

from array import array
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from unskew.adapters.hadoop.attempts import Blocks, Filter, TaskAttempt, through
from unskew.adapters.hadoop.key_rules import Joint, KeyRules
from unskew.adapters.hadoop.lines import Keying
from unskew.operators.recipes import OwnPlacement
from unskew.operators.shuffles import OfBlocks
from unskew.operators.slices import Slices
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.stream import Groups


class LineShuffle(OfBlocks):
    """Without a placement of its own, the engine cuts the sorted keys into ranges."""

    is_divisible = False
    has_whole_tasks = True

    def __init__(
        self, name: str, rules: KeyRules, joint: Joint, placement: OwnPlacement | None
    ) -> None:
        self.name, self.placement, self.is_sort = name, placement, placement is None
        self._rules, self._joint = rules, joint
        self._reducers = 1
        self._table: array[int] | None = None

    def _keying(self) -> Keying:
        return Keying(self._rules, self.placement is not None, self._reducers, self._table)

    def placed(self, reducers: int, table: "array[int] | None") -> "LineShuffle":
        own = copy(self)
        own._reducers, own._table = reducers, table
        return own

    def add(self, table: SortBuffer, block: memoryview) -> int | None:
        return self._keying().add(table, block)

    def weigh(self, record: bytes, loads: "array[int]") -> None:
        self._keying().weigh(record, loads)

    def decode(self, encoded: bytes) -> bytes:
        return self._keying().key_of(encoded)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        # The reducer works on a block while the key that happened to end it is timed.
        groups.times_keys = False
        return self._keying().blocks(groups, self._joint)


class Combining:
    """Runs a combiner on each tableful of a mapper's lines."""

    def __init__(self, combiner: Sequence[Filter], rules: KeyRules, joint: Joint) -> None:
        self._combiner, self._rules, self._joint = combiner, rules, joint

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        keying, table = Keying(self._rules), SortBuffer(attempt.combiner_memory)
        for block in blocks:
            rest = memoryview(block)
            while rest and (stop := keying.add(table, rest)) is not None:
                yield from self._combined(table, keying, attempt)
                table, rest = SortBuffer(attempt.combiner_memory), rest[stop:]
        yield from self._combined(table, keying, attempt)

    def _combined(self, table: SortBuffer, keying: Keying, attempt: TaskAttempt) -> Blocks:
        table.finish()
        if table.records:
            groups = Groups(SortedBuffer(table, None, decode=keying.key_of))
            yield from through(self._combiner, keying.blocks(groups, self._joint), attempt)
