"""Checks that the nodes see a job's local inputs, and lets them write in its staging folders.

A node may run under another user than the driver. A folder is opened to other users only once some
node has proved unable to write in it. That node may be one that joins in the middle of the job.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from unskew.backends.ray.client import HostClient
from unskew.backends.ray.mirror import UnreachableError
from unskew.errors import InputError, OutputError
from unskew.storage.input_files import InputFile
from unskew.storage.other_users import admit_others

# A folder is there or not as a whole, so one file of each stands for it.
_MOST_CHECKED_FOLDERS = 1000
_REMEDY = "use storage that every node has at the same path, or an object store"


class SharedStorage:
    def __init__(self, live_clients: Callable[[], list[HostClient]]) -> None:
        self._live_clients = live_clients
        self._lock = threading.Lock()
        self._folders: set[str] = set()  # that tasks may be writing in

    @contextlib.contextmanager
    def in_use(self, inputs: Sequence[InputFile], folders: Sequence[str]) -> Iterator[None]:
        """It must end before the outputs are published, which shuts other users out again."""
        # Before the nodes are listed, so that either this or `admit` sees a node that is joining.
        with self._lock:
            self._folders.update(folders)
        try:
            try:
                self._require_access(inputs, folders)
            except OutputError:
                self._open_to_others(folders)
                self._require_access(inputs, folders)
            yield
        finally:
            with self._lock:
                self._folders.difference_update(folders)

    def admit(self, newcomers: Sequence[HostClient]) -> None:
        """They must be among the live clients already, and have no tasks yet."""
        with self._lock:
            folders = sorted(self._folders)
        for folder in folders:
            if any(_inaccessible(newcomers, [], [folder])):
                self._open_to_others([folder])

    def _open_to_others(self, folders: Iterable[str]) -> None:
        with self._lock:
            for folder in self._folders.intersection(folders):
                with contextlib.suppress(OSError):
                    admit_others(folder)

    def _require_access(self, inputs: Sequence[InputFile], folders: Sequence[str]) -> None:
        by_folder = {os.path.dirname(file.path): file for file in inputs if file.store is None}
        files = [(file.path, file.size) for file in by_folder.values()][:_MOST_CHECKED_FOLDERS]
        for client, path in _inaccessible(self._live_clients(), files, folders):
            if path in folders:
                beside = os.path.dirname(os.path.dirname(path))  # past the hidden folder
                raise OutputError(f"{client} cannot write in {beside!r}; {_REMEDY}")
            raise InputError(f"{client} cannot see {path!r} as this machine does; {_REMEDY}")


def _inaccessible(
    clients: Sequence[HostClient], files: Sequence[tuple[str, int]], folders: Sequence[str]
) -> Iterator[tuple[HostClient, str]]:
    """Each node that cannot read a file of this size or write in a folder, with the first such."""
    asked = [client for client in clients if client.workers and (files or folders)]
    calls = [client.actor.first_unseen.remote(files, folders) for client in asked]
    for client, call in zip(asked, calls, strict=True):
        with contextlib.suppress(UnreachableError):
            if (path := client.answer_to(call)) is not None:
                yield client, path
