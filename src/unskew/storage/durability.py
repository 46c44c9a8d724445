"""Gets files onto the disk, so that they outlast a power cut."""

import contextlib
import errno
import fcntl
import os
import sys
from collections.abc import Sequence

from unskew import scratch_paths
from unskew.errors import storage_errors
from unskew.storage.concurrency import concurrent_map
from unskew.storage.other_users import offer

_WRITEBACK_SIZE = 8 << 20
# Syncs that wait together share a commit of the file system's journal.
_MOST_IN_TURN = 16


def sync(paths: Sequence[str]) -> None:
    """Returns once these files and folders, all on one disk, are on it.

    A new or renamed file lasts only if the folder that names it is synced too.
    """
    list(concurrent_map(_sync, paths, len(paths) > _MOST_IN_TURN))
    if sys.platform == "darwin" and paths:
        # There, fsync leaves the data in the drive's cache. Network volumes refuse this call.
        with contextlib.suppress(OSError):
            descriptor = os.open(paths[-1], os.O_RDONLY)
            try:
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            finally:
                os.close(descriptor)


def _sync(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        is_unsupported = error.errno in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
        # A drop box may be written but not opened.
        if not (is_unsupported or (error.errno == errno.EACCES and os.path.isdir(path))):
            raise


def sync_on_node(paths: Sequence[str]) -> None:
    """Readies the files that a cluster's worker wrote for the driver, whose sync misses them."""
    if scratch_paths.node_root is not None and paths:
        with storage_errors(paths[0]):
            staged = [path for path in paths if not scratch_paths.is_scratch(path)]
            for path in staged:
                offer(path)
            sync(staged)


class Writeback:
    """Has the system write a growing part in the background, so that its sync has little to do."""

    def __init__(self, path: str) -> None:
        self._path, self._offset = path, 0

    def advance(self, least: int = _WRITEBACK_SIZE) -> None:
        """Starts on the bytes that are new, if there are this many."""
        if sys.platform != "linux" or scratch_paths.is_scratch(self._path):
            return
        if (size := os.path.getsize(self._path)) - self._offset >= least:
            with open(self._path, "rb", buffering=0) as file:
                # Linux starts to write the range's dirty pages, and keeps those in its cache.
                os.posix_fadvise(file.fileno(), self._offset, 0, os.POSIX_FADV_DONTNEED)
            self._offset = size

    def finish(self) -> None:
        self.advance(least=1)
