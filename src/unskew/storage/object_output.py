"""All or nothing where there is no rename: `_SUCCESS`, written last, lists the parts.

_unskew-<id>/claim, turn       see `rival_jobs.py`
_unskew-<id>/<attempt>-<n>     what the attempts upload; they write nowhere else
part-00000-unskew-<id>         copies of the committed ones, beside any older output's parts
_report.json, _SUCCESS         the second switches readers to the new parts; then the old ones go

A store has no locks, and does not tell whether a job is alive. So to publish, a job removes
all other claims, and checks its own before it writes `_SUCCESS`. Of two, at most one gets through.
One that stalls after that check may still write its list over the other's, so both look again.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from unskew.errors import Error, InputError, OutputError, StorageError
from unskew.frozen import frozen
from unskew.storage.concurrency import concurrent_map
from unskew.storage.file_entry import FileEntry
from unskew.storage.locations import Store
from unskew.storage.manifests import REPORT, SUCCESS, listed_parts, manifest_of
from unskew.storage.output import Output, already_exists, is_a_file, not_an_output
from unskew.storage.owned_folders import owner_of_process
from unskew.storage.parts import OutputFile
from unskew.storage.rival_jobs import (
    APPEND,
    PART_PATH,
    STAGED_FILE,
    TURN,
    Files,
    is_dead,
    jobs_of,
    new_id,
)
from unskew.storage.stores import Client

# After this, a job that seems to be publishing is taken for dead.
PATIENCE_S = 3.0
POLL_S = 0.1


@frozen()
class _Prepared:
    sizes: Mapping[str, int]  # of the new parts, by their names inside the output
    report: str
    old_parts: Sequence[str]
    has_old_report: bool


class ObjectOutput(Output):
    store: Store

    def __init__(self, store: Store, name: str, overwrite: bool, inputs: Iterable[str]) -> None:
        self.store = store
        self.path, self._overwrite = name, overwrite
        self._id = new_id()
        self._staging = f"{name}/_unskew-{self._id}"
        self._is_published = self._has_copied_parts = False
        self._prepared: _Prepared | None = None
        if name == store.root:
            raise OutputError(f"the output is all of {name!r}; name a folder inside it")
        client = self._client(OutputError)
        if (entry := client.entry(name)) is not None and not entry.is_folder:
            raise is_a_file(name)
        if entry is not None and self._replaceable(client, self._files(client)):
            self._require_inputs_outside(inputs, name)

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        # It also shows, before any work, that the job may write here.
        self._client(OutputError).write(f"{self._staging}/claim", [owner_of_process().encode()])
        try:
            yield self._staging
        finally:
            with contextlib.suppress(Error):  # the next job to publish here removes what is left
                self._clean_up(self._client())

    def prepare(self, staging: str, files: Sequence[OutputFile], report: str) -> None:
        client = self._client()
        present = self._without_rivals(client)
        self._prepared = _Prepared(
            sizes=self._copied(client, files, present, self._id),
            report=report,
            old_parts=[name for name in present if re.fullmatch(PART_PATH, name)],
            has_old_report=REPORT in present,
        )

    def publish(self, staging: str) -> None:
        client, prepared = self._client(), self._prepared
        assert prepared is not None
        # Checked again, since the job's other outputs may have taken long to prepare.
        self._require_claim(self._has_claim(client))
        manifest = manifest_of(prepared.sizes)
        self._switch(client, manifest, prepared.report, has_report=prepared.has_old_report)
        if not self._has_claim(client):
            self._give_way(client, prepared.sizes)
            self._require_claim(False)
        try:
            self._remove(client, prepared.old_parts)
        except StorageError as error:
            raise StorageError(
                f"{self.path!r} is complete, but still holds older parts, which other tools would "
                f"read too: {error}"
            ) from None
        if client.read(f"{self.path}/{SUCCESS}") != manifest and self._has_claim(client):
            self._switch(client, manifest, prepared.report, has_report=True)

    def _copied(
        self, client: Client, files: Sequence[OutputFile], present: Files, part_id: str
    ) -> dict[str, int]:
        """Copies the staged files to their names, with this id in them. Returns their sizes."""
        staged = {entry.name: entry for entry in present.values()}
        if lost := [path for file in files for path in file.sources if path not in staged]:
            raise StorageError(f"{lost[0]!r} was removed while the job ran")

        def copy(file: OutputFile) -> tuple[str, int]:
            name, sources = _with_id(file.name, part_id), [staged[path] for path in file.sources]
            client.join(sources, f"{self.path}/{name}")
            return name, sum(source.size for source in sources)

        self._has_copied_parts = True
        try:
            return dict(concurrent_map(copy, files))
        finally:  # a rival is the likely cause of a failure
            self._require_claim(self._has_claim(client))

    def _has_claim(self, client: Client) -> bool:
        return client.entry(f"{self._staging}/claim") is not None

    def _give_way(self, client: Client, sizes: Mapping[str, int]) -> None:
        """Lists again the parts of a job that has published and removed ours.

        One that has yet to remove them will look at the list itself.
        """
        files, mark = self._files(client), f"{self.path}/{SUCCESS}"
        parts = {name: entry.size for name, entry in files.items() if re.fullmatch(PART_PATH, name)}
        jobs = jobs_of(PART_PATH, parts)
        if len(jobs) == 1 and self._id not in jobs and client.read(mark) == manifest_of(sizes):
            client.write(mark, [manifest_of(parts)])

    def _without_rivals(self, client: Client) -> dict[str, FileEntry]:
        """Removes other jobs' staging folders. A job that still runs then cannot publish."""
        files = self._replaceable(client, self._files_in_turn(client))
        rivals = jobs_of(STAGED_FILE, files) - {self._id}
        # Such a job may be about to create the output, and does not look again after that.
        for job in () if self._overwrite else jobs_of(APPEND, files):
            if not is_dead(job, files, client):
                raise OutputError(
                    f"another job is appending to {self.path!r}; choose another path, or give "
                    'this one mode="append" too'
                )
        for job in rivals:
            client.remove(f"{self.path}/_unskew-{job}", is_folder=True)
        # One of them may have published meanwhile.
        return self._replaceable(client, self._files(client)) if rivals else files

    def _files_in_turn(self, client: Client) -> dict[str, FileEntry]:
        """Two jobs that end together would otherwise remove each other's claims, and both fail."""
        turn, deadline_s = f"{self._staging}/turn", time.monotonic() + PATIENCE_S
        while True:
            client.write(turn, [])
            files = self._files(client)
            self._require_claim(f"_unskew-{self._id}/claim" in files)
            rivals = jobs_of(TURN, files) - {self._id}
            if not rivals or time.monotonic() > deadline_s:
                return files
            if gives_way := min(rivals) < self._id:
                client.remove(turn)
            time.sleep(POLL_S * (3 if gives_way else 1))

    def _require_claim(self, is_there: bool) -> None:
        if not is_there:
            raise OutputError(f"another job wrote {self.path!r} while this one ran")

    def _switch(self, client: Client, manifest: bytes, report: str, has_report: bool) -> None:
        report_name, mark = f"{self.path}/{REPORT}", f"{self.path}/{SUCCESS}"
        old_report = client.read(report_name) if has_report else None
        try:
            client.write(report_name, [report.encode()])
            # Until it is known not to have arrived, the parts must stay.
            self._is_published = True
            client.write(mark, [manifest])
        except StorageError:
            if self._is_published and client.read(mark) == manifest:  # only the answer was lost
                return
            self._is_published = False
            with contextlib.suppress(StorageError):
                if old_report is None:
                    client.remove(report_name)
                else:
                    client.write(report_name, [old_report])
            raise

    def _clean_up(self, client: Client) -> None:
        if self._has_copied_parts and not self._is_published:
            parts = [
                name for name in self._files(client) if jobs_of(PART_PATH, [name]) == {self._id}
            ]
            self._remove(client, parts)
        client.remove(self._staging, is_folder=True)
        if not self._is_published and not self._files(client):
            client.remove(self.path, is_folder=True)

    def _remove(self, client: Client, parts: Sequence[str]) -> None:
        """And the partition folders that are then empty."""
        list(concurrent_map(client.remove, [f"{self.path}/{part}" for part in parts]))
        if emptied := _folders(parts):
            emptied -= _folders(self._files(client))
            tops = [
                f"{self.path}/{name}" for name in emptied if os.path.dirname(name) not in emptied
            ]
            list(concurrent_map(lambda folder: client.remove(folder, is_folder=True), tops))

    def _replaceable(self, client: Client, files: dict[str, FileEntry]) -> dict[str, FileEntry]:
        """Returns the same files. Those of an unfinished job do not make an output."""
        settled = [name for name in files if not re.fullmatch(STAGED_FILE, name)]
        if SUCCESS not in files and jobs_of(PART_PATH, settled):
            settled = [
                name for name in settled if name != REPORT and not jobs_of(PART_PATH, [name])
            ]
        if settled and not self._overwrite:
            raise already_exists(self.path)
        for name in settled:
            is_ours = re.fullmatch(PART_PATH, name) or (name == REPORT and len(settled) > 1)
            if not (is_ours or (name == SUCCESS and self._has_manifest(client))):
                raise not_an_output(self.path, f"it holds {name!r}")
        return files

    def _has_manifest(self, client: Client) -> bool:
        mark = f"{self.path}/{SUCCESS}"
        content = client.read(mark)
        try:
            return listed_parts(content, mark) is not None
        except InputError as error:
            raise OutputError(f"{self.path!r} is left alone: {error}") from None

    def _files(self, client: Client) -> dict[str, FileEntry]:
        entries = client.entries(self.path)
        return {entry.name[len(self.path) + 1 :]: entry for entry in entries if not entry.is_folder}

    def _client(self, failure: type[Error] = StorageError) -> Client:
        return Client(self.store, failure)


def _with_id(part: str, part_id: str) -> str:
    """Turns "k=1/part-00000.csv" into "k=1/part-00000-unskew-<id>.csv"."""
    name, count = re.subn(r"part-\d+(?=[^/]*$)", rf"\g<0>-unskew-{part_id}", part)
    assert count == 1, "tasks are given nowhere to stage side files"
    return name


def _folders(names: Iterable[str]) -> set[str]:
    return {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}
