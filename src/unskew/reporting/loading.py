"""Reads a saved report, and checks every field that is shown before anything trusts it."""

import json
import os

import msgspec

from unskew.errors import InputError
from unskew.reporting.fields import JobFields
from unskew.reporting.report import VERSION
from unskew.storage.lazy_imports import stores
from unskew.storage.locations import Store, locate
from unskew.storage.manifests import REPORT

# Far more than any report takes. It stops a part that was named by mistake from being read whole.
_LARGEST_SIZE = 256 << 20


def load_report(given: str) -> JobFields:
    """From an output folder or from the report's own file, on a disk or in a store."""
    store, name = locate(given)
    name, saved = _from_disk(name) if store is None else _from_store(store, name)
    try:
        # msgspec's parser refuses the lone surrogates that a job's name or a key may hold.
        parsed = json.loads(saved)
        if not isinstance(parsed, dict) or type(parsed.get("version")) is not int:
            raise ValueError("it has no version")
        if parsed["version"] != VERSION:
            raise InputError(
                f"{name!r} is a report of version {parsed['version']}, and this unskew reads "
                f"version {VERSION}; open it with the unskew that wrote it, or a later one"
            )
        job = msgspec.convert(parsed, JobFields)
        _check_references(job)
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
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
    client = stores.Client(store, InputError)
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


def _check_references(job: JobFields) -> None:
    phases = job.get("phases", [])
    if any(step > len(job["steps"]) for phase in phases for step in phase["steps"]):
        raise ValueError("a phase names a step that is not there")
    if timeline := job.get("timeline"):
        rows = {row["worker"] for row in timeline["rows"]}
        if len(rows) < len(timeline["rows"]):
            raise ValueError("a row of the timeline is repeated")
        if any(
            bar["worker"] not in rows or bar["phase"] >= len(phases) for bar in timeline["bars"]
        ):
            raise ValueError("the timeline names a worker or a phase that is not there")
