"""A finished job's report, for programs and for people."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from unskew.reporting.terminal import printable

VERSION = 1
_SHOWN_KEYS = 5
_SHOWN_WORKERS = 24
_BAR_WIDTH = 20


class Report:
    def __init__(
        self,
        name: str | None,
        seconds: float,
        records: int,
        incidents: Mapping[str, int],
        counters: Mapping[str, float],
        steps: list[dict[str, Any]],
        history: Mapping[str, Any],
    ) -> None:
        self._fields: dict[str, Any] = {
            "version": VERSION,
            "name": name,
            "seconds": seconds,
            "records": records,
            **incidents,
            "counters": dict(sorted(counters.items())),
            "steps": steps,
            **history,
        }

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._fields)

    def to_json(self) -> str:
        import json

        return json.dumps(self._fields, indent=2) + "\n"

    def __str__(self) -> str:
        return "\n".join(printable(line) for line in self._lines())

    __repr__ = __str__

    def _lines(self) -> Iterator[str]:
        job = self._fields
        kinds = ("retries", "steals", "backups", "preemptions")
        incidents = "".join(f", {job[kind]:,} {kind}" for kind in kinds if job[kind])
        name = job["name"] or "job"
        yield f"{name}: {job['records']:,} records in {job['seconds']:.2f} s{incidents}"
        for number, step in enumerate(job["steps"], 1):
            yield from _step_lines(number, step)
        for name, count in job["counters"].items():
            yield f"counter {name}: {count:,}"


def _step_lines(number: int, step: Mapping[str, Any]) -> Iterator[str]:
    phases = ("sample", "map", "reduce") if step["sample_s"] else ("map", "reduce")
    times = ", ".join(f"{phase} {step[phase + '_s']:.2f} s" for phase in phases)
    yield f"step {number}, {step['operation']} under {step['partitioner']}: {times}"
    if remote := step["remote_bytes"]:
        yield (
            f"  fetched {remote:,} of {remote + step['local_bytes']:,} bytes from other nodes, "
            f"waiting up to {step['shuffle_s']:.2f} s"
        )
    workers = step["workers"]
    longest_s = max(worker["reduce_s"] for worker in workers) or 1
    for worker in workers[:_SHOWN_WORKERS]:
        bar = "#" * round(_BAR_WIDTH * worker["reduce_s"] / longest_s)
        yield (
            f"  worker {worker['id']:<3}{worker['records']:>14,} records"
            f"{worker['reduce_s']:>8.2f} s  {bar}"
        )
    if len(workers) > _SHOWN_WORKERS:
        yield f"  and {len(workers) - _SHOWN_WORKERS} more workers"
    hottest = (f"{hot['key'][:30]!r} {hot['share']:.1%}" for hot in step["hot_keys"][:_SHOWN_KEYS])
    if step["hot_keys"]:
        yield f"  hottest keys: {', '.join(hottest)}"
    if held := step["held_up_by"]:
        yield (
            f"  the key {held['key'][:30]!r} took {held['seconds']:.2f} s for {held['records']:,} "
            "records and cannot be divided; a `merge` would let `auto` share it among the workers"
        )
