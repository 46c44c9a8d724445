"""BDCP's speeds and its assignment of clusters, where a cluster is all pairs of one key."""

import heapq
from collections.abc import Mapping, Sequence

# Equal machines measure this far apart, and a rehearsal shorter than this measures only noise.
_EQUAL_WITHIN = 1.25
_SHORTEST_MEASURE_S = 0.25


def measured_speeds(work: Sequence[float], busy_s: Sequence[float]) -> list[float]:
    """Work per busy second, so that a reducer that got little of the sample does not look slow.

    Reducers that cannot be told apart all get a speed of 1.
    """
    rates = [
        done / seconds if done > 0 and seconds > 0 else None
        for done, seconds in zip(work, busy_s, strict=True)
    ]
    known = [rate for rate in rates if rate is not None]
    if not known or max(busy_s) < _SHORTEST_MEASURE_S or max(known) <= _EQUAL_WITHIN * min(known):
        return [1.0] * len(rates)
    return [(rate or sum(known) / len(known)) / max(known) for rate in rates]


def assign(
    sizes: Mapping[bytes, float],
    speeds: Sequence[float],
    nodes: Sequence[str] = (),
    produced: Mapping[bytes, Mapping[str, float]] | None = None,
) -> dict[bytes, int]:
    """Gives each cluster, largest first, to the reducer with the most of its share left.

    With equal speeds that is the least loaded one. `nodes` has each reducer's node, and
    `produced` how much of a cluster each node made. A node that made more than half keeps the
    cluster, but only while it has share left: the published rule has no such check, and would
    keep every key that was sampled once.
    """
    per_speed = sum(sizes.values()) / sum(speeds)
    excess = [-per_speed * speed for speed in speeds]
    roomiest = sorted((over, reducer) for reducer, over in enumerate(excess))
    reducers_on: dict[str, list[int]] = {}
    for number, node in enumerate(nodes):
        reducers_on.setdefault(node, []).append(number)
    table = {}
    for key in sorted(sorted(sizes), key=sizes.__getitem__, reverse=True):
        reducer = _local_reducer(produced.get(key, {}), reducers_on, excess) if produced else None
        while reducer is None:
            over, candidate = heapq.heappop(roomiest)
            # A row is stale if its reducer has taken a local cluster since.
            reducer = candidate if over == excess[candidate] else None
        table[key] = reducer
        excess[reducer] += sizes[key]
        heapq.heappush(roomiest, (excess[reducer], reducer))
    return table


def _local_reducer(
    produced: Mapping[str, float], reducers_on: Mapping[str, list[int]], excess: Sequence[float]
) -> int | None:
    half = sum(produced.values()) / 2
    local = [
        reducer
        for node, size in produced.items()
        if size > half
        for reducer in reducers_on.get(node, ())
        if excess[reducer] < 0
    ]
    return min(local, key=excess.__getitem__, default=None)
