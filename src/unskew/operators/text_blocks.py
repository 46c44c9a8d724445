"""The built-in jobs' shuffles, whose records are blocks of text that a kernel takes apart."""

import operator
from collections.abc import Iterator
from typing import Any

from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.reduce_by_key import Fold
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.operators.sort.records import RecordSorter, Sort
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.tokens import add_lines, add_words


class TextBlockShuffle(ShuffleOperator):
    def add(self, buffer: SortBuffer, block: memoryview) -> int | None:
        """Adds a block's records. If the buffer fills, it returns the offset of the rest."""
        raise NotImplementedError

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        for block in records:
            rest = memoryview(block)
            while rest and (stop := self.add(buffers.current, rest)) is not None:
                buffers.spill()
                rest = rest[stop:]

    def label(self, key: Any) -> str:
        return bytes(key[:200]).decode("utf-8", "backslashreplace")


@frozen(eq=False)
class WordCount(ShuffleSpec):
    name = "wordcount"
    is_divisible = True

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _WordCounter(operator.add)


class _WordCounter(TextBlockShuffle, Fold):
    def add(self, buffer: SortBuffer, block: memoryview) -> int | None:
        return add_words(buffer, block)


@frozen(eq=False, kw_only=True)
class SortLines(Sort):
    functions: tuple[None] = (None,)
    field: int
    separator: int
    numeric: bool

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _LineSorter(self)


class _LineSorter(TextBlockShuffle, RecordSorter):
    checks_order = False

    def __init__(self, spec: SortLines) -> None:
        self._spec = spec

    def add(self, buffer: SortBuffer, block: memoryview) -> int | None:
        spec = self._spec
        return add_lines(buffer, block, spec.field, spec.separator, spec.numeric)
