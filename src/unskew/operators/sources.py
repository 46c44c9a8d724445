"""Where a task's records come from."""

from collections.abc import Iterator
from itertools import chain, compress
from operator import length_hint
from typing import Any, NamedTuple

from unskew.formats.lines import TextFormat
from unskew.formats.splits import Piece
from unskew.formats.text import Shape, TextReader
from unskew.operators.context import TaskContext
from unskew.operators.shuffles import Shuffle
from unskew.shuffle.cost import cost_of
from unskew.shuffle.runs import Run
from unskew.shuffle.spans import merge_runs, narrowed
from unskew.shuffle.spools import Spool
from unskew.shuffle.stream import Groups


class Reading:
    def __init__(self, records: Iterator[Any]) -> None:
        self.records = records

    def summary(self) -> Any:
        """What the coordinator should know, once the records have been taken."""
        return None


class TextSplit(NamedTuple):
    pieces: list[Piece]
    form: TextFormat
    shape: Shape

    @property
    def cost(self) -> float:
        return sum(piece.weight for piece in self.pieces)

    def open(self, context: TaskContext) -> Reading:
        reader = TextReader(self.pieces, self.form, self.shape)
        context.place = reader.place
        return Reading(context.traced(chain.from_iterable(reader.batches(context.report_work))))

    def __str__(self) -> str:
        first, more = self.pieces[0], len(self.pieces) - 1
        files = f" and {more} more files" if more else ""
        return f"bytes {first.start} to {first.stop} of {first.file.name!r}{files}"


class SpoolSplit(NamedTuple):
    spool: Spool
    # Whether the records' numbers are those of the user's own list.
    is_items: bool

    @property
    def cost(self) -> float:
        return self.spool.size

    def open(self, context: TaskContext) -> Reading:
        return Reading(context.traced(chain.from_iterable(self._batches(context))))

    def _batches(self, context: TaskContext) -> Iterator[Iterator[Any]]:
        def place() -> str:
            index = max(0, len(records) - length_hint(batch) - 1)
            name = f"item {totals[block] + index}," if self.is_items else "the record"
            return f"{name} {records[index]!r:.80}"

        totals, offsets = self.spool.records, self.spool.offsets
        for block, records in enumerate(self.spool.batches()):
            del records[totals[block + 1] - totals[block] :]
            batch = iter(records)
            context.place = place
            yield batch
            context.place = lambda: None
            context.report_work(offsets[block + 1] - offsets[block])

    def __str__(self) -> str:
        return f"records {self.spool.records[0]} to {self.spool.records[-1] - 1}"


class Sample(NamedTuple):
    """A uniform sample of a split's records, in their order."""

    split: TextSplit | SpoolSplit
    ratio: float
    seed: int

    @property
    def cost(self) -> float:
        return 2 * self.split.cost

    def open(self, context: TaskContext) -> Reading:
        from unskew.planning.sampling import sample_mask

        split = self.split
        if isinstance(split, TextSplit) and split.shape == "blocks":
            split = split._replace(shape="ended lines")
        # The reservoir's size is a share of the count, so the records are counted first.
        count = sum(1 for _ in split.open(context).records)
        mask = sample_mask(count, self.ratio, self.seed)
        return _SampleReading(compress(split.open(context).records, mask), mask.count(1), count)

    def __str__(self) -> str:
        return f"a sample of {self.split}"


class _SampleReading(Reading):
    def __init__(self, records: Iterator[Any], sampled: int, count: int) -> None:
        super().__init__(records)
        self._sizes = sampled, count

    def summary(self) -> tuple[int, int]:
        return self._sizes


class Reduced(NamedTuple):
    records: int
    size: int
    # A sort's first and last keys, to check against those of the neighbouring spans.
    ends: tuple[bytes, bytes] | None


class Span(NamedTuple):
    """The output of reducing some positions of a shuffle."""

    operation: int
    runs: list[Run]
    prefix_size: int
    folder: str
    cost: float

    def open(self, context: TaskContext) -> "SpanReading":
        return SpanReading(self, context)

    def __str__(self) -> str:
        return "a span of the shuffle's keys"


class SpanReading(Reading):
    def __init__(self, span: Span, context: TaskContext) -> None:
        self._operation: Shuffle = context.functions[span.operation]
        self._context = context
        self._reported = 0
        runs = narrowed(span.runs, context.merge_memory, lambda: context.new_path(span.folder))
        self._merge = merge_runs(runs, span.prefix_size, self._operation.descending, self._report)
        self.groups = self._operation.groups(self._merge)
        context.place = lambda: key_place(self.groups)
        super().__init__(self._operation.reduce(context.traced_groups(self.groups)))

    def _report(self) -> None:
        done = cost_of(self._merge.records, self._merge.entries, self._merge.size)
        self._context.report_work(done - self._reported)
        self._reported = done

    def summary(self) -> Reduced:
        self._report()
        first, ends = self.groups.first_position, None
        if first is not None and self._operation.is_sort and self._operation.checks_order:
            ends = first, self.groups.last_position
        return Reduced(self._merge.records, self._merge.size, ends)


def key_place(groups: Groups) -> str | None:
    return f"the key {groups.key()!r:.200}" if groups.has_key else None


Source = TextSplit | SpoolSplit | Sample | Span
