"""Adds to an output on a store, by replacing `_SUCCESS` only if no other job has.

An attempt reads the list, copies its parts into place under a new id, and puts a new list. If
another job was first, the next attempt starts from that job's list. No two lists are alike, so a
job that has put one knows that no part which it saw unlisted can ever be listed, and removes those.

A job with `overwrite` puts its list without a condition. So no attempt begins while such a job has
the turn, and one that takes the turn later removes this job's claim.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from unskew.errors import ConfigError, InputError, OutputError, StorageError
from unskew.frozen import frozen
from unskew.storage.appending import Addition, AppendedOutput, Parts
from unskew.storage.concurrency import concurrent_map
from unskew.storage.input_files import InputFile
from unskew.storage.lazy_imports import conditional_writes
from unskew.storage.locations import Store
from unskew.storage.manifests import REPORT, SUCCESS, listed_parts, manifest_of
from unskew.storage.object_output import PATIENCE_S, POLL_S, ObjectOutput
from unskew.storage.output import Seen
from unskew.storage.parts import OutputFile
from unskew.storage.rival_jobs import PART_PATH, STAGED_FILE, TURN, Files, is_dead, jobs_of, new_id
from unskew.storage.stores import Client

if TYPE_CHECKING:
    from unskew.storage.conditional_writes import Versioned

_SCHEMES = ("s3://", "gs://", "abfs://", "abfss://")
_MOST_ATTEMPTS, _MOST_PUTS = 100, 20


@frozen(kw_only=True)
class _Snapshot:
    manifest: "Versioned | None"
    files: Files
    parts: Parts


@frozen(kw_only=True)
class _Attempt:
    base: _Snapshot
    added: Sequence[str]
    sizes: dict[str, int]  # of all the parts that it lists


class ObjectAppend(AppendedOutput, ObjectOutput):
    def __init__(self, store: Store, name: str, mode: str) -> None:
        if not name.startswith(_SCHEMES):
            raise ConfigError(
                f"mode={mode!r} needs a store with conditional writes, which {store.root!r} is "
                "not; give each job a folder of its own"
            )
        if not (find_spec("obstore") and find_spec("botocore")):
            raise ConfigError(f"mode={mode!r} on an object store needs unskew[stores]; install it")
        super().__init__(store, name, overwrite=True, inputs=())
        self._mark = f"{name}/{SUCCESS}"
        self._part_id: str | None = None  # of the parts that are known not to be listed
        self._begin(mode)

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        with super().staged() as staging:
            self._require_conditions(f"{staging}/append")
            yield staging

    def inspected(self, look: Callable[[Parts], Seen]) -> Seen:
        return self._consistently(lambda snapshot: look(snapshot.parts))

    def prepare_addition(
        self, staging: str, files: Sequence[OutputFile], report: str, addition: Addition
    ) -> None:
        self._new, self._report, self._addition = files, report, addition
        self._attempt = self._attempted(self._client())

    def publish(self, staging: str) -> None:
        client = self._client()
        for _ in range(_MOST_ATTEMPTS):
            self._require_claim(self._has_claim(client))
            if self._switched(self._attempt):
                return self._tidy(client, self._attempt)
            self._remove(client, self._attempt.added)
            self._attempt = self._attempted(client)
        raise OutputError(f"other jobs keep changing {self.path!r}; run the job again")

    def _require_conditions(self, name: str) -> None:
        """Some servers ignore them, and two jobs would then lose each other's rows."""
        objects = conditional_writes.ConditionalClient(self.store, OutputError)
        objects.replace(name, None, b"1")
        first = objects.read(name)
        for old, content in (first, b"2"), (first, b"3"), (None, b"4"):
            objects.replace(name, old, content)
        if self._client(OutputError).read(name) != b"2":
            self._require_claim(self._has_claim(self._client()))
            raise OutputError(
                f"cannot add to {self.path!r}, as its store does not honour conditional writes; "
                "upgrade the server, or give each job a folder of its own"
            )

    def _consistently(self, look: Callable[[_Snapshot], Seen]) -> Seen:
        """Looks again if a part went missing because another job replaced it."""
        objects = conditional_writes.ConditionalClient(self.store, OutputError)
        while True:
            manifest = objects.read(self._mark)
            try:
                return look(self._snapshot(manifest))
            except (InputError, OutputError):
                if objects.read(self._mark) == manifest:
                    raise

    def _snapshot(self, manifest: "Versioned | None") -> _Snapshot:
        client, parts = self._client(), {}
        files = self._replaceable(client, self._files(client))
        for name in listed_parts(manifest and manifest.content, self._mark) or ():
            if (entry := files.get(name)) is None:
                raise OutputError(f"the output {self.path!r} is incomplete: {name!r} is missing")
            size, modified_ns = entry.size, entry.modified_ns
            parts[name] = InputFile(entry.name, entry.name, size, modified_ns, None, 0, self.store)
        return _Snapshot(manifest=manifest, files=files, parts=dict(sorted(parts.items())))

    def _attempted(self, client: Client) -> _Attempt:
        deadline_s = time.monotonic() + PATIENCE_S
        while True:
            base, (kept, added) = self._consistently(
                lambda seen: (seen, self._merged(seen.parts, self._new, self._addition))
            )
            self._require_claim(f"_unskew-{self._id}/claim" in base.files)
            if (rival := self._rival_in_turn(client, base.files)) is None:
                break
            if time.monotonic() > deadline_s:
                raise OutputError(
                    f"another job is replacing {self.path!r}; run this one after it, or if that "
                    f"job was killed, remove '{self.path}/_unskew-{rival}'"
                )
            time.sleep(POLL_S)
        self._part_id = new_id()
        sizes = self._copied(client, added, base.files, self._part_id)
        listed = {name: base.parts[name].size for name in kept} | sizes
        return _Attempt(base=base, added=list(sizes), sizes=dict(sorted(listed.items())))

    def _rival_in_turn(self, client: Client, files: Files) -> str | None:
        """Removes the staging folders of dead jobs."""
        rivals = jobs_of(STAGED_FILE, files) - {self._id}
        dead = {job for job in rivals if is_dead(job, files, client)}
        for job in dead:
            client.remove(f"{self.path}/_unskew-{job}", is_folder=True)
        return min(jobs_of(TURN, files) - dead, default=None)

    def _switched(self, attempt: _Attempt) -> bool:
        """False if another job's list came first."""
        objects, old = conditional_writes.ConditionalClient(self.store), attempt.base.manifest
        manifest = manifest_of(attempt.sizes, commit=self._part_id)
        # Until the list is known not to have arrived, the parts must stay.
        part_id, self._part_id = self._part_id, None
        for _ in range(_MOST_PUTS):  # S3 refuses a put while another is under way, which may fail
            failure = None
            try:
                if objects.replace(self._mark, old, manifest):
                    return True
            except StorageError as error:
                failure = error
            try:
                now = objects.read(self._mark)
            except StorageError as error:
                raise self._undecided(str(error)) from None
            if now is not None and f"{part_id}".encode() in now.content:  # only the answer was lost
                return True
            if now != old:
                self._part_id = part_id
                return False
            if isinstance(failure, conditional_writes.Unanswered):
                raise self._undecided(str(failure))
            if failure is not None:
                self._part_id = part_id
                raise failure
            time.sleep(POLL_S)
        raise self._undecided(f"it keeps refusing to replace {self._mark!r}")

    def _undecided(self, cause: str) -> StorageError:
        return StorageError(
            f"the store did not say whether the rows were added, so look at {self.path!r} before "
            f"you run the job again: {cause}"
        )

    def _tidy(self, client: Client, attempt: _Attempt) -> None:
        found = (name for name in attempt.base.files if re.fullmatch(PART_PATH, name))
        try:
            self._remove(client, [name for name in found if name not in attempt.sizes])
            client.write(f"{self.path}/{REPORT}", [self._report.encode()])
        except StorageError as error:
            raise StorageError(
                f"the rows were added to {self.path!r}, so do not run the job again, but its "
                f"report is missing, and other tools may still read older parts: {error}"
            ) from None

    def _clean_up(self, client: Client) -> None:
        if self._part_id is not None:
            files = self._files(client)
            self._remove(client, [n for n in files if self._part_id in jobs_of(PART_PATH, [n])])
        client.remove(self._staging, is_folder=True)

    def _remove(self, client: Client, parts: Iterable[str]) -> None:
        """Never a whole folder, into which another job may be copying."""
        list(concurrent_map(client.remove, [f"{self.path}/{part}" for part in parts]))
