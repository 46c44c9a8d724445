"""Where spans may be cut, and which of those cuts give equal costs."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, compress, pairwise
from typing import Generic, NamedTuple, TypeVar

from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import INDEXED_SIZE, SortedRun

_NOISE = 0.15
# Under `auto`, a key with this much of a worker's share starts early, in a span by itself.
_HEAVY_SHARE = 0.1
_USUAL_SPAN = 256 << 20
# A span costs its worker a page of every run's index, and an extra block of each.
_BLOCKS_PER_SLICE = 16
# Of the search for the lightest tiles that will do.
_MOST_HALVINGS, _CLOSE_ENOUGH = 40, 1e-4

# Where a tile may start or end: an encoded key, or a cut in sorted runs.
CutPoint = TypeVar("CutPoint", bytes, Cut)


class Tile(NamedTuple, Generic[CutPoint]):
    """From `low` up to `high`, where None is no bound."""

    low: CutPoint | None
    high: CutPoint | None
    cost: float


def waves_of(size: float, runs: int, workers: int) -> int:
    """The spans for each worker. With many runs they grow, or runs times spans would swamp all."""
    largest = max(_USUAL_SPAN, runs * _BLOCKS_PER_SLICE * BLOCK_SIZE)
    return max(1, math.ceil(size / largest / workers))


def cut_costs(
    runs: Sequence[SortedRun],
    divide_keys: bool,
    parts: int = 2,
    after: Cut | None = None,
    step: float = 0,
) -> dict[Cut, float]:
    """The cut points from `after` on, each with the cost from there to the next.

    A block's cost counts under its first key, which for a heavy key is exact. Only a key that
    would upset a division into `parts` has points inside it, since each such cut needs a stitch.
    Light keys share a point until they cost `step`.
    """
    starts = [run.blocks_before(after) if after else 0 for run in runs]
    block_costs = [run.block_costs(start) for run, start in zip(runs, starts, strict=True)]
    key_costs: dict[bytes, int] = defaultdict(int)
    for run, start, run_costs in zip(runs, starts, block_costs, strict=True):
        for first, length, cost in zip(
            run.firsts[start:], run.key_lengths[start:], run_costs, strict=True
        ):
            key_costs[first[:length]] += cost
    heavy = sum(key_costs.values()) / parts / 16 if divide_keys else math.inf
    costs: dict[Cut, float] = {}
    current, shared = Cut(b""), math.inf
    for key in sorted(key_costs):  # which is quicker than sorting their cuts later
        if (shared := shared + (key_cost := key_costs[key])) <= step:
            costs[current] = shared
            continue
        current, shared = Cut(key), key_cost
        if key_cost <= heavy or len(key) >= INDEXED_SIZE:
            costs[current] = key_cost
            continue
        shared = math.inf
        is_begun = after is not None and current < after
        for cut, cost in sorted(_blocks_of(key, runs, starts, block_costs)):
            if is_begun and len(cut.position) < INDEXED_SIZE:
                current = cut
            costs[current], is_begun = costs.get(current, 0) + cost, True
    return costs


def cut_records(runs: Sequence[SortedRun]) -> dict[Cut, float]:
    """The cut points between keys, each with the records from there to the next."""
    records: dict[Cut, float] = defaultdict(int)
    for run in runs:
        for first, length, (before, after) in zip(
            run.firsts, run.key_lengths, pairwise(run.records), strict=True
        ):
            records[Cut(first[:length])] += after - before
    return records


def _blocks_of(
    key: bytes, runs: Sequence[SortedRun], starts: Sequence[int], costs: Sequence[Sequence[int]]
) -> Iterator[tuple[Cut, int]]:
    for run, start, run_costs in zip(runs, starts, costs, strict=True):
        for block in range(bisect_left(run.firsts, key, start), len(run.firsts)):
            if run.firsts[block][: run.key_lengths[block]] != key:
                break
            yield run.cut_before(block), run_costs[block - start]


class SpanEstimator:
    """Estimates what each span gets of the `amounts` of runs' rows.

    A row that lies across several spans is shared evenly among them.
    """

    def __init__(self, spans: Sequence[Bounds], amounts: Callable[[SortedRun], list[int]]) -> None:
        self._count, self._amounts = len(spans), amounts
        self._filled = [n for n, (low, high) in enumerate(spans) if low is None or low != high]
        self._lows = [low for number in self._filled[1:] if (low := spans[number].low)]
        self._positions = [low.position for low in self._lows]
        self._bounded = set(self._positions)

    def changes(self, runs: Iterable[SortedRun]) -> dict[int, float]:
        """How much more a span gets than the one before it, where that is not 0."""
        changes: dict[int, float] = defaultdict(float)
        for run in runs:
            firsts = list(map(partial(bisect_right, self._positions), run.firsts))
            for row in compress(range(len(firsts)), map(self._bounded.__contains__, run.firsts)):
                firsts[row] = bisect_right(self._lows, run.cut_before(row))
            lasts = firsts[1:] + firsts[-1:]
            for first, last, amount in zip(firsts, lasts, self._amounts(run), strict=True):
                # A position that is cut short may seem to lie earlier.
                stop = last + 1 if last > first else first + 1
                changes[first] += (share := amount / (stop - first))
                changes[stop] -= share
        return changes

    def above(self, least: float, changes: Mapping[int, float]) -> Iterator[tuple[int, float]]:
        """The spans that get more than `least`, with what they get. The others take no time."""
        amount = 0.0
        for start, stop in pairwise(sorted(changes)):
            if (amount := amount + changes[start]) > least:
                yield from ((span, amount) for span in self._filled[start:stop])

    def totals(self, changes: Mapping[int, float]) -> list[float]:
        totals = dict(self.above(0, changes))
        return [totals.get(span, 0) for span in range(self._count)]


def spread(
    runs: Iterable[SortedRun], spans: Sequence[Bounds], amounts: Callable[[SortedRun], list[int]]
) -> list[float]:
    estimator = SpanEstimator(spans, amounts)
    return estimator.totals(estimator.changes(runs))


def cut_at_share(costs: Mapping[Cut, float], share: float) -> tuple[Cut, float, float]:
    """The cut that leaves nearest to `share` of the cost after it; and the costs on each side."""
    cuts = sorted(costs)
    before = [0.0, *accumulate(costs[cut] for cut in cuts)]
    total = before.pop()
    chosen = min(range(len(cuts)), key=lambda index: abs(before[index] - total * (1 - share)))
    return cuts[chosen], before[chosen], total - before[chosen]


def distinct_speeds(rates: Sequence[float]) -> list[float]:
    """The workers' speeds, fastest first, leaving out differences that may be noise."""
    if not rates:
        return [1]
    usual = sorted(rates)[len(rates) // 2]
    speeds = (rate / usual for rate in sorted(rates, reverse=True))
    return [speed if abs(speed - 1) > _NOISE else 1 for speed in speeds]


def heavy_points(costs: Mapping[CutPoint, float], workers: int) -> set[CutPoint]:
    heavy = sum(costs.values()) / workers * _HEAVY_SHARE
    return {point for point, cost in costs.items() if cost >= heavy}


def tile(
    costs: Mapping[CutPoint, float],
    count: int,
    alone: Collection[CutPoint] = (),
    speeds: Sequence[float] = (1,),
) -> list[Tile[CutPoint]]:
    """At most `count` tiles that cover everything, with the heaviest as light as can be.

    A point too heavy to share a tile does not make the other tiles heavier. Each point in `alone`
    is then cut out as a further tile. Tiles are sized by the `speeds` in turn.
    """
    points: list[CutPoint] = sorted(costs)
    totals = [0.0, *accumulate(map(costs.__getitem__, points))]
    too_small, enough = 0.0, totals[-1] / min(speeds)
    starts: list[int] = [0]
    capacity = min(enough, 2 * enough / count)  # which is seldom too small
    for _ in range(_MOST_HALVINGS):
        if fitted := _fill(totals, [capacity * speed for speed in speeds], count):
            enough, starts = capacity, fitted
        else:
            too_small = capacity
        if enough - too_small <= _CLOSE_ENOUGH * enough:
            break
        capacity = (too_small + enough) / 2
    edges: set[int] = {bisect_left(points, point) + step for point in alone for step in (0, 1)}
    starts = sorted({*starts, *edges - {len(points)}})
    bounds: list[CutPoint | None] = [None]
    bounds += [points[start] for start in starts[1:]] + [None]
    stops = [*starts[1:], len(points)]
    return [
        Tile(bounds[number], bounds[number + 1], totals[stop] - totals[start])
        for number, (start, stop) in enumerate(zip(starts, stops, strict=True))
    ]


def _fill(totals: Sequence[float], capacities: Sequence[float], count: int) -> list[int] | None:
    """Where each tile starts if all are filled in turn; None if that takes over `count`."""
    starts: list[int] = []
    start = 0
    while start < len(totals) - 1:
        if len(starts) == count:
            return None
        capacity = capacities[len(starts) % len(capacities)]
        starts.append(start)
        start = max(start + 1, bisect_right(totals, totals[start] + capacity) - 1)
    return starts
