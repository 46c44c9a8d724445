"""The records of `cache`, which lie in scratch for as long as their owner's `Engine` is open."""

import threading
from typing import TYPE_CHECKING, NamedTuple

from unskew.driver.files import ScratchFiles
from unskew.shuffle.spools import Spool

if TYPE_CHECKING:
    import pyarrow as pa


class StoredRecords(NamedTuple):
    spools: list[Spool]
    schema: "pa.Schema | None"  # if they hold a table


class Cache:
    def __init__(self, folder: str, files: ScratchFiles) -> None:
        self.folder, self.files, self._lock = folder, files, threading.Lock()
        self.stored: dict[str, StoredRecords] = {}
        self._is_dropped = False

    def keep(self, token: str, stored: StoredRecords) -> bool:
        """Unless another job has stored the same meanwhile."""
        with self._lock:
            return not self._is_dropped and self.stored.setdefault(token, stored) is stored

    def drop(self) -> None:
        with self._lock:
            self._is_dropped = True
            self.stored.clear()
        self.files.remove(self.folder)


class CacheUse:
    """One job's view of a cache. What it adds counts only if it succeeds: it may yet start over."""

    def __init__(self, cache: Cache, job: int, is_private: bool) -> None:
        self._cache, self._job, self._is_private = cache, job, is_private
        self._before = {} if is_private else dict(cache.stored)
        self._folders: dict[str, str] = {}
        self.rewind()

    def rewind(self) -> None:
        self.stored = dict(self._before)

    def folder_for(self, token: str) -> str:
        return self._folders.setdefault(token, f"{self._cache.folder}/{self._job}-{token}")

    def commit(self) -> set[str]:
        """Returns the tokens that the cache now has."""
        if self._is_private:
            return set()
        for token in self.stored.keys() - self._before.keys():
            if self._cache.keep(token, self.stored[token]):
                del self._folders[token]
        return set(self.stored)

    def clean_up(self) -> None:
        for folder in self._folders.values():
            self._cache.files.remove(folder)
