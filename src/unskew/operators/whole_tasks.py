"""Tasks that are never cut, whose function sees all their records and knows which task it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from unskew.formats.splits import FileRange
from unskew.formats.text.lines import TextFormat, line_blocks
from unskew.operators.base import (
    MapOperator,
)
from unskew.operators.context import TaskContext
from unskew.operators.reader import SplittableReader


class WholeTask(NamedTuple):
    number: int
    siblings: int  # with itself
    folder: str  # in scratch
    # Where a file must be to go into the output beside the parts, if one can.
    staging: str | None
    piece: FileRange | None  # that it reads


@dataclass(frozen=True, eq=False)
class MapWholeTask(MapOperator):
    """Its function takes the records, the `WholeTask` and the context."""

    name = "task"
    task: WholeTask | None = None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        records: Iterator[Any] = context.functions[self.functions[0]](stream, self.task, context)
        return records


class FileSplit(NamedTuple):
    """Blocks of whole lines of one file, each after its offset."""

    piece: FileRange
    form: TextFormat

    @property
    def cost(self) -> float:
        return max(1, self.piece.weight)

    @property
    def scratch_paths(self) -> list[str]:
        return []

    def open(self, context: TaskContext) -> SplittableReader:
        return _FileReader(self)

    def __str__(self) -> str:
        return f"bytes {self.piece.start} to {self.piece.stop} of {self.piece.file.name!r}"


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
