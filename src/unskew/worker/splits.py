"""The sources of map tasks: splits of text and of spools, and samples of those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from typing import Any, NamedTuple

from unskew.errors import storage_errors
from unskew.formats.splits import FileRange, unpacked_size, whole
from unskew.formats.text.lines import TextFormat, line_blocks
from unskew.formats.text.reader import Shape, TextReader
from unskew.operators.context import TaskContext
from unskew.operators.reader import Halves, ReadSummary, SplittableReader
from unskew.ranges.batches import ListBatch
from unskew.ranges.tracker import RangeTracker
from unskew.shuffle.spools import Spool
from unskew.storage.input_files import InputFile
from unskew.worker.table_splits import TableSource


class TextSplit(NamedTuple):
    pieces: list[FileRange]
    form: TextFormat
    shape: Shape

    @property
    def cost(self) -> float:
        return sum(piece.weight for piece in self.pieces)

    @property
    def scratch_paths(self) -> list[str]:
        return [piece.unpacked for piece in self.pieces if piece.unpacked is not None]

    def open(self, context: TaskContext) -> SplittableReader:
        return _TextReader(self, context)

    def __str__(self) -> str:
        first, more = self.pieces[0], len(self.pieces) - 1
        files = f" and {more} more files" if more else ""
        return f"bytes {first.start} to {first.stop} of {first.file.name!r}{files}"


class PackedText(NamedTuple):
    """A file that cannot be entered midway and is too much for one worker."""

    file: InputFile
    form: TextFormat
    shape: Shape

    @property
    def cost(self) -> float:
        return whole(self.file).weight

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[TextSplit]:
        """Writes it out in pieces, each of which is given as soon as it is ready."""
        path, start, stop = "", 0, 0
        for offset, block in line_blocks(whole(self.file), self.form):
            at = 0
            while at < len(block):
                if not path:
                    path, start = new_path(), offset + at
                size = unpacked_size(start, largest, workers)
                newline = block.find(b"\n", max(at, start + size - offset - 1))
                end = newline + 1 or len(block)
                with storage_errors(path), open(path, "ab") as piece:
                    piece.write(memoryview(block)[at:end])
                at, stop = end, offset + end
                if stop - start >= size:
                    yield self._split(path, start, stop)
                    path = ""
        if path:
            yield self._split(path, start, stop)

    def _split(self, path: str, start: int, stop: int) -> TextSplit:
        return TextSplit([FileRange(self.file, start, stop, path, start)], self.form, self.shape)

    def __str__(self) -> str:
        return repr(self.file.name)


class _TextReader(SplittableReader):
    def __init__(self, split: TextSplit, context: TaskContext) -> None:
        self._split = split
        self._reader = TextReader(*split)
        context.location = self._reader.location
        self.records = context.traced(chain.from_iterable(self._reader.batches()))

    def done(self) -> float:
        return self._reader.done()

    def cut(self, share: float) -> Halves | None:
        halves = self._reader.cut(share)
        if halves is None:
            return None
        head, tail = (self._split._replace(pieces=pieces) for pieces in halves)
        return Halves(head=head, tail=tail)


class SpoolSplit(NamedTuple):
    spool: Spool
    # Whether the records' numbers are those of the user's own list.
    is_items: bool

    @property
    def cost(self) -> float:
        return self.spool.cost

    def open(self, context: TaskContext) -> SplittableReader:
        return _SpoolReader(self, context)

    def __str__(self) -> str:
        return f"records {self.spool.start} to {self.spool.stop - 1}"


class _SpoolReader(SplittableReader):
    def __init__(self, split: SpoolSplit, context: TaskContext) -> None:
        self._split, self._tracker = split, RangeTracker([split.spool])
        self._batch: ListBatch | None = None
        context.location = self._location
        self.records = context.traced(chain.from_iterable(self._iterators()))

    def _iterators(self) -> Iterator[Iterator[Any]]:
        for _, batch in self._tracker.batches(_spooled_batches):
            self._batch = batch
            yield batch.iterator
        self._batch = None

    def _location(self) -> str | None:
        if (batch := self._batch) is None or (last := batch.claimed - 1) < 0:
            return None
        name = f"item {batch.start_of(last)}," if self._split.is_items else "the record"
        return f"{name} {batch.records[last]!r:.80}"

    def done(self) -> float:
        return self._tracker.done()

    def cut(self, share: float) -> Halves | None:
        if (halves := self._tracker.cut(share)) is None:
            return None
        head, tail = (self._split._replace(spool=spool) for (spool,) in halves)
        return Halves(head=head, tail=tail)


def _spooled_batches(spool: Spool) -> Iterator[ListBatch]:
    end = spool.start
    for records in spool.batches():
        start, end = end, end + len(records)
        yield ListBatch(records, start, end)


class SampledSplit(NamedTuple):
    """A uniform sample of a split's records, in their order."""

    split: TextSplit | SpoolSplit | TableSource
    ratio: float
    seed: int

    @property
    def cost(self) -> float:
        return self.split.cost

    def open(self, context: TaskContext) -> SplittableReader:
        return _SampleReader(self, context)

    def __str__(self) -> str:
        return f"a sample of {self.split}"


@dataclass(frozen=True, kw_only=True)
class SampleSummary(ReadSummary):
    sampled: int
    total: int


class _SampleReader(SplittableReader):
    def __init__(self, sample: SampledSplit, context: TaskContext) -> None:
        from unskew.planning.sampling import sample_masks

        split = sample.split
        if isinstance(split, TextSplit) and split.shape == "blocks":
            split = split._replace(shape="ended lines")
        # The reservoir's size is a share of the count, so the records are counted first.
        is_table, counted = isinstance(split, TableSource), split.open(context).records
        self._count = sum(map(len, counted)) if is_table else sum(1 for _ in counted)
        self._sampled = 0
        self._whole = split.open(context)
        masks = map(self._counted, sample_masks(self._count, sample.ratio, sample.seed))
        chosen = chain.from_iterable(masks)
        if is_table:
            from unskew.operators.tables.arrays import chosen_rows

            self.records = (chosen_rows(t, islice(chosen, len(t)))[0] for t in self._whole.records)
        else:
            self.records = compress(self._whole.records, chosen)

    def _counted(self, mask: bytearray) -> bytearray:
        self._sampled += mask.count(1)
        return mask

    def done(self) -> float:
        return self._whole.done()

    def summary(self) -> SampleSummary:
        return SampleSummary(sampled=self._sampled, total=self._count)
