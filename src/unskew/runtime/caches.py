"""The records of `cache`, which lie in scratch for as long as their owner's `Engine` is open."""

import os
import shutil
import threading
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import Cancelled, storage_errors
from unskew.shuffle.spools import Spool

if TYPE_CHECKING:
    import pyarrow as pa


class Stored(NamedTuple):
    spools: list[Spool]
    schema: "pa.Schema | None"  # if they hold a table


class Cache:
    def __init__(self, folder: str) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._stored: dict[str, Stored] = {}
        self._is_dropped = False

    def get(self, token: str) -> Stored | None:
        return self._stored.get(token)

    def keep(self, token: str, stored: Stored, folder: str) -> Stored:
        """Takes the folder of the spools, unless another job has stored the same meanwhile."""
        own = f"{self._folder}/{token}"
        with self._lock:
            if self._is_dropped:
                raise Cancelled("the job's engine was closed")
            if token not in self._stored:
                with storage_errors(own):
                    os.makedirs(self._folder, exist_ok=True)
                    os.rename(folder, own)
                moved = [
                    spool._replace(path=f"{own}/{os.path.basename(spool.path)}")
                    for spool in stored.spools
                ]
                self._stored[token] = stored._replace(spools=moved)
            return self._stored[token]

    def drop(self) -> None:
        with self._lock:
            self._is_dropped = True
            self._stored.clear()
        shutil.rmtree(self._folder, ignore_errors=True)
