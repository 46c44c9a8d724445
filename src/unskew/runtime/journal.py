"""What `resume=True` keeps beside a job's output until the job has finished.

    .unskew-resume-<output's name>/
        journal.jsonl     a header with the version and the job's identity, and then:
                          {"decision": name, "value": ...}   what the plan must repeat
                          {"pour": n, "unit": n, ...}        the output of one split or span
        <random>/         the files of one run of the job

A line is written only after its files are on the disk. Each has a "check", over itself and the
check before it. A line that is damaged or cut short is dropped, with all that follow it.
"""

import contextlib
import fcntl
import itertools
import json
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xxhash import xxh3_64_hexdigest

from unskew.errors import ConfigError, OutputError, storage_errors
from unskew.operators.sinks import Spooled
from unskew.shuffle.spools import Spool

if TYPE_CHECKING:
    from unskew.runtime.identity import Identity

VERSION = 1
_LONGEST_NAME = 200

Value = TypeVar("Value")


class Unit(NamedTuple):
    written: list[Any]  # by the sink, for each task that it came to
    counters: Mapping[str, float]


def journal_folder(output: str) -> str:
    parent, name = os.path.split(output)
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        name = xxh3_64_hexdigest(encoded)
    return os.path.join(parent, f".unskew-resume-{name}")


def discard_journal(output: str) -> None:
    """That of an earlier job, whose output another has now written."""
    folder = journal_folder(output)
    with contextlib.suppress(OSError), open(f"{folder}/journal.jsonl", "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)


@contextlib.contextmanager
def opened_journal(output: str, identity: "Identity") -> Iterator["Journal"]:
    """It is removed if the job succeeds, or fails with nothing to keep."""
    folder = journal_folder(output)
    with contextlib.ExitStack() as cleanup:
        with storage_errors(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
            file = cleanup.enter_context(open(f"{folder}/journal.jsonl", "a+b", buffering=0))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OutputError(f"another job is writing {output!r} now") from None
        journal, is_finished = Journal(folder, file, identity), False
        try:
            yield journal
            is_finished = True
        finally:
            if is_finished or not journal.has_units:
                shutil.rmtree(folder, ignore_errors=True)


class Journal:
    def __init__(self, folder: str, file: Any, identity: "Identity") -> None:
        self._root, self._file = folder, file
        self._identity = identity
        self._is_closed = False
        self.folder = f"{folder}/{os.urandom(8).hex()}"
        with storage_errors(folder):
            file.seek(0)
            *lines, _ = file.read().split(b"\n")
        self._restart(self._sound_entries(lines) if lines else [])
        with storage_errors(folder):
            os.mkdir(self.folder)

    def forget(self) -> None:
        self._restart([])

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        """What it gave at this point of the plan before, or else what it makes now, as JSON."""
        name = f"{name} {next(self._decision_numbers[name])}"
        if name not in self._decisions:
            self._append({"decision": name, "value": (value := make())})
            return value
        decided: Value = self._decisions[name]
        return decided

    def next_pour(self) -> tuple[int, dict[int, Unit]]:
        """Its number, and its units that an earlier run finished."""
        number = next(self._pours)
        return number, self._units.get(number, {})

    def add(self, pour: int, unit: int, finished: Unit) -> None:
        # Under a `limit` an error is a result too. The next run must meet it, and all after it.
        self._is_closed |= any(isinstance(own, Spooled) and own.failure for own in finished.written)
        if self._is_closed:
            return
        written = list(map(self._described, finished.written))
        self._append(
            {"pour": pour, "unit": unit, "written": written, "counters": finished.counters}
        )
        self.has_units = True

    def _sound_entries(self, lines: list[bytes]) -> list[dict[str, Any]]:
        from unskew.runtime.identity import first_change

        remedy = f"run the job without `resume`, or remove {self._root!r} to start it afresh"
        try:
            version = json.loads(lines[0])["version"]
            if version != VERSION:
                raise OutputError(
                    f"the job's journal has the unknown version {version!r}; {remedy}"
                )
            header, *entries = _checked(lines)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise OutputError(f"the job's journal is damaged; {remedy}") from None
        if change := first_change(header["identity"], self._identity):
            raise ConfigError(f"the job cannot be resumed, as {change}; {remedy}")
        # Publishing takes the files. What was planned from a missing one must go with it.
        spoiled = [entry["pour"] for entry in entries if not self._is_whole(entry)]
        last = min(spoiled, default=math.inf)
        return [e for e in entries if e.get("pour", 0) <= last and self._is_whole(e)]

    def _is_whole(self, entry: dict[str, Any]) -> bool:
        try:
            files = (file for own in entry.get("written", ()) for file in own["files"])
            return all(os.path.getsize(f"{self._root}/{name}") == size for name, size in files)
        except OSError:
            return False

    def _restart(self, entries: list[dict[str, Any]]) -> None:
        self._decisions = {e["decision"]: e["value"] for e in entries if "decision" in e}
        self._decision_numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._pours = itertools.count()
        self._units: dict[int, dict[int, Unit]] = defaultdict(dict)
        for entry in (entry for entry in entries if "pour" in entry):
            written = list(map(self._restored, entry["written"]))
            self._units[entry["pour"]][entry["unit"]] = Unit(written, entry["counters"])
        self.has_units, self._is_closed = bool(self._units), False
        with storage_errors(self._root):
            self._file.truncate(0)
        self._check = ""
        self._append({"version": VERSION, "identity": self._identity}, *entries)

    def _append(self, *entries: Mapping[str, Any]) -> None:
        texts = []
        for entry in entries:
            self._check = _check_of(entry, self._check)
            texts.append(json.dumps({**entry, "check": self._check}) + "\n")
        lines = memoryview("".join(texts).encode())
        with storage_errors(self._root):
            while lines:
                lines = lines[self._file.write(lines) :]

    def _described(self, written: Any) -> dict[str, Any]:
        described: dict[str, Any]
        if isinstance(written, Spooled):
            paths = [written.spool.path]
            schemas = [
                (schema.serialize().to_pybytes().hex(), has_rows)
                for schema, has_rows in written.schemas
            ]
            described = {"spool": written.spool[1:], "schemas": schemas}
        elif isinstance(written, list):
            paths = [part.path for part in written]
            described = {"parts": [(part.folder, part.rows) for part in written]}
        else:
            paths, described = [written[0]], {"lines": written[1]}
        with storage_errors(self._root):
            files = [(os.path.relpath(path, self._root), _synced_size(path)) for path in paths]
        return described | {"files": files}

    def _restored(self, described: dict[str, Any]) -> Any:
        paths = [f"{self._root}/{name}" for name, _ in described["files"]]
        if "lines" in described:
            return paths[0], described["lines"]
        if "parts" in described:
            from unskew.formats.tables.outputs import Part

            pairs = zip(paths, described["parts"], strict=True)
            return [Part(folder, path, rows) for path, (folder, rows) in pairs]
        schemas = tuple((_schema(text), has_rows) for text, has_rows in described["schemas"])
        return Spooled(Spool(paths[0], *described["spool"]), schemas)


def _check_of(entry: Mapping[str, Any], before: str) -> str:
    return xxh3_64_hexdigest((before + json.dumps(entry)).encode())


def _checked(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    check = ""
    for line in lines:
        try:
            entry = json.loads(line)
            if entry.pop("check") != (check := _check_of(entry, check)):
                return
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return
        yield entry


def _synced_size(path: str) -> int:
    """After a power cut, a file that was not synced may have its size but not its bytes."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        return os.fstat(file.fileno()).st_size


def _schema(text: str) -> Any:
    import pyarrow as pa

    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text)))
