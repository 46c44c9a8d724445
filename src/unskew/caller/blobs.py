"""The large parts of a job's pickles, which travel beside it as files that are named by content.

A pickle's buffers are the memory of its arrays. Workers map them copy-on-write, so a node holds
each only once, and what a function writes to one stays in its own process and job.
"""

import io
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

from xxhash import xxh3_128

from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.scratch_paths import Extent, readable
from unskew.shuffle.pickling import Pickled

_LEAST_PICKLE = 256 << 10
# Smaller buffers share a blob, as do all but the largest, since a mapping holds a descriptor.
_LEAST_ALONE, _MOST_ALONE = 1 << 20, 32
_ALIGNMENT = 64
_CHUNK_SIZE = 1 << 20


@frozen(kw_only=True)
class Blob:
    caller: str
    digest: str
    size: int
    chunks: Iterable[bytes]  # which need not be read if the engine has this blob


class BlobRange(NamedTuple):
    digest: str  # of its blob
    start: int
    size: int


class Packed(NamedTuple):
    """A pickle that names its blobs. Two are equal if their contents are."""

    pickle: bytes | str  # or the digest of its blob
    buffers: list[BlobRange]


class BlobPacker:
    """It refers to the objects' own memory, so its blobs must be read before those can change."""

    def __init__(self) -> None:
        self._parts: dict[str, Sequence[bytes | memoryview]] = {}

    def pack(self, pickled: Pickled) -> Packed:
        views = [buffer.raw() for buffer in pickled.buffers]
        largest = sorted(range(len(views)), key=lambda at: -len(views[at]))[:_MOST_ALONE]
        buffers = {
            at: BlobRange(self._add([views[at]]), 0, len(views[at]))
            for at in largest
            if len(views[at]) >= _LEAST_ALONE
        }
        shared, starts, size = list[bytes | memoryview](), {}, 0
        for at, view in enumerate(views):
            if at not in buffers:
                shared += view, (padding := bytes(-len(view) % _ALIGNMENT))
                starts[at], size = size, size + len(view) + len(padding)
        if shared:
            digest = self._add(shared)
            buffers |= {
                at: BlobRange(digest, start, len(views[at])) for at, start in starts.items()
            }
        is_large = sum(map(len, pickled.chunks)) >= _LEAST_PICKLE
        data = self._add(pickled.chunks) if is_large else b"".join(pickled.chunks)
        return Packed(data, [buffers[at] for at in range(len(views))])

    def blobs(self, caller: str) -> Iterator[Blob]:
        for digest, parts in self._parts.items():
            size = sum(map(len, parts))
            yield Blob(caller=caller, digest=digest, size=size, chunks=_chunks(parts))

    def _add(self, parts: Sequence[bytes | memoryview]) -> str:
        total = xxh3_128()
        for part in parts:
            total.update(part)
        self._parts[digest := total.hexdigest()] = parts
        return digest


def _chunks(parts: Sequence[bytes | memoryview]) -> Iterator[bytes]:
    for part in parts:
        for start in range(0, len(part), _CHUNK_SIZE):
            yield bytes(part[start : start + _CHUNK_SIZE])


def opened(packed: Packed, blobs: Mapping[str, Extent]) -> tuple[IO[bytes], list[memoryview]]:
    """The pickle and its buffers. Equal buffers get a mapping each, as either may be written to."""
    mappings: dict[str, memoryview] = {}
    buffers = []
    for digest, start, size in packed.buffers:
        if start == 0:
            mappings[digest] = _mapped(readable(blobs[digest].path))
        buffers.append(mappings[digest][start : start + size])
    if isinstance(packed.pickle, bytes):
        return io.BytesIO(packed.pickle), buffers
    with storage_errors(path := readable(blobs[packed.pickle].path)):
        return open(path, "rb"), buffers


def _mapped(path: str) -> memoryview:
    with storage_errors(path), open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
