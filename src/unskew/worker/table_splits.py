"""The sources of map tasks that read tables. Text jobs load this too, so Arrow stays out."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from unskew.operators.claim_pacing import ClaimPacer
from unskew.operators.context import TaskContext
from unskew.operators.counters import increment
from unskew.operators.reader import Halves, SplittableReader

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.inputs import TableSplit, Undivided


@runtime_checkable
class _HasDictionaries(Protocol):
    def with_codes(self, name: str) -> "TableSplit":
        """Its reader may give this column of text as a dictionary, with codes of 32 bits."""


@runtime_checkable
class _IsNumbered(Protocol):
    @property
    def ordinals(self) -> range: ...


class TableSource(NamedTuple):
    split: "TableSplit"
    step: str = ""  # if it rejects bad rows

    @property
    def ordinals(self) -> range | None:
        """The numbers of its rows in its file or files, if it knows them."""
        return self.split.ordinals if isinstance(self.split, _IsNumbered) else None

    @property
    def cost(self) -> float:
        return self.split.cost

    @property
    def scratch_paths(self) -> Sequence[str]:
        return self.split.scratch_paths

    def with_codes(self, name: str) -> "TableSource":
        if not isinstance(self.split, _HasDictionaries):
            return self
        return self._replace(split=self.split.with_codes(name))

    def open(self, context: TaskContext) -> SplittableReader:
        context.first_ordinal = (self.ordinals or range(0)).start
        return _PacedReader(self, context)

    def __str__(self) -> str:
        return str(self.split)


class UnsplittableTable(NamedTuple):
    file: "Undivided"
    step: str = ""

    @property
    def cost(self) -> float:
        return self.file.cost

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[TableSource]:
        splits = self.file.divide(new_path, largest, workers)
        return (TableSource(split, self.step) for split in splits)

    def __str__(self) -> str:
        return str(self.file)


class _PacedReader(SplittableReader):
    """Gives a table's rows in batches that are sized by the pace of the task."""

    def __init__(self, source: TableSource, context: TaskContext) -> None:
        self._reader, self._step = source.split.reader(context.merge_memory), source.step
        self._context, self.records = context, self._tables(context)
        # The time in the reader until the first rows came, and until now.
        self._lead_in_s = self._reading_s = 0.0
        # The pace is measured from the last verdict on a steal, or else from the first rows.
        self._judged_s, self._judged_done = math.inf, 0.0

    def _tables(self, context: TaskContext) -> Iterator["pa.Table"]:
        pace = ClaimPacer(context)
        while (table := self._take(pace.most)) is not None:
            if not len(table):
                continue
            # A step may hold these rows, and ask for a location once the reader has moved on.
            context.location, context.location_of_row = lambda: None, copy(self._reader).location
            yield table
            pace.note(*table.shape)
        context.location, context.location_of_row = lambda: None, lambda row: None

    def _take(self, most_rows: int) -> "pa.Table | None":
        asked_s = self._context.clock_s()
        table, now_s = self._reader.take(most_rows), self._context.clock_s()
        self._reading_s += now_s - asked_s
        if self._judged_s == math.inf:
            self._lead_in_s, self._judged_s = self._reading_s, now_s
        for kind, count in self._reader.take_skipped().items():
            increment(f"read_csv skipped {kind}", count)
        if self._step and self._context.guard is not None:
            guard = self._context.guard.step(self._step)
            guard.reject_rows(self._reader.take_bad_rows())
            guard.seen += 0 if table is None else len(table)
        return table

    def done(self) -> float:
        return self._reader.done()

    def is_worth_stealing(self, share: float) -> bool:
        """A thief waits for its first rows as long as this task did, or longer in a row group.

        The scheduler takes that wait for a slow pace, and would rob each thief in turn.
        """
        wait_s = max(self._lead_in_s, self._reading_s * self._reader.passed_over(share))
        now_s, done = self._context.clock_s(), self.done()
        busy_s, gained = now_s - self._judged_s, done - self._judged_done
        if busy_s < wait_s / 2:  # a shorter look tells nothing, as the first claims are tiny
            return False
        self._judged_s, self._judged_done = now_s, done
        # A share above half says that the thief is faster, which may be the same mistake.
        taken = min(share, 0.5) * max(0, self._context.source_cost - done)
        return wait_s * gained <= busy_s * taken

    def cut(self, share: float) -> Halves | None:
        if (halves := self._reader.cut(share)) is None:
            return None
        head, tail = (TableSource(half, self._step) for half in halves)
        return Halves(head=head, tail=tail)
