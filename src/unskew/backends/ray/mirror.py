"""A node's copies of ranges of other nodes' scratch files, and their transfer."""

import os
import shutil
import threading
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from unskew.errors import storage_errors
from unskew.scratch_paths import Extent, file_under, folder_under

# A call costs about as much as a megabyte does. With the streams, this bounds a node's buffers.
_BATCH_SIZE = 16 << 20
_STREAMS = 4
# LZ4 packs several times as fast as this, so on a slower link it pays if it packs at all.
_SLOW_BYTES_PER_S = 100e6
_WORTH_PACKING = 0.85
_LEAST_MEASURED = 1 << 20
_NO_END = 1 << 62


class Fetch(NamedTuple):
    extent: Extent
    # The node that has the same bytes, or None if they are lost; and their path there.
    node: int | None
    path: str


class Reply(NamedTuple):
    payload: Any  # any buffer of bytes
    is_packed: bool
    sizes: list[int | None]  # None for a file that cannot be read
    checksum: int
    made_s: float  # to read and pack it, which is not the link's time


class Shortfall(NamedTuple):
    lost: list[str]
    # The nodes that did not answer, and the files of which one had no sound copy.
    silent: list[int]
    damaged: list[Fetch]


class UnreachableError(Exception):
    pass


class Progress:
    def __init__(self) -> None:
        self.fetched, self.is_cancelled = 0, False


# Reads extents on a node, packed or not.
ReadPeer = Callable[[int, list[Extent], bool], Reply]


class Mirror:
    def __init__(self, node: int, root: str, read_peer: ReadPeer) -> None:
        self._node, self._root, self._read_peer = node, root, read_peer
        self._lock = threading.Lock()
        # The starts and stops, in turn, of what it has of each file.
        self._edges: dict[str, list[int]] = defaultdict(list)
        self._removed: set[str] = set()
        # One batch at a time from each peer, so that two tasks never fetch the same bytes.
        self._turns: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._streams = ThreadPoolExecutor(_STREAMS)
        self._peer_bytes_per_s: dict[int, float] = {}
        self._bytes = self._seconds = 0.0

    @property
    def bytes_per_s(self) -> float | None:
        return self._bytes / self._seconds if self._seconds else None

    def read(self, extents: Sequence[Extent], may_pack: bool) -> Reply:
        """For a peer."""
        started_s = time.monotonic()
        parts = list(map(self._read_extent, extents))
        payload = plain = b"".join(part or b"" for part in parts)
        if may_pack:
            import pyarrow as pa

            packed = pa.compress(plain, "lz4")
            payload = packed if len(packed) < _WORTH_PACKING * len(plain) else plain
        sizes = [None if part is None else len(part) for part in parts]
        is_packed = payload is not plain
        return Reply(payload, is_packed, sizes, checksum(payload), time.monotonic() - started_s)

    def _read_extent(self, extent: Extent) -> bytes | None:
        try:
            with open(file_under(self._root, extent.path), "rb") as file:
                file.seek(extent.start)
                part = file.read(None if extent.stop is None else extent.size)
        except OSError:
            return None
        return part if extent.stop is None or len(part) == extent.size else None

    def missing(self, fetches: Sequence[Fetch]) -> list[Fetch]:
        with self._lock:
            return [
                fetch._replace(extent=gap)
                for fetch in fetches
                if file_under(self._root, fetch.extent.path) != fetch.extent.path
                for gap in _gaps(self._edges.get(fetch.extent.path, []), fetch.extent)
            ]

    def fetch(self, fetches: Sequence[Fetch], progress: Progress) -> Shortfall:
        by_node: dict[int | None, list[Fetch]] = defaultdict(list)
        for fetch in self.missing(fetches):
            by_node[fetch.node].append(fetch)
        shortfall = Shortfall([fetch.extent.path for fetch in by_node.pop(None, ())], [], [])

        def stream(node: int, own: list[Fetch]) -> None:
            try:
                for batch in _batches(own):
                    # A stream is held for one batch, so a small job's fetch need not wait long.
                    self._streams.submit(self._take, node, batch, progress, shortfall).result()
            except UnreachableError:
                shortfall.silent.append(node)
                shortfall.lost.extend(fetch.extent.path for fetch in own)

        with ThreadPoolExecutor(_STREAMS) as peers:
            # Each node starts with another peer, or all would ask the same one first.
            nodes = sorted(by_node, key=lambda node: (node or 0) <= self._node)
            list(peers.map(stream, nodes, map(by_node.get, nodes)))
        return shortfall

    def _take(self, node: int, batch: list[Fetch], progress: Progress, lacks: Shortfall) -> None:
        with self._turns[node]:
            if progress.is_cancelled or not (batch := self.missing(batch)):
                return
            extents = [fetch.extent._replace(path=fetch.path) for fetch in batch]
            payload, sizes = self._transfer(node, extents)
            start = 0
            for fetch, size in zip(batch, sizes, strict=True):
                if size is None:
                    lacks.damaged.append(fetch)
                    lacks.lost.append(fetch.extent.path)
                else:
                    self._store(fetch.extent, payload[start : (start := start + size)])
            progress.fetched += len(payload)

    def _transfer(self, node: int, extents: list[Extent]) -> tuple[memoryview, list[int | None]]:
        if node == self._node:  # a replay here has taken a lost file's place
            reply = self.read(extents, may_pack=False)
            return memoryview(reply.payload), reply.sizes
        may_pack = self._peer_bytes_per_s.get(node, _SLOW_BYTES_PER_S) < _SLOW_BYTES_PER_S
        for _ in range(2):
            started_s = time.monotonic()
            payload, is_packed, sizes, sent, made_s = self._read_peer(node, extents, may_pack)
            if checksum(payload) == sent:
                break
        else:
            raise UnreachableError
        if len(payload) >= _LEAST_MEASURED:
            seconds = time.monotonic() - started_s
            self._peer_bytes_per_s[node] = len(payload) / max(1e-6, seconds - made_s)
            # Older batches count for less.
            self._bytes = 0.8 * self._bytes + len(payload)
            self._seconds = 0.8 * self._seconds + seconds
        if is_packed:
            import pyarrow as pa

            payload = pa.decompress(payload, sum(filter(None, sizes)), "lz4")
        return memoryview(payload), sizes

    def _store(self, extent: Extent, part: memoryview) -> None:
        path = file_under(self._root, extent.path)
        with self._lock:
            if self._is_removed(path):
                return
            with storage_errors(path):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        with storage_errors(path), open(descriptor, "wb") as file:
            file.seek(extent.start)
            file.write(part)
        with self._lock:
            if not self._is_removed(path):
                _cover(self._edges[extent.path], extent.start, extent.stop or _NO_END)

    def _is_removed(self, path: str) -> bool:
        while len(path) > len(self._root):
            if (path := os.path.dirname(path)) in self._removed:
                return True
        return False

    def remove(self, folder: str) -> None:
        """With this node's own files there. A fetch that is under way stores nothing more in it."""
        own = folder_under(self._root, folder)
        with self._lock:
            self._removed.add(own)
            for path in [p for p in self._edges if self._is_removed(file_under(self._root, p))]:
                del self._edges[path]
        shutil.rmtree(own, ignore_errors=True)


def _gaps(edges: list[int], extent: Extent) -> Iterator[Extent]:
    if extent.stop is None:
        yield from () if edges == [0, _NO_END] else [extent]
        return
    first, last = bisect_right(edges, extent.start), bisect_left(edges, extent.stop)
    bounds = [extent.start, *edges[first:last], extent.stop][first % 2 :]
    for start, stop in zip(bounds[::2], bounds[1::2], strict=False):
        yield Extent(extent.path, start, stop)


def _cover(edges: list[int], start: int, stop: int) -> None:
    first, last = bisect_left(edges, start), bisect_right(edges, stop)
    edges[first:last] = [start] * (first % 2 == 0) + [stop] * (last % 2 == 0)


def _batches(fetches: Sequence[Fetch]) -> Iterator[list[Fetch]]:
    batch: list[Fetch] = []
    size = 0
    for fetch in fetches:
        path, first, last = fetch.extent
        for start in range(first, last or 1, _BATCH_SIZE):
            extent = Extent(path, start, last and min(last, start + _BATCH_SIZE))
            if batch and size + (extent.size or _BATCH_SIZE) > _BATCH_SIZE:
                yield batch
                batch, size = [], 0
            batch.append(fetch._replace(extent=extent))
            size += extent.size or _BATCH_SIZE
    if batch:
        yield batch
