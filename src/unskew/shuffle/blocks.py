"""Scratch files as checksummed blocks.

A file starts with `MAGIC`, whose last byte is the format's version. Each block is its size and
its XXH3, as two little-endian 64-bit numbers, and then its bytes.
"""

import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from xxhash import xxh3_64_intdigest as checksum

from unskew import scratch_paths
from unskew.errors import StorageError, storage_errors
from unskew.scratch_paths import Extent, readable

MAGIC = b"unskew\0\2"
BLOCK_SIZE = 1 << 16
_HEADER = struct.Struct("<QQ")
HEADER_SIZE = _HEADER.size
_WRITE_SIZE = 1 << 18
# One read of 2 GB or more falls short on Linux, and fails on macOS. A single value may be so large.
_LARGEST_READ = 1 << 30

# Set in a worker. It returns once its node has fetched these bytes, if it ever will.
await_bytes: Callable[[Extent], None] | None = None
waited_s = 0.0  # in all its calls, which the timing of keys leaves out


class NotArrived(Exception):
    """`await_bytes` raises this in a thread that must not wait."""


class BlockWriter:
    """Holds the file open only while it writes, so a failed task has nothing to close."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.size = len(MAGIC)
        self._unwritten = [MAGIC]
        self._written_size = 0
        self.digest = 0  # of all its blocks

    def write(self, block: bytes) -> None:
        header = _HEADER.pack(len(block), checksum(block))
        self._unwritten += (header, block)
        self.digest = checksum(header, self.digest)
        self.size += _HEADER.size + len(block)
        if self.size - self._written_size >= _WRITE_SIZE:
            self.flush()

    def flush(self) -> None:
        # Large blocks go past this buffer, with no copy.
        with storage_errors(self.path), open(self.path, "ab", _WRITE_SIZE) as file:
            file.writelines(self._unwritten)
        self._unwritten, self._written_size = [], self.size


def read_blocks(path: str, offsets: Sequence[int]) -> Iterator[bytes]:
    """The blocks between the offsets.

    The file is open only during each read, so a merge may span more runs than a process may open.
    """
    global waited_s
    path_here = readable(path)
    for start, stop in pairwise(offsets):
        try:
            block = _read_block(path_here, start, stop)
        except StorageError:
            if await_bytes is None or (path_here == path and scratch_paths.node_root is None):
                raise
            # In a mirror, a block that is still on its way looks like a damaged one. If the node
            # has lost a file of its own instead, it ends the attempt, and the file is made again.
            began_s = time.monotonic()
            await_bytes(Extent(path, start, stop))
            waited_s += time.monotonic() - began_s
            block = _read_block(path_here, start, stop)
        yield block


def _read_block(path: str, start: int, stop: int) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            header = os.pread(descriptor, _HEADER.size, start)
            block = _read_range(descriptor, start + _HEADER.size, stop)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise StorageError(f"cannot read the scratch file {path!r}: {error.strerror}") from None
    if header != _HEADER.pack(len(block), checksum(block)):
        raise StorageError(
            f"the scratch file {path!r} is damaged: the block at byte {start} fails its "
            "checksum; check that disk and run the job again"
        )
    return block


def _read_range(descriptor: int, start: int, stop: int) -> bytes:
    if stop - start <= _LARGEST_READ:
        return os.pread(descriptor, stop - start, start)
    pieces = pairwise([*range(start, stop, _LARGEST_READ), stop])
    return b"".join(os.pread(descriptor, end - begin, begin) for begin, end in pieces)
