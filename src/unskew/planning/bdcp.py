"""BDCP's speeds and its assignment of clusters, where a cluster is all pairs of one key.

The paper does not say how to tell a slow worker from noise. Here a worker near the median speed
counts as having that speed, and all count as equal after a short rehearsal. On Linux, the time that
a worker waited for a core is shared among the workers of its machine that have the same priority,
cores and cgroup. So a busy node is slow, but none of its workers is slower than another by chance.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

# Equal machines measure this far apart, and a rehearsal shorter than this measures only noise.
_EQUAL_WITHIN = 1.25
_SHORTEST_MEASURE_S = 0.25
# How long the slowest worker should take to confirm its speed.
_CONFIRMATION_S = 0.5


class Timing(NamedTuple):
    """One worker's rehearsal."""

    work: float
    busy_s: float
    waited_s: float = 0  # the part of that time in which it waited for a core
    peers: Hashable = None  # the same for workers that have the same chance of a core


def measured_speeds(timings: Sequence[Timing]) -> list[float]:
    """Work per busy second, so that a reducer that got little of the sample does not look slow.

    The fastest gets a speed of 1. Reducers that cannot be told from the usual one get its speed.
    """
    times_s = _evened_times_s(timings)
    rates = [
        timing.work / seconds if timing.work > 0 and seconds > 0 else None
        for timing, seconds in zip(timings, times_s, strict=True)
    ]
    known = [rate for rate in rates if rate is not None]
    if not known or max(times_s) < _SHORTEST_MEASURE_S:
        return [1.0] * len(rates)
    usual = sorted(known)[len(known) // 2]

    def believed(rate: float) -> float:
        return usual if max(rate, usual) <= _EQUAL_WITHIN * min(rate, usual) else rate

    known = list(map(believed, known))
    speeds = (sum(known) / len(known) if rate is None else believed(rate) for rate in rates)
    return [round(speed / max(known), 9) for speed in speeds]


def common_sample(timings: Sequence[Timing]) -> tuple[int, float] | None:
    """Whose sample all should reduce to confirm their speeds, and how much. None if all seem equal.

    It is the slowest of those that took long enough, so no other should take longer over it.
    """
    speeds, times_s = measured_speeds(timings), _evened_times_s(timings)
    if min(speeds) == 1:
        return None
    long = (number for number, seconds in enumerate(times_s) if seconds >= _SHORTEST_MEASURE_S)
    chosen = min(long, key=speeds.__getitem__)
    return chosen, timings[chosen].work * min(1, _CONFIRMATION_S / times_s[chosen])


def _evened_times_s(timings: Sequence[Timing]) -> list[float]:
    """Which of some peers waited for a core is chance, so each is charged their mean share.

    Only waits beyond those of the luckiest peers count, since the others make no one slower.
    """
    running_s = [max(0, timing.busy_s - timing.waited_s) for timing in timings]
    busy_s, ran_s = defaultdict[Hashable, float](float), defaultdict[Hashable, float](float)
    for timing, seconds in zip(timings, running_s, strict=True):
        busy_s[timing.peers] += timing.busy_s
        ran_s[timing.peers] += seconds
    slowdowns = {peers: busy_s[peers] / ran_s[peers] for peers in ran_s if ran_s[peers]}
    least = min(slowdowns.values(), default=1)
    return [
        seconds * slowdowns.get(timing.peers, least) / least
        for timing, seconds in zip(timings, running_s, strict=True)
    ]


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
