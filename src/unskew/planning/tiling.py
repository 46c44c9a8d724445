"""Cuts a sorted sequence of weighted keys into consecutive ranges of about equal weight."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from unskew.shuffle.runs import Run


class Tile(NamedTuple):
    """The positions from `low` up to `high`, where None is no bound."""

    low: bytes | None
    high: bytes | None
    cost: float


def key_costs(runs: Sequence[Run]) -> dict[bytes, float]:
    """Each block's cost, under the first key in it. For a heavy key this is exact."""
    costs: dict[bytes, float] = {}
    for run in runs:
        for block, first in enumerate(run.firsts):
            key = first[: run.key_lengths[block]]
            costs[key] = costs.get(key, 0) + run.cost(block, block + 1)
    return costs


def tile(costs: Mapping[bytes, float], count: int) -> list[Tile]:
    """At most `count` tiles that cover all positions, with the heaviest as light as can be.

    A key too heavy to share a tile does not make the other tiles heavier.
    """
    keys = sorted(costs)
    totals = [0.0, *accumulate(costs[key] for key in keys)]
    too_small, enough = 0.0, totals[-1]
    starts = [0]
    for _ in range(40):
        capacity = (too_small + enough) / 2
        if fitted := _fill(totals, capacity, count):
            enough, starts = capacity, fitted
        else:
            too_small = capacity
    bounds = [None, *(keys[start] for start in starts[1:]), None]
    stops = [*starts[1:], len(keys)]
    return [
        Tile(bounds[place], bounds[place + 1], totals[stop] - totals[start])
        for place, (start, stop) in enumerate(zip(starts, stops, strict=True))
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
