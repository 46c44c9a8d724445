"""Reads a saved report, and checks every field that is shown before anything trusts it."""

import json
import os
from typing import Any, NamedTuple

from unskew.errors import InputError
from unskew.reporting.report import VERSION
from unskew.storage.locations import Store, locate
from unskew.storage.manifests import REPORT

# Far more than any report takes. It stops a part that was named by mistake from being read whole.
_LARGEST_SIZE = 256 << 20
_LARGEST_NUMBER = 1e30


class _OrNone(NamedTuple):
    shape: Any


def _fields(kind: type, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


# A name that ends in a question mark may be absent from a stored report.
_STEP = {
    **_fields(str, "operation partitioner"),
    **_fields(int, "records local_bytes remote_bytes divided_keys reducers?"),
    **_fields(float, "sample_s map_s reduce_s shuffle_s"),
    "hot_keys": [{"key": str, "records": int, "share": float}],
    "held_up_by": _OrNone({"key": str, "records": int, "seconds": float}),
    "workers": [{**_fields(int, "id records bytes"), "reduce_s": float}],
}
_PHASE = {
    **_fields(float, "start_s end_s work_s busiest_s bound_s lost_s others_s denied_s"),
    **_fields(bool, "may_cut may_steal is_void"),
    "name": str,
    "steps": [int],
    "workers": int,
    "whole_key": _OrNone({"key": str, "seconds": float, "worker": int}),
}
_BAR = {
    **_fields(int, "worker phase merged"),
    **_fields(float, "start_s end_s busy_s"),
    **_fields(str, "began ended"),
    "from_worker": _OrNone(int),
}
_EVENT = {"kind": str, "at_s": float, "worker": _OrNone(int), "cause": _OrNone(str), "merged": int}
_JOB = {
    **_fields(int, "records retries steals backups checkpoints preemptions"),
    "name": _OrNone(str),
    "seconds": float,
    "counters": dict,
    "steps": [_STEP],
    "phases?": [_PHASE],
    "timeline?": {
        "grain_s": float,
        "workers_per_row": int,
        "rows": [{"worker": int, "workers": int, "busy_s": float}],
        "bars": [_BAR],
        "events": [_EVENT],
    },
}


def load_report(given: str) -> dict[str, Any]:
    """From an output folder or from the report's own file, on a disk or in a store."""
    store, name = locate(given)
    name, saved = _from_disk(name) if store is None else _from_store(store, name)
    try:
        job = json.loads(saved)
        if not isinstance(job, dict) or type(job.get("version")) is not int:
            raise ValueError("it has no version")
        if job["version"] != VERSION:
            raise InputError(
                f"{name!r} is a report of version {job['version']}, and this unskew reads version "
                f"{VERSION}; open it with the unskew that wrote it, or a later one"
            )
        _require(job, _JOB, "")
        _require_sense(job)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name!r} is damaged, or is not a job's report: {error}") from None
    return job


def _from_disk(path: str) -> tuple[str, bytes]:
    path = os.path.expanduser(path)
    path = os.path.join(path, REPORT) if os.path.isdir(path) else path
    try:
        _require_size(path, os.path.getsize(path))
        with open(path, "rb") as file:
            return path, file.read(_LARGEST_SIZE)
    except FileNotFoundError:
        raise _absent(path) from None
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror}") from None


def _from_store(store: Store, name: str) -> tuple[str, bytes]:
    from unskew.storage.stores import Client

    client = Client(store, InputError)
    if (entry := client.entry(name)) is None or entry.is_folder:
        name = f"{name}/{REPORT}"
    else:
        _require_size(name, entry.size)
    if (saved := client.read(name)) is None:
        raise _absent(name)
    return name, saved


def _absent(name: str) -> InputError:
    return InputError(f"there is no {name!r}; name a finished job's output, or its {REPORT}")


def _require_size(name: str, size: int) -> None:
    if size > _LARGEST_SIZE:
        raise InputError(f"{name!r} has {size:,} bytes, which is too many for a job's report")


def _require(value: Any, shape: Any, place: str) -> None:
    if isinstance(shape, _OrNone):
        if value is not None:
            _require(value, shape.shape, place)
    elif isinstance(shape, dict):
        _require(value, dict, place)
        for marked, own in shape.items():
            name = marked.rstrip("?")
            if name in value:
                _require(value[name], own, f"{place}.{name}".lstrip("."))
            elif name == marked:
                raise ValueError(f"{place or 'it'} lacks {name!r}")
    elif isinstance(shape, list):
        _require(value, list, place)
        for number, item in enumerate(value):
            _require(item, shape[0], f"{place}[{number}]")
    elif type(value) not in ((int, float) if shape is float else (shape,)) or (
        shape in (int, float) and not abs(value) < _LARGEST_NUMBER
    ):
        raise ValueError(f"{place} is {value!r:.40}")


def _require_sense(job: dict[str, Any]) -> None:
    if any(type(count) not in (int, float) for count in job["counters"].values()):
        raise ValueError("a counter is not a number")
    if not all(step["workers"] for step in job["steps"]):
        raise ValueError("a step has no workers")
    phases = job.get("phases", ())
    if any(not 1 <= step <= len(job["steps"]) for own in phases for step in own["steps"]):
        raise ValueError("a phase names a step that is not there")
    if timeline := job.get("timeline"):
        rows = {row["worker"] for row in timeline["rows"] if row["workers"] > 0}
        if len(rows) < len(timeline["rows"]) or timeline["workers_per_row"] < 1:
            raise ValueError("a row of the timeline is empty or repeated")
        for bar in timeline["bars"]:
            if bar["worker"] not in rows or not 0 <= bar["phase"] < len(phases):
                raise ValueError("the timeline names a worker or a phase that is not there")
