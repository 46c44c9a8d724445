"""What `resume=True` keeps beside a job's output until the job has finished.

    .unskew-resume-<output's name>/
        journal.jsonl     a header with the version and the job's identity, and then:
                          {"decision": name, "value": ...}   what the plan must repeat
                          {"reads": {name: digest}}          variables and arguments that were read
                          {"phase": n, "unit": n, ...}        the output of one split or span
                          {"voids": n}                       drops the units from phase n on
        <random>/         the files of one run of the job

Lines are only ever added, each once its files are on the disk, so a power cut leaves a journal that
was true at some time. Each has a "check", over itself and the check before it. A line that is
damaged or cut short is dropped, with all that follow it.
"""

import contextlib
import json
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from xxhash import xxh3_64_hexdigest

from unskew.caller.environment import JobEnvironment
from unskew.driver.lazy_imports import tables
from unskew.errors import ConfigError, OutputError, storage_errors
from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.fault_tolerance import Tally
from unskew.shuffle.spools import Spool
from unskew.storage.durability import sync
from unskew.storage.other_users import shut_others_out
from unskew.storage.owned_folders import try_lock
from unskew.storage.parts import Part
from unskew.worker.sinks import Spooled, WrittenText

if TYPE_CHECKING:
    from unskew.caller import environment_digests as caller_digests
    from unskew.caller import identity as identities
    from unskew.caller.identity import Identity
else:
    # Every job imports this module, but only one with `resume` needs these two.
    caller_digests = LazyModule("unskew.caller.environment_digests")
    identities = LazyModule("unskew.caller.identity")

VERSION = 2
_LONGEST_NAME = 200

Value = TypeVar("Value")


KeptOutput = Spooled | WrittenText | list[Part]


@frozen(kw_only=True)
class Unit:
    written: list[KeptOutput]  # for each task that it came to
    counters: Mapping[str, float]
    tallies: Mapping[str, Tally]
    reject_files: Sequence[str]


def journal_folder(output: str) -> str:
    parent, name = os.path.split(output)
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        name = xxh3_64_hexdigest(encoded)
    return os.path.join(parent, f".unskew-resume-{name}")


def discard_journal(output: str) -> None:
    """That of an earlier job, whose output another has now written."""
    folder = journal_folder(output)
    with contextlib.suppress(OSError), open(f"{folder}/journal.jsonl", "rb") as file:
        if try_lock(file.fileno()) is not False:
            shutil.rmtree(folder)


@contextlib.contextmanager
def opened_journal(
    output: str, identity: "Identity", environment: JobEnvironment, notify: Callable[[str], object]
) -> Iterator["Journal"]:
    """It is removed if the job succeeds, or fails with nothing to keep."""
    folder = journal_folder(output)
    with contextlib.ExitStack() as cleanup:
        with storage_errors(folder):
            os.makedirs(folder, 0o700, exist_ok=True)
            file = cleanup.enter_context(open(f"{folder}/journal.jsonl", "a+b", buffering=0))
        if try_lock(file.fileno()) is False:
            raise OutputError(f"another job is writing {output!r} now")
        journal, is_finished = Journal(folder, file, identity, environment, notify), False
        try:
            yield journal
            is_finished = True
        finally:
            if is_finished or not (journal.has_units or journal.receipts):
                shutil.rmtree(folder, ignore_errors=True)
            else:
                with contextlib.suppress(OSError):
                    shut_others_out(folder)  # the job's error may name a file in it


class Journal:
    def __init__(
        self,
        folder: str,
        file: BinaryIO,
        identity: "Identity",
        environment: JobEnvironment,
        notify: Callable[[str], object],
    ) -> None:
        self._root, self._file, self._notify = folder, file, notify
        self._caller, self._salt, self._check = (
            caller_digests.CallerDigests(environment),
            os.urandom(16).hex(),
            "",
        )
        self._decisions: dict[str, Any] = {}
        self._reads: dict[str, str] = {}
        # By phase and unit: what the file lists now, and what this run took over from earlier ones.
        self._listed: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._kept: dict[int, dict[int, Unit]] = {}
        self.folder = f"{folder}/{os.urandom(8).hex()}"
        with storage_errors(folder):
            file.seek(0)
            *lines, _ = file.read().split(b"\n")
            valid_lines = self._load(lines, identity)
            file.truncate(sum(len(line) + 1 for line in lines[:valid_lines]))
            if not valid_lines:
                self._append({"version": VERSION, "identity": identity, "salt": self._salt})
            self._remove_unlisted_runs()
            os.mkdir(self.folder)
            sync([folder, os.path.dirname(folder)])
        self.rewind()

    @property
    def has_units(self) -> bool:
        return any(self._listed.values())

    @property
    def has_rejects(self) -> bool:
        kept = (unit for units in self._kept.values() for unit in units.values())
        return bool(self.bad_files) or any(unit.reject_files for unit in kept)

    @property
    def bad_files(self) -> dict[str, str]:
        return dict(self._decisions.get("bad files", {}))

    def leave_out(self, bad_files: Mapping[str, str]) -> None:
        """The splits are other ones without these, so no unit stays."""
        self._append({"decision": "bad files", "value": bad_files, "voids": 0})
        self._kept.clear()

    @property
    def receipts(self) -> list[str]:
        """Of the parts that earlier runs were about to append."""
        return list(self._decisions.get("receipts", []))

    def add_receipts(self, receipts: Iterable[str]) -> None:
        self._append({"decision": "receipts", "value": [*self.receipts, *receipts]})

    def rewind(self) -> None:
        """The stages are about to run anew."""
        self._decided: Counter[str] = Counter()
        self._phases, self._is_closed = 0, False

    def forget(self) -> None:
        self._append({"voids": 0})
        self._kept.clear()

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        """What it gave at this point of the plan before, or else what it makes now, as JSON."""
        if (name := self._numbered(name)) not in self._decisions:
            self._append({"decision": name, "value": make()})
        decided: Value = self._decisions[name]
        return decided

    def confirm(self, step: str, digests: list[int]) -> None:
        """Drops all that came after this step's maps, unless they gave the same records then."""
        if self._decisions.get(name := self._numbered("records")) == digests:
            return
        self._append({"decision": name, "value": digests, "voids": self._phases})
        dropped = [self._kept.pop(phase) for phase in list(self._kept) if phase >= self._phases]
        if any(dropped):
            self._notify(
                f"the job starts afresh from its {step}, whose records are not those of the run "
                "before; its functions must be deterministic for `resume` to keep that work"
            )

    def add_reads(self, reads: Iterable[str]) -> None:
        """Before the units of the task that read these."""
        if new := self._caller.implied(reads) - self._reads.keys():
            self._append({"reads": self._caller.of(new, self._salt)})

    def next_phase(self) -> tuple[int, dict[int, Unit]]:
        """Its number, and its units that an earlier run finished."""
        self._phases += 1
        return self._phases - 1, self._kept.get(self._phases - 1, {})

    def add(self, phase: int, unit: int, finished: Unit) -> None:
        # Under a `limit` an error is a result too. The next run must meet it, and all after it.
        if any(isinstance(output, Spooled) and output.failure for output in finished.written):
            self.close()
        if self._is_closed:
            return
        written = list(map(self._described, finished.written))
        entry = {"phase": phase, "unit": unit, "written": written, "counters": finished.counters}
        with storage_errors(self._root):
            copies = [shutil.copy(path, self.folder) for path in finished.reject_files]
            entry |= {"tallies": finished.tallies, "rejects": self._listing(copies)}
            sync([*(f"{self._root}/{name}" for name, _ in _files_of(entry)), self.folder])
        self._append(entry)

    def close(self) -> None:
        """Keeps no further unit, since those may rest on one that the next run must make again."""
        self._is_closed = True

    def _numbered(self, name: str) -> str:
        self._decided[name] += 1
        return f"{name} {self._decided[name] - 1}"

    def _load(self, lines: list[bytes], identity: "Identity") -> int:
        """Returns how many of the lines stay."""
        # A power cut in the first moment may leave zeros in the header.
        if not lines or (len(lines) == 1 and b"\0" in lines[0]):
            return 0
        remedy = f"run the job without `resume`, or remove {self._root!r} to start it afresh"
        try:
            if (version := json.loads(lines[0])["version"]) not in (1, VERSION):
                raise OutputError(
                    f"the job's journal has the unknown version {version!r}; {remedy}"
                )
            header, *entries = _checked(lines)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise OutputError(f"the job's journal is damaged; {remedy}") from None
        if version == 1:
            self._notify(
                "the job starts afresh, since its journal is from an older version of unskew, "
                "which did not record enough to tell that the kept parts are still right"
            )
            return 0
        self._salt, self._check = header["salt"], [header, *entries][-1]["check"]
        for entry in entries:
            self._take(entry)
        change = self._caller.first_change(self._reads, self._salt)
        if change := change or identities.first_change(header["identity"], identity):
            raise ConfigError(f"the job cannot be resumed, as {change}; {remedy}")
        self._keep_whole_units()
        return 1 + len(entries)

    def _take(self, entry: dict[str, Any]) -> None:
        self._reads.update(entry.get("reads", {}))
        if "decision" in entry:
            self._decisions[entry["decision"]] = entry["value"]
        if "voids" in entry:
            self._void_from(entry["voids"])
        if "phase" in entry:  # the later phases were planned from the unit that this replaces
            self._void_from(entry["phase"] + 1)
            self._listed[entry["phase"]][entry["unit"]] = entry

    def _void_from(self, first: int) -> None:
        for phase in [phase for phase in self._listed if phase >= first]:
            del self._listed[phase]

    def _keep_whole_units(self) -> None:
        """Publishing takes the files. What was planned from a missing one must go with it."""
        for phase, listed in sorted(self._listed.items()):
            self._listed[phase] = whole = {
                number: entry for number, entry in listed.items() if self._is_whole(entry)
            }
            self._kept[phase] = {number: self._unit(entry) for number, entry in whole.items()}
            if len(whole) < len(listed):
                self._void_from(phase + 1)
                return

    def _unit(self, entry: dict[str, Any]) -> Unit:
        return Unit(
            written=list(map(self._restored, entry["written"])),
            counters=entry["counters"],
            tallies={step: Tally(*tally) for step, tally in entry.get("tallies", {}).items()},
            reject_files=[f"{self._root}/{name}" for name, _ in entry.get("rejects", ())],
        )

    def _is_whole(self, entry: dict[str, Any]) -> bool:
        try:
            files = _files_of(entry)
            return all(os.path.getsize(f"{self._root}/{name}") == size for name, size in files)
        except OSError:
            return False

    def _remove_unlisted_runs(self) -> None:
        entries = (entry for units in self._listed.values() for entry in units.values())
        names = (name for entry in entries for name, _ in _files_of(entry))
        for run in set(os.listdir(self._root)) - {name.split("/")[0] for name in names}:
            if run != "journal.jsonl":
                shutil.rmtree(f"{self._root}/{run}", ignore_errors=True)

    def _append(self, entry: dict[str, Any]) -> None:
        self._check = _check_of(entry, self._check)
        line = memoryview(json.dumps({**entry, "check": self._check}).encode() + b"\n")
        with storage_errors(self._root):
            while line:
                line = line[self._file.write(line) :]
            sync([self._file.name])
        self._take(entry)

    def _described(self, written: KeptOutput) -> dict[str, Any]:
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
            paths, described = [written.path], {"lines": written.lines}
        with storage_errors(self._root):
            return described | {"files": self._listing(paths)}

    def _listing(self, paths: Iterable[str]) -> list[tuple[str, int]]:
        return [(os.path.relpath(path, self._root), os.path.getsize(path)) for path in paths]

    def _restored(self, described: dict[str, Any]) -> KeptOutput:
        paths = [f"{self._root}/{name}" for name, _ in described["files"]]
        if "lines" in described:
            return WrittenText(path=paths[0], lines=described["lines"])
        if "parts" in described:
            pairs = zip(paths, described["parts"], strict=True)
            return [Part(folder, path, rows) for path, (folder, rows) in pairs]
        schemas = tuple(
            (tables.read_schema(bytes.fromhex(text)), has_rows)
            for text, has_rows in described["schemas"]
        )
        return Spooled(spool=Spool(paths[0], *described["spool"]), schemas=schemas)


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
        yield {**entry, "check": check}


def _files_of(unit: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Each with its size."""
    yield from (file for described in unit["written"] for file in described["files"])
    yield from unit.get("rejects", ())
