"""The source of a task that reduces some parts of one key, whose rows wait in scratch.

Under `lookback` and `gap`, a call needs rows from beyond a cut. So a reduce task keeps a divided
key's rows in scratch, in their order, and calls no function on them. It does the same for a long
key that ends its span. When all spans have committed, further tasks share those rows, and are cut
like splits. On a cluster, each node that runs one fetches the whole key.

An operator may go over the rows more than once, as `window`, `join_asof` and `scan_groups` do. Each
of its `key_passes` is a phase, whose records wait in scratch for the next.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

from unskew.operators.claim_pacing import ClaimPacer
from unskew.operators.context import TaskContext
from unskew.operators.reader import Halves, SplittableReader
from unskew.operators.shuffle_spec import KeyPass, ShuffleSpec
from unskew.operators.slices import Slices
from unskew.ranges.batches import ListBatch
from unskew.ranges.tracker import RangeTracker
from unskew.shuffle.spools import Spool
from unskew.worker.shuffle_reader import ReduceSummary, Stitch, slow_key


class KeyRange(NamedTuple):
    """The parts that start within these rows of the key. They may read any of its other rows."""

    spec: ShuffleSpec
    folder: str
    slices: list[Spool]
    start: int
    stop: int
    # What each of the spec's `key_passes` before this one gave for the key.
    earlier: tuple[list[Spool], ...] = ()

    @classmethod
    def of(cls, stitch: Stitch) -> Self:
        rows = sum(spool.length for spool in stitch.slices)
        return cls(spec=stitch.spec, folder=stitch.folder, slices=stitch.slices, start=0, stop=rows)

    @property
    def key_pass(self) -> KeyPass:
        return self.spec.key_passes[len(self.earlier)]

    @property
    def is_last_pass(self) -> bool:
        return len(self.earlier) + 1 == len(self.spec.key_passes)

    def shares(self, most_rows: int) -> list[Self]:
        """Of a whole key."""
        count = -(-self.stop // most_rows) if self.key_pass.is_shared else 1
        bounds = pairwise(self.stop * number // count for number in range(count + 1))
        return [self._replace(start=start, stop=stop) for start, stop in bounds]

    @property
    def cost(self) -> float:
        return self.stop - self.start

    def can_cut_at(self, offset: int) -> bool:
        return True

    def cut_at(self, offset: int, record_start: int | None) -> tuple[Self, Self]:
        return self._replace(stop=offset), self._replace(start=offset)

    def open(self, context: TaskContext) -> SplittableReader:
        return _KeyRangeReader(self, context)

    def __str__(self) -> str:
        return f"rows {self.start:,} to {self.stop - 1:,} of a divided key"


class _Parts(ListBatch):
    """Its records are the parts' numbers."""

    def __init__(self, bounds: list[int]) -> None:
        super().__init__(list(range(len(bounds) - 1)), bounds[0], bounds[-1])
        self.bounds = bounds

    def start_of(self, record: int) -> int:
        return self.bounds[record]

    def location(self, record: int) -> object:
        return f"row {self.bounds[record]:,} of a divided key"


class _KeyRangeReader(SplittableReader):
    def __init__(self, source: KeyRange, context: TaskContext) -> None:
        self._operation, self._tracker = source.spec.build(context), RangeTracker([source])
        self._slices = Slices(lambda: context.new_path(source.folder), records=0)
        self._reducer = self._operation.key_reducer(source.slices, source.earlier, self._slices)
        self._is_shared, self._rows = source.key_pass.is_shared, 0
        self.records = self._reduced(context)

    def _reduced(self, context: TaskContext) -> Iterator[Any]:
        def parts(source: KeyRange) -> Iterator[_Parts]:
            return map(_Parts, self._reducer.part_bounds(source.start, source.stop))

        pace = ClaimPacer(context)
        for _, batch in self._tracker.batches(parts):
            while numbers := list(islice(batch.iterator, pace.most)):
                bounds = batch.bounds[numbers[0] : numbers[-1] + 2]
                yield from self._reducer.reduce(bounds)
                self._rows += bounds[-1] - bounds[0]
                pace.note(len(numbers))

    def done(self) -> float:
        return self._tracker.done()

    def cut(self, share: float) -> Halves | None:
        halves = self._tracker.cut(share) if self._is_shared else None
        return halves and Halves(head=halves[0][0], tail=halves[1][0])

    def summary(self) -> ReduceSummary:
        return ReduceSummary(
            records=self._rows,
            slowest_key=slow_key(self._slices.slowest, self._operation),
            drops_keys=self._reducer.drops_key,
        )
