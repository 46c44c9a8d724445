"""Decides which of the files that tasks have written go together into one part.

Steals divide a split's output among tasks at chance points. Putting those files together again
gives one part for each split, however the job ran. The driver does that copying alone, after the
last task, so it settles for smaller parts where it would otherwise copy too much.
"""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property

from unskew.driver.staging import StagedOutput
from unskew.driver.task_runner import TaskRunner
from unskew.errors import StorageError, storage_errors
from unskew.storage.lazy_imports import stores

# The sizes up to which files are joined, in the order in which they are tried.
_LARGEST_PARTS = 512 << 20, 64 << 20, 8 << 20
# On a disk, a file under this size is always added to the one before it.
_SMALLEST_PART = 4 << 20
# A share of a divided key that gives this much starts a part, and so is not copied.
_LARGE_SHARE = 16 << 20
# The driver may copy so many bytes or, on a disk, this share of the output, up to the last size.
_MOST_COPIED, _COPIED_SHARE, _MOST_COPIED_ON_DISK = 128 << 20, 1 / 8, 1 << 30


class StagedParts:
    """The files of one output, on a disk or in a store."""

    def __init__(self, staged: StagedOutput, tasks: TaskRunner) -> None:
        self.folder, self.upload = staged.destination(tasks)
        self._sizes: dict[str, int] = {}

    def size(self, path: str) -> int:
        if self.upload is None:
            if path not in self._sizes:
                with storage_errors(path):
                    self._sizes[path] = os.path.getsize(path)
            return self._sizes[path]
        if path not in self._stored_sizes:
            raise StorageError(f"{path!r} was removed while the job ran")
        return self._stored_sizes[path]

    def read(self, path: str, start: int, stop: int) -> bytes:
        if self.upload is None:
            with storage_errors(path), open(path, "rb") as file:
                file.seek(start)
                return file.read(stop - start)
        return stores.Client(self.upload.store).read_range(path, start, stop)

    def add(self, chunks: Iterable[bytes]) -> str:
        path = os.path.join(self.folder, f"added-{os.urandom(8).hex()}")
        with storage_errors(path), open(path, "wb") as file:
            file.writelines(chunks)
        return path if self.upload is None else self.upload.move(path)

    def regrouped(
        self, by_split: Sequence[list[str]], of_keys: Container[str]
    ) -> list[list[list[str]]]:
        """For the files of each split, the parts that they make, each as its files.

        Those `of_keys` each begin a share of a divided key.
        """
        if all(len(paths) == 1 for paths in by_split):
            return [[paths] for paths in by_split]
        allowed: float = _MOST_COPIED
        if self.upload is None:
            total = sum(self.size(path) for paths in by_split for path in paths)
            allowed = max(allowed, min(_COPIED_SHARE * total, _MOST_COPIED_ON_DISK))
        starts = {path for paths in by_split for path in self._large_shares(paths, of_keys)}
        for largest in _LARGEST_PARTS:
            grouped = [self._parts(paths, largest, starts) for paths in by_split]
            if sum(self._copied(part) for parts in grouped for part in parts) <= allowed:
                break
        return grouped

    def _large_shares(self, paths: list[str], of_keys: Container[str]) -> Iterator[str]:
        """The first file of each. Its size includes what was stolen from it."""
        size = 0
        for path in reversed(paths):
            size += self.size(path)
            if path in of_keys:
                if size >= _LARGE_SHARE:
                    yield path
                size = 0

    def _parts(self, paths: list[str], largest: int, starts: Container[str]) -> list[list[str]]:
        parts: list[list[str]] = []
        room = 0
        for path in paths:
            size = self.size(path)
            is_too_much = size > room and (self.upload or size >= _SMALLEST_PART)
            if not parts or is_too_much or path in starts:
                parts.append([])
                room = largest
            parts[-1].append(path)
            room -= size
        return parts

    def _copied(self, part: list[str]) -> int:
        """A file on a disk can be added to, but an object must be written anew."""
        return sum(map(self.size, part if self.upload and part[1:] else part[1:]))

    @cached_property
    def _stored_sizes(self) -> dict[str, int]:
        assert self.upload is not None
        entries = stores.Client(self.upload.store).entries(self.upload.staging)
        return {entry.name: entry.size for entry in entries}
