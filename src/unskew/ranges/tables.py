"""Reads a table's split through a tracker, so that a format has only to decode its ranges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from unskew.ranges.batches import Batch
from unskew.ranges.tracker import RangeT, RangeTracker

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

SplitT = TypeVar("SplitT")


class TableBatch(Batch):
    """Rows with the offset of each, which are claimed several at a time."""

    def __init__(
        self, table: "pa.Table", starts: "Sequence[int] | NDArray[np.int64]", end: int
    ) -> None:
        super().__init__(int(starts[0]) if len(starts) else end, end, len(starts))
        self.table, self.starts = table, starts
        self._claimed = 0

    @classmethod
    def numbered(cls, table: "pa.Table", first: int) -> "TableBatch":
        """For a range whose offsets count rows."""
        end = first + len(table)
        return cls(table, range(first, end), end)

    @property
    def claimed(self) -> int:
        return self._claimed

    def claim(self, most_rows: int) -> range:
        """The numbers of the next rows. The caller holds the tracker's lock."""
        first, self._claimed = self._claimed, min(self.count, self._claimed + most_rows)
        return range(first, self._claimed)

    def start_of(self, record: int) -> int:
        return int(self.starts[record]) if record < self.count else self.end

    def _truncate(self, count: int) -> int:
        return max(count, self._claimed)


class RangeTableReader(Generic[RangeT, SplitT]):
    """A subclass adds `location` to make it a `TableReader`.

    `split_of` makes a split from each half of a cut.
    """

    def __init__(
        self,
        ranges: Iterable[RangeT],
        decode: Callable[[RangeT], Iterable[TableBatch]],
        split_of: Callable[[list[RangeT]], SplitT],
    ) -> None:
        self._tracker, self._split_of = RangeTracker(ranges), split_of
        self._batches = self._tracker.batches(decode)
        self._held: tuple[RangeT, TableBatch] | None = None
        self._last_taken: tuple[RangeT, Sequence[int] | NDArray[np.int64]] | None = None
        self.decoded_rows = 0

    def take(self, most_rows: int) -> "pa.Table | None":
        while True:
            if self._held is not None:
                current, batch = self._held
                with self._tracker.lock:
                    rows = self._claim(batch, max(1, most_rows))
                if rows:
                    self._last_taken = current, batch.starts[rows.start : rows.stop]
                    return batch.table.slice(rows.start, len(rows))
                if self._has_bad_rows():
                    return batch.table.slice(0, 0)
            self._held = next(self._batches, None)
            if self._held is None:
                return None
            self.decoded_rows += len(self._held[1].table)

    def take_skipped(self) -> Mapping[str, int]:
        return {}

    def take_bad_rows(self) -> list[Any]:
        return []

    def done(self) -> float:
        return self._tracker.done()

    def passed_over(self, share: float) -> float:
        return 0

    def cut(self, share: float) -> tuple[SplitT, SplitT] | None:
        halves = self._tracker.cut(share)
        return halves and (self._split_of(halves[0]), self._split_of(halves[1]))

    def _has_bad_rows(self) -> bool:
        """Whether its caller should hear of bad rows, before it goes on to look for good ones."""
        return False

    def _claim(self, batch: TableBatch, most_rows: int) -> range:
        return batch.claim(most_rows)

    def _origin(self, row: int) -> tuple[RangeT, int]:
        """The range and the offset of a row of those last taken."""
        assert self._last_taken is not None
        current, starts = self._last_taken
        return current, int(starts[min(row, len(starts) - 1)])
