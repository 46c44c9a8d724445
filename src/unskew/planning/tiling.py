"""Where spans may be cut, and which of those cuts give equal costs."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from unskew.shuffle.runs import INDEXED_SIZE, Run
from unskew.shuffle.spans import Cut

Place = TypeVar("Place", bytes, Cut)


class Tile(NamedTuple, Generic[Place]):
    """From `low` up to `high`, where None is no bound."""

    low: Place | None
    high: Place | None
    cost: float


def cut_costs(
    runs: Sequence[Run], divide_keys: bool, parts: int = 2, after: Cut | None = None
) -> dict[Cut, float]:
    """The places to cut beyond `after`, each with the cost from there to the next.

    A block's cost counts under its first key, which for a heavy key is exact. Only a key that
    would upset a division into `parts` has places inside it, since each such cut needs a stitch.
    """
    blocks: dict[bytes, list[tuple[Cut, int]]] = {}
    for place, run in enumerate(runs):
        start = 0 if after is None else bisect_left(run.firsts, after.position)
        for block, cost in enumerate(run.block_costs(start), start):
            first, key_length = run.firsts[block], run.key_lengths[block]
            cut = Cut(first, place, block, key_length)
            if (after is None or cut[:3] > after[:3]) and (run.low is None or first >= run.low):
                blocks.setdefault(first[:key_length], []).append((cut, cost))
    key_costs = {key: sum(cost for _, cost in own) for key, own in blocks.items()}
    heavy = sum(key_costs.values()) / parts / 16
    costs: dict[Cut, float] = {}
    for key, own in blocks.items():
        current = Cut(key)
        if divide_keys and key_costs[key] > heavy:
            is_begun = after is not None and current <= after
            for cut, cost in sorted(own):
                if is_begun and len(cut.position) < INDEXED_SIZE:
                    current = cut
                costs[current] = costs.get(current, 0) + cost
                is_begun = True
        else:
            costs[current] = key_costs[key]
    return costs


def cut_at_share(costs: Mapping[Cut, float], share: float) -> tuple[Cut, float, float]:
    """The cut that leaves nearest to `share` of the cost after it; and the costs on each side."""
    cuts = sorted(costs)
    before = [0.0, *accumulate(costs[cut] for cut in cuts)]
    total = before.pop()
    chosen = min(range(len(cuts)), key=lambda place: abs(before[place] - total * (1 - share)))
    return cuts[chosen], before[chosen], total - before[chosen]


def tile(
    costs: Mapping[Place, float], count: int, alone: Collection[Place] = ()
) -> list[Tile[Place]]:
    """At most `count` tiles that cover everything, with the heaviest as light as can be.

    A place too heavy to share a tile does not make the other tiles heavier. Each place in `alone`
    is then cut out as a further tile.
    """
    places: list[Place] = sorted(costs)
    totals = [0.0, *accumulate(costs[place] for place in places)]
    too_small, enough = 0.0, totals[-1]
    starts: list[int] = [0]
    for _ in range(40):
        capacity = (too_small + enough) / 2
        if fitted := _fill(totals, capacity, count):
            enough, starts = capacity, fitted
        else:
            too_small = capacity
    edges: set[int] = {bisect_left(places, place) + step for place in alone for step in (0, 1)}
    starts = sorted({*starts, *edges - {len(places)}})
    bounds: list[Place | None] = [None]
    bounds += [places[start] for start in starts[1:]] + [None]
    stops = [*starts[1:], len(places)]
    return [
        Tile(bounds[number], bounds[number + 1], totals[stop] - totals[start])
        for number, (start, stop) in enumerate(zip(starts, stops, strict=True))
    ]


def _fill(totals: Sequence[float], capacity: float, count: int) -> list[int] | None:
    """Where each tile starts if all are filled in turn; None if that takes over `count`."""
    starts: list[int] = []
    start = 0
    while start < len(totals) - 1:
        if len(starts) == count:
            return None
        starts.append(start)
        start = max(start + 1, bisect_right(totals, totals[start] + capacity) - 1)
    return starts
