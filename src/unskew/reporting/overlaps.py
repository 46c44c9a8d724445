"""Totals over a job's phases. Those of independent stages overlap, so their times do not add up."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unskew.reporting.fields import BarFields, JobFields, PhaseFields


def lower_bound_s(phases: Iterable[PhaseFields]) -> float:
    """Of any schedule in which a phase still waits for those that had ended when it began."""
    bound_s = 0.0
    for group in _overlapping_groups(phase for phase in phases if not phase["is_void"]):
        workers = max(1, *(phase["workers"] for phase in group))
        even_share_s = sum(phase["work_s"] for phase in group) / workers
        bound_s += max(even_share_s, critical_path_s(group, lambda phase: phase["bound_s"]))
    return bound_s


def critical_path_s(
    phases: Iterable[PhaseFields], seconds_of: Callable[[PhaseFields], float]
) -> float:
    """The largest sum of `seconds_of` over phases that ran one after another."""
    ends_s: list[float] = []
    longest_s = [0.0]  # by how many of the phases have ended
    for phase in sorted(phases, key=lambda phase: (phase["end_s"], phase["start_s"])):
        before_s = longest_s[bisect_right(ends_s, phase["start_s"])]
        longest_s.append(max(longest_s[-1], before_s + seconds_of(phase)))
        ends_s.append(phase["end_s"])
    return longest_s[-1]


def covered_s(phases: Iterable[PhaseFields]) -> float:
    """For how long at least one of them ran."""
    return sum(
        max(phase["end_s"] for phase in group) - group[0]["start_s"]
        for group in _overlapping_groups(phases)
    )


def lanes_of(phases: Sequence[PhaseFields]) -> list[int]:
    """A row from 0 for each phase, in as few rows as keep overlapping phases apart."""
    lanes = [0] * len(phases)
    # Two heaps: the lanes in use by when they are free again, and the free ones.
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for number, phase in sorted(enumerate(phases), key=lambda pair: pair[1]["start_s"]):
        while busy and busy[0][0] <= phase["start_s"]:
            heappush(free, heappop(busy)[1])
        lanes[number] = heappop(free) if free else len(busy)
        heappush(busy, (phase["end_s"], lanes[number]))
    return lanes


def concurrent_work_s(job: JobFields) -> list[float]:
    """For each phase, the workers' time that the job's other phases had while it ran."""
    phases = job.get("phases", [])
    if "timeline" not in job or not any(lanes_of(phases)):
        return [0.0] * len(phases)
    bars = [bar for bar in job["timeline"]["bars"] if bar["end_s"] > bar["start_s"]]
    times_s = (phase[end] for phase in phases for end in ("start_s", "end_s"))
    busy_s = _busy_until_s(bars, times_s)
    work_s = [busy_s[phase["end_s"]] - busy_s[phase["start_s"]] for phase in phases]
    for bar in bars:
        work_s[bar["phase"]] -= _busy_during_s(bar, phases[bar["phase"]])
    # The subtractions leave a trace of rounding where there was no such work.
    return [max(0.0, round(seconds, 6)) for seconds in work_s]


def _busy_until_s(bars: Iterable[BarFields], times_s: Iterable[float]) -> dict[float, float]:
    """The busy time of all the bars before each of these times, in one sweep."""
    changes = dict.fromkeys(times_s, 0.0)  # in how many workers are busy
    for bar in bars:
        for time_s, change in (bar["start_s"], _density(bar)), (bar["end_s"], -_density(bar)):
            changes[time_s] = changes.get(time_s, 0.0) + change
    totals_s: dict[float, float] = {}
    total_s = workers = last_s = 0.0
    for time_s in sorted(changes):
        total_s = totals_s[time_s] = total_s + workers * (time_s - last_s)
        workers, last_s = workers + changes[time_s], time_s
    return totals_s


def _busy_during_s(bar: BarFields, phase: PhaseFields) -> float:
    shared_s = min(bar["end_s"], phase["end_s"]) - max(bar["start_s"], phase["start_s"])
    return _density(bar) * max(0.0, shared_s)


def _density(bar: BarFields) -> float:
    """A merged bar has gaps, which are taken to be spread evenly."""
    return bar["busy_s"] / (bar["end_s"] - bar["start_s"])


def _overlapping_groups(phases: Iterable[PhaseFields]) -> list[list[PhaseFields]]:
    """In order of time. A group ends when no phase is running."""
    groups: list[list[PhaseFields]] = []
    end_s = -math.inf
    for phase in sorted(phases, key=lambda phase: phase["start_s"]):
        if phase["start_s"] >= end_s:
            groups.append([])
        groups[-1].append(phase)
        end_s = max(end_s, phase["end_s"])
    return groups
