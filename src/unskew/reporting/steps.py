"""Gathers what happened in one step, which is one shuffle."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unskew.reporting.fields import HotKeyFields, LoadFields, SlowKeyFields, StepFields

_HOT_KEYS = 10
_NOTICEABLE_S = 0.1


class StepLog:
    def __init__(
        self, operation: str, partitioner: str, workers: Iterable[int], descending: bool
    ) -> None:
        self.operation, self.partitioner = operation, partitioner
        self.sample_s = 0.0
        self.reducers = 0
        self.speeds: dict[int, float] = {}
        self.divided_keys: set[bytes] = set()
        self.drops_keys = False
        self._slowest_key = 0.0, 0, "", ""
        self.descending = descending
        self.last_key: bytes | None = None
        self._loads: dict[int, LoadFields] = {}
        self.add_workers(workers)
        self.first_fetch_s: float | None = None  # on the clock, if reducers fetched ahead
        self._remote_bytes = 0
        self._fetch_s: dict[int, float] = defaultdict(float)

    @property
    def _workers(self) -> list[LoadFields]:
        return [self._loads[worker] for worker in sorted(self._loads)]

    def _load_of(self, worker: int) -> LoadFields:
        no_load: LoadFields = {"id": worker, "records": 0, "bytes": 0, "reduce_s": 0.0}
        return self._loads.setdefault(worker, no_load)

    def add_workers(self, workers: Iterable[int]) -> None:
        """They count towards the mean load, even if they reduce nothing."""
        for worker in workers:
            self._load_of(worker)

    def add_map(
        self,
        records: int,
        runs: int,
        heavy_keys: Iterable[tuple[bytes, str, int]],
        started_s: float,
        ended_s: float,
    ) -> None:
        """`heavy_keys` has each run's heaviest: the key's encoding, its label and its records."""
        self._records, self._runs = records, runs
        self.map_s = ended_s - started_s
        self._mapped_s = self._reduced_s = ended_s
        counts: Counter[bytes] = Counter()
        labels: dict[bytes, str] = {}
        for key, label, count in heavy_keys:
            if key in counts:
                counts[key] += count
            else:
                counts[key], labels[key] = count, label
        self._hot_keys: list[HotKeyFields] = [
            {"key": labels[key], "records": count, "share": count / records}
            for key, count in counts.most_common(_HOT_KEYS)
        ]

    def add_reduce(
        self, worker: int, records: int, size: int, busy_s: float, ended_s: float
    ) -> None:
        load = self._load_of(worker)
        load["records"] += records
        load["bytes"] += size
        load["reduce_s"] += busy_s
        self._reduced_s = ended_s

    def add_fetch(self, worker: int, remote_bytes: int, waited_s: float) -> None:
        self._remote_bytes += remote_bytes
        self._fetch_s[worker] += waited_s

    def add_whole_key(self, seconds: float, records: int, label: str, calls: str | None) -> None:
        self._slowest_key = max(self._slowest_key, (seconds, records, label, calls or ""))

    def _held_up_by(self) -> SlowKeyFields | None:
        """The indivisible key, if any, that alone took clearly longer than the average worker."""
        seconds, records, label, calls = self._slowest_key
        mean_s = sum(load["reduce_s"] for load in self._workers) / len(self._workers)
        if seconds < max(_NOTICEABLE_S, 1.1 * mean_s):
            return None
        held: SlowKeyFields = {"key": label, "records": records, "seconds": seconds}
        if calls:
            held["calls"] = calls
        return held

    def to_dict(self) -> StepFields:
        for worker, speed in self.speeds.items():
            self._load_of(worker)["speed"] = speed
        return {
            "operation": self.operation,
            "partitioner": self.partitioner,
            "records": self._records,
            "runs": self._runs,
            "reducers": self.reducers,
            "sample_s": self.sample_s,
            "map_s": self.map_s,
            "reduce_s": self._reduced_s - self._mapped_s,
            "overlap_s": self._mapped_s - (self.first_fetch_s or self._mapped_s),
            "shuffle_s": max(self._fetch_s.values(), default=0.0),
            "local_bytes": sum(load["bytes"] for load in self._workers) - self._remote_bytes,
            "remote_bytes": self._remote_bytes,
            "hot_keys": self._hot_keys,
            "divided_keys": len(self.divided_keys),
            "held_up_by": self._held_up_by(),
            "workers": self._workers,
        }
