"""The shuffle of lines, and the sort that a combiner's input gets within its task."""

from array import array
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from unskew.adapters.hadoop.attempts import Blocks, Filter, TaskAttempt, through
from unskew.adapters.hadoop.key_rules import Joint, KeyRules
from unskew.adapters.hadoop.lines import Keying
from unskew.operators.base import FixedPlacement, ShuffleSpec
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.slices import Slices
from unskew.operators.text_blocks import TextBlockShuffle
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.stream import Groups


@dataclass(frozen=True, eq=False)
class LineShuffle(ShuffleSpec):
    """Without a placement of its own, the engine cuts the sorted keys into ranges."""

    has_whole_tasks = True
    adapter: str
    rules: KeyRules
    joint: Joint
    fixed_placement: FixedPlacement | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.adapter

    @property
    def placement(self) -> FixedPlacement | None:
        return self.fixed_placement

    @property
    def is_sort(self) -> bool:
        return self.placement is None

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _LineShuffler(self.rules, self.joint, self.placement is not None)


class _LineShuffler(TextBlockShuffle):
    def __init__(self, rules: KeyRules, joint: Joint, is_placed: bool) -> None:
        self._rules, self._joint, self._is_placed = rules, joint, is_placed
        self._reducers = 1
        self._table: array[int] | None = None

    def _keying(self) -> Keying:
        return Keying(self._rules, self._is_placed, self._reducers, self._table)

    def placed(self, reducers: int, table: "array[int] | None") -> "_LineShuffler":
        placed = copy(self)
        placed._reducers, placed._table = reducers, table
        return placed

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
