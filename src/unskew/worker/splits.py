"""The sources of map tasks: splits of text and of spools, and samples of those."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain, compress, islice
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from unskew.formats.splits import FileRange, whole
from unskew.formats.text.lines import TextFormat, divide_text
from unskew.formats.text.reader import LineRange, Shape, UndecodableLine, line_batches
from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.context import TaskContext
from unskew.operators.reader import Halves, ReadSummary, Source, SplittableReader
from unskew.ranges.batches import ListBatch
from unskew.ranges.tracker import RangeT, RangeTracker
from unskew.shuffle.spools import Spool
from unskew.storage.input_files import InputFile
from unskew.worker.lazy_imports import arrays
from unskew.worker.table_splits import TableSource

if TYPE_CHECKING:
    from unskew.operators.guards.steps import StepGuard
    from unskew.planning import sampling
else:
    # It loads the planners, which every worker would otherwise wait for at its start.
    sampling = LazyModule("unskew.planning.sampling")


class TextSplit(NamedTuple):
    ranges: list[FileRange]
    form: TextFormat
    shape: Shape
    step: str = ""  # if it rejects bad lines

    @property
    def cost(self) -> float:
        return sum(lines.cost for lines in self.ranges)

    @property
    def scratch_paths(self) -> list[str]:
        return [lines.unpacked for lines in self.ranges if lines.unpacked is not None]

    def open(self, context: TaskContext) -> SplittableReader:
        ranges = [LineRange.of(lines, self.form) for lines in self.ranges]
        decode = partial(line_batches, shape=self.shape, is_lenient=bool(self.step))
        return RecordReader(ranges, decode, self._half, context, self.step)

    def _half(self, ranges: list[LineRange]) -> "TextSplit":
        return self._replace(ranges=[line_range.lines for line_range in ranges])

    def __str__(self) -> str:
        first, more = self.ranges[0], len(self.ranges) - 1
        files = f" and {more} more files" if more else ""
        return f"bytes {first.start} to {first.stop} of {first.file.name!r}{files}"


class UnsplittableText(NamedTuple):
    """A file that cannot be entered midway and is too much for one worker."""

    file: InputFile
    form: TextFormat
    shape: Shape
    step: str = ""

    @property
    def cost(self) -> float:
        return whole(self.file).cost

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[TextSplit]:
        for lines in divide_text(self.file, self.form, new_path, largest, workers):
            yield TextSplit([lines], self.form, self.shape, self.step)

    def __str__(self) -> str:
        return repr(self.file.name)


class SpoolSplit(NamedTuple):
    spool: Spool
    # Whether the records' numbers are those of the user's own list.
    is_items: bool

    @property
    def cost(self) -> float:
        return self.spool.cost

    @property
    def ordinals(self) -> range:
        return range(self.spool.start, self.spool.stop)

    def open(self, context: TaskContext) -> SplittableReader:
        context.first_ordinal = self.spool.start
        return RecordReader([self.spool], self._batches, self._half, context)

    def _batches(self, spool: Spool) -> Iterator[ListBatch]:
        start = spool.start
        for records in spool.batches():
            batch = _SpooledBatch(records, start, self.is_items)
            start = batch.end  # before a cut can move it
            yield batch

    def _half(self, spools: list[Spool]) -> "SpoolSplit":
        return self._replace(spool=spools[0])

    def __str__(self) -> str:
        return f"records {self.spool.start} to {self.spool.stop - 1}"


class _SpooledBatch(ListBatch):
    def __init__(self, records: list[Any], start: int, is_items: bool) -> None:
        super().__init__(records, start, start + len(records))
        self._is_items = is_items
        self._named = -1, ""

    def location(self, record: int) -> str:
        # A backlog asks for each record that `flat_map` makes of this one, which may be large.
        if self._named[0] != record:
            name = f"item {self.start_of(record)}," if self._is_items else "the record"
            self._named = record, f"{name} {self.records[record]!r:.80}"
        return self._named[1]


class RecordReader(SplittableReader, Generic[RangeT]):
    """Reads ranges through a tracker. `split_of` makes a split from each half of a cut."""

    def __init__(
        self,
        ranges: Iterable[RangeT],
        decode: Callable[[RangeT], Iterable[ListBatch]],
        split_of: Callable[[list[RangeT]], Source],
        context: TaskContext,
        step: str = "",
    ) -> None:
        self._tracker, self._split_of = RangeTracker(ranges), split_of
        context.location = self._location
        batches = (batch for _, batch in self._tracker.batches(decode))
        if step and context.guard is not None:
            batches = _decodable(batches, context.guard.step(step))
        iterators = (batch.iterator for batch in batches)
        self.records = context.traced(chain.from_iterable(iterators))

    def done(self) -> float:
        return self._tracker.done()

    def cut(self, share: float) -> Halves | None:
        if (halves := self._tracker.cut(share)) is None:
            return None
        head, tail = map(self._split_of, halves)
        return Halves(head=head, tail=tail)

    def _location(self) -> object:
        if (claim := self._tracker.last_claim()) is None:
            return None
        batch, record = claim
        assert isinstance(batch, ListBatch)
        return batch.location(record)


def _decodable(batches: Iterable[Any], guard: "StepGuard") -> Generator[Any, None, None]:
    for batch in batches:
        if isinstance(batch, UndecodableLine):
            guard.reject_rows(batch.iterator)
        else:
            guard.also_seen = partial(getattr, batch, "claimed")
            yield batch
            guard.seen, guard.also_seen = guard.seen + batch.claimed, int


class SampledSplit(NamedTuple):
    """A uniform sample of a split's records, in their order."""

    split: Source
    ratio: float
    seed: int

    @property
    def cost(self) -> float:
        return self.split.cost

    def open(self, context: TaskContext) -> SplittableReader:
        return _SampleReader(self, context)

    def __str__(self) -> str:
        return f"a sample of {self.split}"


@frozen(kw_only=True)
class SampleSummary(ReadSummary):
    sampled: int
    total: int


class _SampleReader(SplittableReader):
    def __init__(self, sample: SampledSplit, context: TaskContext) -> None:
        split = sample.split
        if isinstance(split, TextSplit) and split.shape == "blocks":
            split = split._replace(shape="ended lines")
        # The reservoir's size is a share of the count, so the records are counted first.
        is_table, counted = isinstance(split, TableSource), split.open(context).records
        self._count = sum(map(len, counted)) if is_table else sum(1 for _ in counted)
        self._sampled = 0
        self._whole = split.open(context)
        masks = map(self._counted, sampling.sample_masks(self._count, sample.ratio, sample.seed))
        chosen = chain.from_iterable(masks)
        if is_table:
            tables = self._whole.records
            self.records = (arrays.chosen_rows(t, islice(chosen, len(t)))[0] for t in tables)
        else:
            self.records = compress(self._whole.records, chosen)

    def _counted(self, mask: bytearray) -> bytearray:
        self._sampled += mask.count(1)
        return mask

    def done(self) -> float:
        return self._whole.done()

    def summary(self) -> SampleSummary:
        return SampleSummary(sampled=self._sampled, total=self._count)
