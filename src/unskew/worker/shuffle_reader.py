"""The sources of reduce tasks: spans, and the stitches that finish a divided key.

A span may be cut at any later key, or at any later entry of a divisible key. The reader chooses the
point from the runs' indexes. If they offer none, and for a checkpoint or a preemption, it reads the
nearest blocks to find one. It does without a block that its node is still fetching.

The results of each slice of a divided key wait in scratch. When all spans have committed, a stitch
merges them, and its output goes where the key began.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.context import TaskContext
from unskew.operators.contracts.samples import Check
from unskew.operators.join.spec import Join, SpilledPartners
from unskew.operators.locations import KeyLocation
from unskew.operators.reader import Halves, ReadSummary, SplittableReader
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.operators.slices import Slices
from unskew.operators.waiting_groups import WaitingGroups
from unskew.planning.tiling import cut_at_share, cut_costs
from unskew.scratch_paths import Extent
from unskew.shuffle.blocks import NotArrived
from unskew.shuffle.cost import MATCH_COST, cost_taken
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.joining import Joiner
from unskew.shuffle.runs import INDEXED_SIZE, RunSlice
from unskew.shuffle.spans import (
    entry_costs,
    indexes_of,
    merge_runs,
    read_catalog,
    write_catalog,
)
from unskew.shuffle.spools import Spool
from unskew.shuffle.stream import Groups

if TYPE_CHECKING:
    from unskew.operators.contracts import checking
else:
    checking = LazyModule("unskew.operators.contracts.checking")  # few tasks need it

# Groups that were read this long ago, and are yet to be called, wait behind a slow call.
_OVERDUE_S = 0.3


class Span(NamedTuple):
    """A reduce task's source: the records of a shuffle between two cuts."""

    spec: ShuffleSpec
    catalog: Extent
    bounds: Bounds
    prefix_size: int
    folder: str
    cost: float
    may_divide_keys: bool = False
    # Whether it may leave a key that it has whole to the spec's `key_passes`.
    may_keep_keys: bool = False
    # Keys that other spans have slices of.
    divided_keys: frozenset[bytes] = frozenset()
    # One span of a step carries this, and runs it before it reduces.
    check: Check | None = None
    # For a join: the side that is claimed and cut, and as in `Joiner`.
    streamed_side: int | None = None
    fanouts: dict[bytes, int] | None = None

    def slices(self) -> tuple[list[RunSlice], list[RunSlice]]:
        """Of the runs that it streams, and of those of a join's other side."""
        files, whole_keys = read_catalog(self.catalog), self.bounds.of_whole_keys()
        other_side = None if self.streamed_side is None else 1 - self.streamed_side
        return (
            [RunSlice(file, self.bounds) for file in files if file.side != other_side],
            [RunSlice(file, whole_keys) for file in files if file.side == other_side],
        )

    def open(self, context: TaskContext) -> "SpanReader":
        if self.check is not None:
            new_path = partial(context.new_path, self.folder)
            checking.check_step(self.check, self.spec, context, new_path)
        return (SpanReader if self.streamed_side is None else _JoinReader)(self, context)

    def __str__(self) -> str:
        return "a span of the shuffle's keys"


class SlowKey(NamedTuple):
    seconds: float
    records: int
    label: str
    calls: str | None  # as in `ShuffleOperator`


def slow_key(slowest: tuple[float, int, Any] | None, operation: ShuffleOperator) -> SlowKey | None:
    if slowest is None:
        return None
    seconds, records, key = slowest
    return SlowKey(
        seconds=seconds, records=records, label=operation.label(key), calls=operation.calls
    )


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

    # Whether the last search for a cut wanted a block that the node is still fetching.
    _lacked_blocks = False

    def __init__(self, span: Span, context: TaskContext) -> None:
        operation = span.spec.build(context)
        self._open(span, operation, context, context.merge_memory)
        self._groups.times_keys = not span.spec.is_divisible
        self.records = operation.reduce(self._groups, self._slices)

    def _open(
        self, span: Span, operation: ShuffleOperator, context: TaskContext, memory: int
    ) -> None:
        merger, (runs, other_runs) = operation.run_merger, map(indexes_of, span.slices())
        records = sum(run.records[-1] - run.records[0] for run in runs)
        self._slices = Slices(lambda: context.new_path(span.folder), records, span.may_keep_keys)
        new_path, whole_keys = self._slices.new_path, span.bounds.of_whole_keys()
        self._runs = merger.narrowed(runs, span.bounds, memory, new_path)
        self._other_runs = merger.narrowed(other_runs, whole_keys, memory, new_path)
        self._operation, self._span, self._tails_catalog = operation, span, span.catalog
        if self._runs is not runs or self._other_runs is not other_runs:
            # Or else each tail would merge them again.
            files = (run.file for run in [*self._runs, *self._other_runs])
            self._tails_catalog = write_catalog(new_path(), files)
        merge = merger.merged(self._runs, span.bounds, span.prefix_size, span.spec.descending)
        groups = self._groups = context.traced_groups(operation.groups(merge))
        groups.divided_keys = span.divided_keys
        context.location, self._clock_s = lambda: key_location(groups), context.clock_s

    def done(self) -> float:
        waiting: WaitingGroups | None = self._groups.waiting
        return cost_taken(self._groups) if waiting is None else waiting.done()

    def cut(self, share: float) -> Halves | None:
        self._lacked_blocks = False
        waiting: WaitingGroups | None = self._groups.waiting
        if waiting is None:
            return self._cut_unread(share)
        if waiting.is_cut:
            return self._cut_waiting(waiting, share)
        if share == 1 or self._clock_s() - waiting.read_s > _OVERDUE_S:
            return (
                self._cut_waiting(waiting, 1) or self._cut_unread(share) or self._cut_after(waiting)
            )
        return self._cut_unread(share) or self._cut_waiting(waiting, share)

    def may_be_cut_later(self) -> bool:
        """Groups that are too close together for the index can be parted once they are read."""
        waiting: WaitingGroups | None = self._groups.waiting
        is_fresh = waiting is not None and self._clock_s() - waiting.read_s <= _OVERDUE_S
        return self._lacked_blocks or (is_fresh and not self._groups.waiting.is_cut)

    def _cut_waiting(self, waiting: WaitingGroups, share: float) -> Halves | None:
        first, span = waiting.first_to_give(share), self._span
        if max(map(len, waiting.positions[first:]), default=INDEXED_SIZE) >= INDEXED_SIZE:
            return None
        if (kept := waiting.cut(first)) is None:
            return None
        cut, (low, high), cost = (
            Cut(waiting.positions[kept]),
            span.bounds,
            waiting.cost_before(kept),
        )
        self._span = span._replace(bounds=Bounds(low, cut), cost=cost)
        tail = span._replace(catalog=self._tails_catalog, bounds=Bounds(cut, high), check=None)
        given = max(span.cost, waiting.cost_before(kept + 1)) - cost
        return self._halves(tail._replace(cost=given))

    def _cut_after(self, waiting: WaitingGroups) -> Halves | None:
        """The last few groups of a span may be too close together for its index to part them."""
        span, (low, high) = self._span, self._span.bounds
        cut, given = Cut.after_key(waiting.positions[-1]), span.cost - cost_taken(self._groups)
        is_inside = len(cut.position) < INDEXED_SIZE and (high is None or cut < high)
        if not (is_inside and given > 0 and self._groups.stop_at(cut, span.divided_keys)):
            return None
        self._span = span._replace(bounds=Bounds(low, cut), cost=span.cost - given)
        tail = span._replace(catalog=self._tails_catalog, bounds=Bounds(cut, high), check=None)
        self._runs = [run.between(Bounds(None, cut)) for run in self._runs]
        return self._halves(tail._replace(cost=given))

    def _cut_unread(self, share: float) -> Halves | None:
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
            if groups.stop_at(cut, divided):
                span, (low, high) = span._replace(divided_keys=divided), span.bounds
                self._runs = [run.between(Bounds(None, cut)) for run in self._runs]
                read = self.done() if groups.waiting is None else cost_taken(groups)
                self._span = span._replace(bounds=Bounds(low, cut), cost=read + kept)
                tail = span._replace(
                    catalog=self._tails_catalog, bounds=Bounds(cut, high), cost=given, check=None
                )
                return self._halves(tail)
        return None

    def _halves(self, tail: Span) -> Halves:
        return Halves(head=self._span, tail=tail)

    def _possible_cuts(self, claim: Cut, wants_nearest: bool) -> dict[Cut, float]:
        """Returns the cuts beyond the last claim, with their costs."""
        runs, divides = self._runs, self._span.may_divide_keys
        costs = cut_costs(runs, divides, after=claim)
        costs = {cut: cost for cut, cost in costs.items() if cut[:3] > claim[:3]}
        if costs and not wants_nearest:
            return costs
        before = min(costs, default=self._span.bounds.high)
        try:
            return entry_costs(runs, claim, before, divides) | costs
        except NotArrived:
            self._lacked_blocks = True
            return costs

    def summary(self) -> ReduceSummary:
        groups, ends = self._groups, None
        first = groups.first_position
        if first is not None and self._span.spec.is_sort and self._operation.checks_order:
            ends = first, groups.last_position
        kept, drops_keys = tuple(self._slices.kept), self._slices.drops_keys
        is_cut = groups.waiting is not None and groups.waiting.is_cut
        records = groups.waiting.kept_records if is_cut else groups.records
        return ReduceSummary(
            records=records - self._slices.kept_records,
            size=groups.size * records // max(1, groups.records),
            ends=ends,
            slices=kept,
            slowest_key=slow_key(self._slices.slowest or groups.slowest, self._operation),
            drops_keys=drops_keys,
        )


class _JoinReader(SpanReader):
    """Reads the streamed side as any span, and follows it through the other side.

    The other side is buffered one key at a time. If a cut falls inside a key, both halves read all
    of the other side's records for that key.
    """

    def __init__(self, span: Span, context: TaskContext) -> None:
        assert span.streamed_side is not None
        operation = span.spec.build(context, span.streamed_side)
        assert isinstance(operation, Join)
        memory = context.merge_memory // 3
        self._open(span, operation, context, memory)
        other_side = merge_runs(self._other_runs, span.bounds.of_whole_keys(), span.prefix_size)
        self._followed = operation.groups(other_side)
        overflow = partial(SpilledPartners, self._slices.new_path)
        self._joiner = Joiner(
            self._groups, self._followed, memory // 3, overflow, span.fanouts or {}
        )
        self.records = operation.join(self._joiner)

    def done(self) -> float:
        matches = self._groups.records + self._joiner.further_matches
        return super().done() + cost_taken(self._followed) + MATCH_COST * matches

    def _halves(self, tail: Span) -> Halves:
        kept, given = (
            sum(run.between(half.bounds.of_whole_keys()).cost for run in self._other_runs)
            for half in (self._span, tail)
        )
        unread = max(0, kept - cost_taken(self._followed))
        self._span = self._span._replace(cost=self._span.cost + unread)
        return Halves(head=self._span, tail=tail._replace(cost=tail.cost + given))

    def summary(self) -> ReduceSummary:
        groups, followed = self._groups, self._followed
        return ReduceSummary(
            records=groups.records + followed.records, size=groups.size + followed.size
        )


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
        context.location = lambda: KeyLocation(key)
        self._slices = Slices(lambda: context.new_path(stitch.folder), records=0)
        self.records = stitch.spec.build(context).stitch(key, results, self._slices)
        context.leave_trace()

    def summary(self) -> ReduceSummary:
        return ReduceSummary(drops_keys=self._slices.drops_keys)


def _records(spool: Spool) -> Iterator[Any]:
    return chain.from_iterable(spool.batches())


def key_location(groups: Groups) -> KeyLocation | None:
    return KeyLocation(groups.peek_key()) if groups.has_key else None
