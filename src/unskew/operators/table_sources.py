"""The sources of map tasks that give pieces of a table. Text jobs load this, so Arrow stays out."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.operators.context import TaskContext
from unskew.operators.pacing import Pace
from unskew.operators.reading import Halves, Reading

if TYPE_CHECKING:
    from unskew.formats.tables.inputs import TableSplit, Undivided


class TableSource(NamedTuple):
    split: "TableSplit"

    @property
    def cost(self) -> float:
        return self.split.cost

    @property
    def scratch_paths(self) -> Sequence[str]:
        return self.split.scratch_paths

    def open(self, context: TaskContext) -> Reading:
        return _TableReading(self.split, context)

    def __str__(self) -> str:
        return str(self.split)


class PackedTable(NamedTuple):
    file: "Undivided"

    @property
    def cost(self) -> float:
        return self.file.cost

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[TableSource]:
        return map(TableSource, self.file.divide(new_path, largest, workers))

    def __str__(self) -> str:
        return str(self.file)


class _TableReading(Reading):
    def __init__(self, split: "TableSplit", context: TaskContext) -> None:
        self._reader = split.reader(context.merge_memory)
        self.records = self._tables(context)

    def _tables(self, context: TaskContext) -> Iterator[Any]:
        pace, place = Pace(context), self._reader.place
        while (table := self._reader.take(pace.most)) is not None:
            context.place, context.place_of_row = lambda: None, place
            yield table
            pace.note(len(table))
        context.place, context.place_of_row = lambda: None, lambda row: None

    def done(self) -> float:
        return self._reader.done()

    def cut(self, share: float) -> Halves | None:
        halves = self._reader.cut(share)
        return halves and Halves(*map(TableSource, halves))
