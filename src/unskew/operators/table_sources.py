"""The sources of map tasks that give pieces of a table. Text jobs load this, so Arrow stays out."""

import math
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
        self._context, self.records = context, self._tables(context)
        # When the first rows came, and the time in the reader until then and until now.
        self._first_rows_s, self._lead_in_s, self._reading_s = math.inf, 0.0, 0.0

    def _tables(self, context: TaskContext) -> Iterator[Any]:
        pace, place = Pace(context), self._reader.place
        while (table := self._take(pace.most)) is not None:
            context.place, context.place_of_row = lambda: None, place
            yield table
            pace.note(len(table))
        context.place, context.place_of_row = lambda: None, lambda row: None

    def _take(self, most_rows: int) -> Any:
        asked_s = self._context.clock_s()
        table, now_s = self._reader.take(most_rows), self._context.clock_s()
        self._reading_s += now_s - asked_s
        if self._first_rows_s == math.inf:
            self._lead_in_s, self._first_rows_s = self._reading_s, now_s
        return table

    def done(self) -> float:
        return self._reader.done()

    def is_worth_stealing(self, share: float) -> bool:
        """A tail inside a row group or a compressed file must first decode what lies before it.

        The scheduler takes that wait for a slow pace, and would rob each thief in turn.
        """
        busy_s, done = self._context.clock_s() - self._first_rows_s, self.done()
        wait_s = max(self._lead_in_s, self._reading_s * self._reader.passed_over(share))
        if busy_s < wait_s / 2:  # the first claims are tiny, and tell nothing of the pace
            return False
        left_s = busy_s * (self._context.source_cost - done) / done
        # A share above half says that the thief is faster, which may be the same mistake.
        return wait_s < min(share, 0.5) * left_s

    def cut(self, share: float) -> Halves | None:
        halves = self._reader.cut(share)
        return halves and Halves(*map(TableSource, halves))
