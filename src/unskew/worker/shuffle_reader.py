"""The sources of reduce tasks: spans, and the stitches that finish a divided key."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.base import ShuffleSpec
from unskew.operators.context import TaskContext
from unskew.operators.contracts.samples import Check
from unskew.operators.failures import at_key
from unskew.operators.join.spec import Join, Overflow
from unskew.operators.reader import Halves, ReadSummary, SplittableReader
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.slices import Slices
from unskew.planning.tiling import cut_at_share, cut_costs
from unskew.shuffle.cost import MATCH_COST, cost_of
from unskew.shuffle.joining import Joiner
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spans import Cut, covering, entry_costs, merge_runs, narrowed, run_slices
from unskew.shuffle.spools import Spool
from unskew.shuffle.stream import Groups

if TYPE_CHECKING:
    from unskew.operators.contracts import checking
else:
    checking = LazyModule("unskew.operators.contracts.checking")  # few tasks need it


class OtherSide(NamedTuple):
    """The other side of a join, over the keys of a span."""

    runs: list[SortedRun]
    streamed_side: int
    # As in `Joiner`.
    fanouts: dict[bytes, int]

    @property
    def cost(self) -> float:
        return sum(run.cost for run in self.runs)

    def between(self, low: Cut | None, high: Cut | None) -> "OtherSide":
        return self._replace(runs=covering(self.runs, low, high))


class Span(NamedTuple):
    """A reduce task's source: a range of a shuffle's keys, as slices of the map tasks' runs."""

    spec: ShuffleSpec
    runs: list[SortedRun]
    prefix_size: int
    folder: str
    cost: float
    may_divide_keys: bool = False
    # Keys that other spans have slices of.
    divided_keys: frozenset[bytes] = frozenset()
    # One span of a step carries this, and runs it before it reduces.
    check: Check | None = None
    other_side: OtherSide | None = None

    def open(self, context: TaskContext) -> "SpanReader":
        if self.check is not None:
            new_path = partial(context.new_path, self.folder)
            checking.check_step(self.check, self.spec, context, new_path)
        return (SpanReader if self.other_side is None else _JoinReader)(self, context)

    def __str__(self) -> str:
        return "a span of the shuffle's keys"


class SlowKey(NamedTuple):
    seconds: float
    records: int
    label: str


@frozen(kw_only=True)
class ReduceSummary(ReadSummary):
    records: int = 0
    size: int = 0
    # A sort's first and last keys, to check against those of the neighbouring spans.
    ends: tuple[bytes, bytes] | None = None
    slices: tuple[tuple[bytes, Spool], ...] = ()
    slowest_key: SlowKey | None = None
    drops_keys: bool = False


class SpanReader(SplittableReader):
    """Merges a span's runs, and passes the groups to the operator's `reduce`."""

    def __init__(self, span: Span, context: TaskContext) -> None:
        operation = span.spec.build(context)
        self._open(span, operation, context, context.merge_memory)
        self._groups.times_keys = not span.spec.is_divisible
        self.records = operation.reduce(self._groups, self._slices)

    def _open(
        self, span: Span, operation: ShuffleOperator, context: TaskContext, memory: int
    ) -> None:
        records = sum(run.records[-1] - run.records[0] for run in span.runs)
        self._slices = Slices(lambda: context.new_path(span.folder), records)
        runs = narrowed(span.runs, memory, self._slices.new_path)
        self._operation, self._span = operation, span._replace(runs=list(runs))
        merge = merge_runs(runs, span.prefix_size, span.spec.descending)
        groups = self._groups = context.traced_groups(operation.groups(merge))
        groups.divided_keys = span.divided_keys
        context.location = lambda: key_location(groups)

    def done(self) -> float:
        return _cost_taken(self._groups)

    def cut(self, share: float) -> Halves | None:
        span, groups = self._span, self._groups
        costs = None
        while (claim := groups.claim()) is not None:
            if costs is None:
                costs = self._possible_cuts(Cut(*claim), wants_nearest=share == 1)
            costs = {cut: cost for cut, cost in costs.items() if cut[:3] > claim[:3]}
            if not costs:
                break
            cut, kept, given = cut_at_share(costs, share)
            divided = span.divided_keys | cut.divided_keys
            if groups.stop_at(cut.position, cut.run, cut.block, divided):
                span = span._replace(divided_keys=divided)
                # Empty slices stay, since the merge knows the runs by their indexes.
                head = run_slices(span.runs, None, cut)
                tail = [run for run in run_slices(span.runs, cut, None) if run.firsts]
                self._span = span._replace(runs=head, cost=self.done() + kept)
                return self._halves(cut, span._replace(runs=tail, cost=given, check=None))
        return None

    def _halves(self, cut: Cut, tail: Span) -> Halves:
        return Halves(head=self._span, tail=tail)

    def _possible_cuts(self, claim: Cut, wants_nearest: bool) -> dict[Cut, float]:
        """Returns the cuts beyond the last claim, with their costs."""
        runs, divides = self._span.runs, self._span.may_divide_keys
        costs = cut_costs(runs, divides, after=claim)
        costs = {cut: cost for cut, cost in costs.items() if cut[:3] > claim[:3]}
        if costs and not wants_nearest:
            return costs
        return entry_costs(runs, claim, min(costs, default=None), divides) | costs

    def summary(self) -> ReduceSummary:
        groups, ends, slowest = self._groups, None, None
        first = groups.first_position
        if first is not None and self._span.spec.is_sort and self._operation.checks_order:
            ends = first, groups.last_position
        if groups.slowest is not None:
            seconds, records, key = groups.slowest
            slowest = SlowKey(seconds, records, self._operation.label(key))
        kept, drops_keys = tuple(self._slices.kept), self._slices.drops_keys
        return ReduceSummary(
            records=groups.records,
            size=groups.size,
            ends=ends,
            slices=kept,
            slowest_key=slowest,
            drops_keys=drops_keys,
        )


class _JoinReader(SpanReader):
    """Reads the streamed side as any span, and follows it through the other side."""

    def __init__(self, span: Span, context: TaskContext) -> None:
        assert span.other_side is not None
        self._other_side = span.other_side
        operation = span.spec.build(context, span.other_side.streamed_side)
        assert isinstance(operation, Join)
        memory = context.merge_memory // 3
        self._open(span, operation, context, memory)
        runs = narrowed(span.other_side.runs, memory, self._slices.new_path)
        self._followed = operation.groups(merge_runs(runs, span.prefix_size))
        overflow = partial(Overflow, self._slices.new_path)
        self._joiner = Joiner(
            self._groups, self._followed, memory // 3, overflow, span.other_side.fanouts
        )
        self.records = operation.join(self._joiner)

    def done(self) -> float:
        matches = self._groups.records + self._joiner.further_matches
        return super().done() + _cost_taken(self._followed) + MATCH_COST * matches

    def _halves(self, cut: Cut, tail: Span) -> Halves:
        kept, given = self._other_side.between(None, cut), self._other_side.between(cut, None)
        unread = max(0, kept.cost - _cost_taken(self._followed))
        self._other_side = kept
        self._span = self._span._replace(other_side=kept, cost=self._span.cost + unread)
        tail = tail._replace(other_side=given, cost=tail.cost + given.cost)
        return Halves(head=self._span, tail=tail)

    def summary(self) -> ReduceSummary:
        groups, followed = self._groups, self._followed
        return ReduceSummary(
            records=groups.records + followed.records, size=groups.size + followed.size
        )


def _cost_taken(groups: Groups) -> float:
    return cost_of(groups.records, groups.entries, groups.size)


class Stitch(NamedTuple):
    """The source of the task that finishes a divided key.

    Each of `slices` holds the key, and then the results that a reduce task kept for it.
    """

    spec: ShuffleSpec
    folder: str
    slices: list[Spool]

    @property
    def cost(self) -> float:
        return sum(spool.size for spool in self.slices)

    def open(self, context: TaskContext) -> SplittableReader:
        return _StitchReader(self, context)

    def __str__(self) -> str:
        return "the merge of a divided key"


class _StitchReader(SplittableReader):
    def __init__(self, stitch: Stitch, context: TaskContext) -> None:
        key = next(_records(stitch.slices[0]))
        results = chain.from_iterable(islice(_records(spool), 1, None) for spool in stitch.slices)
        context.location = lambda: at_key(key)
        self._slices = Slices(lambda: context.new_path(stitch.folder), records=0)
        self.records = stitch.spec.build(context).stitch(key, results, self._slices)
        context.leave_trace()

    def summary(self) -> ReduceSummary:
        return ReduceSummary(drops_keys=self._slices.drops_keys)


def _records(spool: Spool) -> Iterator[Any]:
    return chain.from_iterable(spool.batches())


def key_location(groups: Groups) -> str | None:
    return at_key(groups.key()) if groups.has_key else None
