"""What each worker did and when, in a size that grows with neither the tasks nor the workers.

Past a limit, neighbours merge: first those that start in the same `grain_s` on one worker, then
neighbouring workers into one row. Totals of attempts, events and busy time stay exact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from unskew.reporting.fields import BarFields, EventFields, TimelineFields

MOST_ITEMS = 4000
MOST_ROWS = 256
# The job's time is cut into no more grains than the first. Below the second, rows merge instead.
_MOST_GRAINS, _FEWEST_GRAINS = 2048, 8


class Bar(NamedTuple):
    """An attempt's time on a worker. A pause ends one bar, and another goes on after it."""

    worker: int
    phase: int
    start_s: float
    end_s: float
    busy_s: float
    began: str
    ended: str
    from_worker: int | None = None
    merged: int = 1

    def joined(self, other: Bar) -> Bar:
        return Bar(
            self.worker,
            self.phase,
            min(self.start_s, other.start_s),
            max(self.end_s, other.end_s),
            self.busy_s + other.busy_s,
            self.began if self.began == other.began else "mixed",
            self.ended if self.ended == other.ended else "mixed",
            None,
            self.merged + other.merged,
        )


class Event(NamedTuple):
    kind: str
    at_s: float
    worker: int | None
    cause: str | None = None
    merged: int = 1


class Timeline:
    def __init__(self) -> None:
        self._bars: list[Bar] = []
        self._events: list[Event] = []
        self._busy_s: dict[int, float] = defaultdict(float)
        self._grain_s, self._workers_per_row = 0.0, 1
        self._room = 2 * MOST_ITEMS

    def add_bar(self, bar: Bar) -> None:
        self._busy_s[bar.worker] += bar.busy_s
        self._bars.append(bar)
        self._take_room(bar.end_s)

    def add_event(self, event: Event) -> None:
        self._events.append(event)
        self._take_room(event.at_s)

    def to_dict(self, workers: Iterable[int], seconds: float) -> TimelineFields:
        """`workers` get a row even if they ran nothing."""
        busy_s = dict.fromkeys(workers, 0.0) | self._busy_s
        self._shrink(busy_s, seconds)
        rows: dict[int, list[float]] = defaultdict(list)
        for worker in sorted(busy_s):
            rows[self._row_of(worker)].append(busy_s[worker])
        bars = sorted(self._bars, key=lambda bar: bar.start_s)
        events = sorted(self._events, key=lambda event: event.at_s)
        return {
            "grain_s": self._grain_s,
            "workers_per_row": self._workers_per_row,
            "rows": [
                {"worker": first, "workers": len(times_s), "busy_s": round(sum(times_s), 6)}
                for first, times_s in rows.items()
            ],
            "bars": [cast("BarFields", _rounded(bar)) for bar in bars],
            "events": [cast("EventFields", _rounded(event)) for event in events],
        }

    def _take_room(self, now_s: float) -> None:
        self._room -= 1
        if self._room <= 0:
            self._shrink(self._busy_s, now_s)
            # As many again, so that shrinking costs a constant for each item.
            self._room = max(MOST_ITEMS, len(self._bars) + len(self._events))

    def _row_of(self, worker: int) -> int:
        return worker - worker % self._workers_per_row

    def _shrink(self, workers: dict[int, float], now_s: float) -> None:
        while len(set(map(self._row_of, workers))) > MOST_ROWS:
            self._workers_per_row *= 2
        if self._grain_s or self._workers_per_row > 1:
            self._merge()
        while len(self._bars) + len(self._events) > MOST_ITEMS:
            if self._grain_s * _FEWEST_GRAINS < now_s:
                self._grain_s = max(2 * self._grain_s, now_s / _MOST_GRAINS)
            elif self._workers_per_row <= max(workers, default=0):
                self._workers_per_row *= 2
            else:
                return  # little more than a bar for each phase is left
            self._merge()

    def _merge(self) -> None:
        grain_s = self._grain_s or 1e-6
        bars: dict[tuple[float, ...], Bar] = {}
        for bar in self._bars:
            row = self._row_of(bar.worker)
            # A long bar stays apart from the short ones before it, so that a straggler shows.
            end = bar.end_s // grain_s if bar.end_s - bar.start_s > 2 * grain_s else -1
            cell = row, bar.phase, bar.start_s // grain_s, end
            if (first := bars.get(cell)) is not None:
                bars[cell] = first.joined(bar)
            else:
                bars[cell] = bar if row == bar.worker else bar._replace(worker=row)
        events: dict[tuple[str, int | None, float], Event] = {}
        for event in self._events:
            worker = None if event.worker is None else self._row_of(event.worker)
            event_cell = event.kind, worker, event.at_s // grain_s
            kept = events.get(event_cell) or event._replace(worker=worker, merged=0)
            events[event_cell] = kept._replace(merged=kept.merged + event.merged)
        self._bars, self._events = list(bars.values()), list(events.values())


def _rounded(item: Bar | Event) -> dict[str, object]:
    fields = item._asdict().items()
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in fields}
