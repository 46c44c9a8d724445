"""Shuffles lines between map and reduce tasks, and sorts a combiner's input within its task."""

from array import array
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from unskew.adapters.hadoop.attempts import Blocks, Filter, TaskAttempt, run_filters
from unskew.adapters.hadoop.key_rules import KeyRules, LineLayout
from unskew.adapters.hadoop.lines import LineCodec
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import FixedPlacement, ShuffleSpec
from unskew.operators.slices import Slices
from unskew.operators.text_blocks import TextBlockShuffle
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.stream import Groups


@frozen(eq=False)
class LineShuffle(ShuffleSpec):
    """Without a fixed placement, the engine partitions the sorted keys into ranges."""

    has_whole_tasks = True
    adapter: str
    rules: KeyRules
    layout: LineLayout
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
        return _LineShuffler(self.rules, self.layout, self.placement is not None)


class _LineShuffler(TextBlockShuffle):
    def __init__(self, rules: KeyRules, layout: LineLayout, is_placed: bool) -> None:
        self._rules, self._layout, self._is_placed = rules, layout, is_placed
        self._reducers = 1
        self._table: array[int] | None = None

    def _codec(self) -> LineCodec:
        return LineCodec(self._rules, self._is_placed, self._reducers, self._table)

    def placed(self, reducers: int, table: "array[int] | None") -> "_LineShuffler":
        placed = copy(self)
        placed._reducers, placed._table = reducers, table
        return placed

    def add(self, buffer: SortBuffer, block: memoryview) -> int | None:
        return self._codec().add(buffer, block)

    def weigh(self, record: bytes, loads: "array[int]") -> None:
        self._codec().weigh(record, loads)

    def decode(self, encoded: bytes) -> bytes:
        return self._codec().key_of(encoded)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        # The reducer handles a block of many keys at once, so timing would blame whichever key
        # happened to end the block.
        groups.times_keys = False
        return self._codec().blocks(groups, self._layout)


class CombinerFilter:
    """Sorts a mapper's lines, and runs the combiner each time that the sort buffer fills."""

    def __init__(self, combiner: Sequence[Filter], rules: KeyRules, layout: LineLayout) -> None:
        self._combiner, self._rules, self._layout = combiner, rules, layout

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        line_codec, buffer = LineCodec(self._rules), SortBuffer(attempt.combiner_memory)
        for block in blocks:
            rest = memoryview(block)
            while rest and (stop := line_codec.add(buffer, rest)) is not None:
                yield from self._combined(buffer, line_codec, attempt)
                buffer, rest = SortBuffer(attempt.combiner_memory), rest[stop:]
        yield from self._combined(buffer, line_codec, attempt)

    def _combined(self, buffer: SortBuffer, line_codec: LineCodec, attempt: TaskAttempt) -> Blocks:
        buffer.finish()
        if buffer.records:
            groups = Groups(SortedBuffer(buffer, None, decode=line_codec.key_of))
            yield from run_filters(self._combiner, line_codec.blocks(groups, self._layout), attempt)
