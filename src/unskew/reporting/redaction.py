"""Takes out of a report what came from the job's records, before it is stored with the output."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unskew.reporting.fields import JobFields, KeyFields

_RAISED = r"a function raised \w+"


def redact(job: JobFields, named_steps: Container[int]) -> None:
    """The keys of steps other than these, counted from 1, give way to their ranks."""
    ranks = [
        {hot["key"]: rank for rank, hot in reversed(list(enumerate(step["hot_keys"], 1)))}
        for step in job["steps"]
    ]
    for number, step in enumerate(job["steps"], 1):
        if number not in named_steps:
            for rank, hot in enumerate(step["hot_keys"], 1):
                _hide(hot, rank)
            if held := step["held_up_by"]:
                _hide(held, ranks[number - 1].get(held["key"]))
    for phase in job["phases"]:
        key, steps = phase["whole_key"], phase["steps"]
        if key and not (steps and all(number in named_steps for number in steps)):
            _hide(key, ranks[steps[0] - 1].get(key["key"]) if len(steps) == 1 else None)
    for event in job["timeline"]["events"]:
        # An error's message quotes records and keys, also those that the job then left out.
        if event["kind"] == "failed" and event["cause"]:
            raised = re.match(_RAISED, event["cause"])
            event["cause"] = raised[0] if raised else "a task failed"


def _hide(entry: KeyFields, rank: int | None) -> None:
    entry["key"], entry["rank"] = f"#{rank or '?'}", rank
