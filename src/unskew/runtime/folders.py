"""Private folders that are removed by their owner or, if it was killed, by the next start.

The owner holds a lock on the folder, which the system lets go of however the process ends.
"""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Callable


class OwnedFolder:
    def __init__(self, parent: str, prefix: str) -> None:
        with contextlib.suppress(FileExistsError):  # a file there gets a clearer error below
            os.makedirs(parent)
        lock = None
        while lock is None:  # a sweep may take the folder between its making and its locking
            self.path = os.path.join(parent, prefix + os.urandom(8).hex())
            os.mkdir(self.path, 0o700)
            lock = _lock(self.path)
        self._lock = lock

    def remove(self) -> None:
        try:
            shutil.rmtree(self.path, ignore_errors=True)
        finally:
            os.close(self._lock)


def sweep(parent: str, prefix: str, rescue: Callable[[str], None]) -> None:
    """Removes this user's abandoned folders, each after `rescue` has seen it."""
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(prefix) and re.fullmatch("[0-9a-f]{16}", name[len(prefix) :]):
                with contextlib.suppress(OSError):
                    _remove_if_abandoned(os.path.join(parent, name), rescue)


def _remove_if_abandoned(path: str, rescue: Callable[[str], None]) -> None:
    if os.lstat(path).st_uid == os.getuid() and (lock := _lock(path)) is not None:
        try:
            rescue(path)
            shutil.rmtree(path)
        finally:
            os.close(lock)


def _lock(path: str) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.isdir(path):
            return descriptor
    os.close(descriptor)
    return None
