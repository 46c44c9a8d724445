"""Lays the timeline out for the page: across in percent, so that it fits any width, and down in
pixels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from unskew.reporting.overlaps import lanes_of
from unskew.reporting.wording import counted, duration, quoted

if TYPE_CHECKING:
    from unskew.reporting.fields import BarFields, JobFields, PhaseFields, WholeKeyFields

_ROW_HEIGHTS = 3, 30
_USUAL_HEIGHT = 480
# Phases are drawn above the workers, in several lanes if they overlap.
_LANE_HEIGHTS = 3, 22
_USUAL_LANES_HEIGHT = 180
_TEXT_HEIGHT = 15
_MOST_TICKS = 6
_BEGAN = {
    "steal": "Stolen",
    "checkpoint": "Left after a checkpoint",
    "preemption": "Left after a preemption",
    "retry": "A retry of a task",
    "backup": "A backup of a late task",
    "replay": "Recreates lost map output",
    "resume": "Resumed after a pause",
}
_ENDED = {
    "committed": "Committed",
    "paused": "Paused for another job",
    "failed": "Failed",
    "lost": "Lost with its worker",
    "killed": "Stopped, since it was no longer needed",
    "blocked": "Could not start, since its input was lost",
}
_WASTED = ("failed", "lost", "killed", "blocked")
# The shape of each kind of event, and its name.
_EVENTS = {
    "steal": ("steal", "steal"),
    "checkpoint": ("checkpoint", "checkpoint"),
    "preemption": ("preemption", "preemption by a cut"),
    "pause": ("pause", "preemption by a pause"),
    "backup": ("backup", "backup"),
    "replay": ("replay", "replay of lost output"),
    "failed": ("failure", "retry after an error"),
    "lost": ("loss", "retry after a lost worker"),
    "node lost": ("loss", "lost node"),
}


class Box(NamedTuple):
    x: float
    width: float
    y: int
    look: str
    details: list[str]
    label: str = ""
    opacity: float = 1


class Mark(NamedTuple):
    x: float
    y: float
    shape: str
    details: list[str]


def percent(part: float, whole: float) -> float:
    return round(min(100, max(0, 100 * part / whole)), 3) if whole > 0 else 0


def look_of(phase_name: str) -> str:
    return {"map": "map", "reduce": "reduce", "reduce and map": "both"}.get(phase_name, "other")


def phase_titles(job: JobFields) -> list[str]:
    """They say which steps a phase reduces, if there are several. No two are the same."""
    titles = []
    for phase in job.get("phases", ()):
        name = phase["name"] + " (started over)" * phase["is_void"]
        steps = ", ".join(map(str, phase["steps"]))
        titles.append(f"{name}, step {steps}" if steps and len(job["steps"]) > 1 else name)
    totals, seen = Counter(titles), Counter[str]()
    for number, title in enumerate(titles):
        seen[title] += 1
        if totals[title] > 1:
            titles[number] += f" ({seen[title]} of {totals[title]})"
    return titles


class Drawing:
    def __init__(self, job: JobFields) -> None:
        self._job, self._timeline = job, job["timeline"]
        self._rows = {row["worker"]: row for row in self._timeline["rows"]}
        lowest, highest = _ROW_HEIGHTS
        self.row_height = max(lowest, min(highest, _USUAL_HEIGHT // len(self._rows)))
        self.is_roomy = self.row_height >= _TEXT_HEIGHT
        self.bar_height = self.row_height - (6 if self.is_roomy else 1)
        self.height = self.row_height * len(self._rows)
        self._tops = {worker: n * self.row_height for n, worker in enumerate(self._rows)}
        self._margin = (self.row_height - self.bar_height) // 2
        self._titles, self._lanes = phase_titles(job), lanes_of(job.get("phases", ()))
        self.lane_count = max(self._lanes, default=0) + 1
        lowest, highest = _LANE_HEIGHTS
        self.lane_height = max(lowest, min(highest, _USUAL_LANES_HEIGHT // self.lane_count))

    def name_of(self, worker: int) -> str:
        together = self._timeline["workers_per_row"]
        return f"worker {worker}" if together == 1 else f"workers {worker}-{worker + together - 1}"

    def labels(self) -> Iterator[tuple[float, str, float]]:
        """Of as many rows as have room: its middle, its name, and the share of it that is busy."""
        rows = list(self._rows.items())
        for worker, row in rows[:: 1 if self.is_roomy else _round_up(24 / self.row_height)]:
            busy = percent(row["busy_s"], row["workers"] * self._job["seconds"])
            yield self._middle(worker), self.name_of(worker).partition(" ")[2], busy

    def ticks(self) -> Iterator[tuple[float, str]]:
        thousandths = self._job["seconds"] * 1000
        gap = _round_up(thousandths / _MOST_TICKS)
        for tick in range(0, int(0.97 * thousandths) + 1, gap):
            yield percent(tick, thousandths), f"{tick / 1000:,g} s"

    def phases(self) -> Iterator[Box]:
        phases = self._job.get("phases", ())
        for phase, title, lane in zip(phases, self._titles, self._lanes, strict=True):
            took_s = phase["end_s"] - phase["start_s"]
            details = [f"{title}: {duration(took_s)}", f"Lower bound: {duration(phase['bound_s'])}"]
            top, label = lane * self.lane_height, title if self.lane_height > _TEXT_HEIGHT else ""
            yield Box(*self._across(phase), top, look_of(phase["name"]), details, label)

    def bars(self) -> Iterator[Box]:
        for bar in self._timeline["bars"]:
            phase = self._job["phases"][bar["phase"]]
            is_wasted = bar["ended"] in _WASTED or phase["is_void"]
            look, details = "wasted" if is_wasted else look_of(phase["name"]), self._details(bar)
            label = ""
            if not is_wasted and (key := _key_in(bar, phase)):
                look, label = "key", f"key {quoted(key)}, {duration(key['seconds'])}"
                details.append(f"Has the {label}, which cannot be divided")
            room_s = (bar["end_s"] - bar["start_s"]) * self._rows[bar["worker"]]["workers"]
            opacity = max(0.3, percent(bar["busy_s"], room_s) / 100) if room_s > 0 else 1
            top = self._tops[bar["worker"]] + self._margin
            yield Box(*self._across(bar), top, look, details, label, round(opacity, 2))

    def thefts(self) -> Iterator[tuple[float, float, float]]:
        """A line from each victim to its thief, where rows are few enough to follow one."""
        for bar in self._timeline["bars"] if self.is_roomy else ():
            victim = bar["from_worker"]
            if bar["began"] == "steal" and victim is not None and victim in self._tops:
                ends = self._middle(victim), self._middle(bar["worker"])
                yield self._across(bar)[0], *ends

    def marks(self) -> Iterator[Mark]:
        for event in self._timeline["events"]:
            shape, name = _EVENTS.get(event["kind"], ("checkpoint", event["kind"]))
            worker, details = event["worker"], [f"{name.capitalize()} at {duration(event['at_s'])}"]
            y = 0.0
            if worker is not None and worker in self._tops:
                y = self._middle(worker)
                details[0] += f", {'from' if shape == 'steal' else 'on'} {self.name_of(worker)}"
            if event["merged"] > 1:
                details.append(f"With {event['merged'] - 1:,} more like it")
            details += [event["cause"]] if event["cause"] else []
            yield Mark(percent(event["at_s"], self._job["seconds"]), y, shape, details)

    def legend(self) -> list[tuple[str, str, int]]:
        counts: Counter[str] = Counter()
        for event in self._timeline["events"]:
            counts[event["kind"]] += event["merged"]
        return [
            (shape, name, counts[kind]) for kind, (shape, name) in _EVENTS.items() if counts[kind]
        ]

    def _middle(self, worker: int) -> float:
        return self._tops[worker] + self.row_height / 2

    def _across(self, interval: BarFields | PhaseFields) -> tuple[float, float]:
        start_s, seconds = interval["start_s"], self._job["seconds"]
        # The briefest attempt must still show.
        return percent(start_s, seconds), max(0.15, percent(interval["end_s"] - start_s, seconds))

    def _details(self, bar: BarFields) -> list[str]:
        title = self._titles[bar["phase"]]
        details = [
            f"{self.name_of(bar['worker']).capitalize()}, {title}",
            f"Busy for {duration(bar['busy_s'])}, "
            f"from {duration(bar['start_s'])} to {duration(bar['end_s'])}",
        ]
        if bar["merged"] > 1:
            details.append(f"{counted(bar['merged'], 'attempt')}, drawn as one")
        if began := _BEGAN.get(bar["began"]):
            source, word = bar["from_worker"], "from" if bar["began"] == "steal" else "on"
            details.append(began if source is None else f"{began} {word} worker {source}")
        return [*details, _ENDED[bar["ended"]]] if bar["ended"] in _ENDED else details


def _key_in(bar: BarFields, phase: PhaseFields) -> WholeKeyFields | None:
    """The key that sets the phase's bound, if this bar is most of its worker's time there."""
    key = phase["whole_key"]
    if key is None or key["worker"] != bar["worker"] or key["seconds"] < phase["bound_s"]:
        return None
    took_s = phase["end_s"] - phase["start_s"]
    return key if bar["busy_s"] >= key["seconds"] > took_s / 2 else None


def _round_up(least: float) -> int:
    """To 1, 2 or 5 times a power of ten."""
    power: int = 10 ** int(math.log10(max(1, least)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
