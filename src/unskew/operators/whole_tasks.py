"""Tasks that are never cut, whose function sees all their records and knows which task it is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from unskew.formats.splits import FileRange
from unskew.formats.text.lines import TextFormat, line_blocks
from unskew.frozen import frozen
from unskew.operators.base import (
    MapOperator,
)
from unskew.operators.context import TaskContext
from unskew.operators.reader import SplittableReader


class WholeTask(NamedTuple):
    number: int
    siblings: int  # how many tasks there are, this one included
    folder: str  # in scratch
    # Where a file must be to go into the output beside the parts, if one can.
    staging: str | None
    file_range: FileRange | None  # what the task reads, if it reads a file


@frozen(eq=False)
class MapWholeTask(MapOperator):
    """Its function takes the records, the `WholeTask` and the context."""

    name = "task"
    task: WholeTask | None = None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        records: Iterator[Any] = context.functions[self.functions[0]](stream, self.task, context)
        return records


class FileSplit(NamedTuple):
    """A source whose records are blocks of whole lines of one file, as (offset, block) pairs."""

    file_range: FileRange
    form: TextFormat

    @property
    def cost(self) -> float:
        return max(1, self.file_range.cost)

    @property
    def scratch_paths(self) -> list[str]:
        return []

    def open(self, context: TaskContext) -> SplittableReader:
        return _FileReader(self)

    def __str__(self) -> str:
        file_range = self.file_range
        return f"bytes {file_range.start} to {file_range.stop} of {file_range.file.name!r}"


class _FileReader(SplittableReader):
    def __init__(self, split: FileSplit) -> None:
        self._split, self._done = split, 0.0
        self.records = self._blocks()

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        for offset, block in line_blocks(*self._split):
            yield offset, block
            self._done += len(block)

    def done(self) -> float:
        return min(self._done, self._split.cost)
