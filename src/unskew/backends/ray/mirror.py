"""A node's copies of ranges of other nodes' scratch files, and their transfer."""

import os
import shutil
import threading
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import field
from pickle import PickleBuffer
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.scratch_paths import Extent, file_under, folder_under
from unskew.storage.doors import pyarrow as pa

# A call costs about as much as a megabyte does. With the streams, this bounds a node's buffers.
_BATCH_SIZE = 16 << 20
_STREAMS = 4
# LZ4 is several times as fast as this, so on a slower link it pays if the data shrinks at all.
_SLOW_BYTES_PER_S = 100e6
_WORTH_COMPRESSING = 0.85
_LEAST_MEASURED = 1 << 20
_NO_END = 1 << 62


class Fetch(NamedTuple):
    """A tuple, because a host builds some for each run of each span."""

    extent: Extent
    # The node that has the same bytes, or None if they are lost; and their path there.
    node: int | None
    path: str


@frozen(kw_only=True)
class ReadReply:
    payload: bytes | PickleBuffer  # the extents, one after another
    is_compressed: bool
    sizes: list[int | None]  # of each extent, or None if its file cannot be read
    checksum: int
    prepared_s: float  # the time to read and compress, which does not count against the link


@frozen(kw_only=True)
class FetchFailures:
    """What a fetch could not get. All three lists are empty if it succeeded."""

    lost_paths: list[str] = field(default_factory=list)
    silent_nodes: list[int] = field(default_factory=list)
    damaged: list[Fetch] = field(default_factory=list)  # their node had no sound copy


class UnreachableError(Exception):
    pass


class FetchProgress:
    def __init__(self) -> None:
        self.fetched, self.is_cancelled = 0, False
        self.remote_share = 0.0  # of a span's bytes, whether they were here already or not


ReadRequest = list[Extent]
# Reads extents on a node, compressed or not.
ReadPeer = Callable[[int, list[Extent], bool], ReadReply]


class Mirror:
    def __init__(self, node: int, root: str, read_peer: ReadPeer) -> None:
        self._node, self._root, self._read_peer = node, root, read_peer
        self._lock = threading.Lock()
        # For each file, the byte ranges that are here, as [start, stop, start, stop, ...].
        self._edges: dict[str, list[int]] = defaultdict(list)
        self._removed: set[str] = set()
        # One batch at a time from each peer, so that two tasks never fetch the same bytes.
        self._peer_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._streams = ThreadPoolExecutor(_STREAMS)
        self._peer_bytes_per_s: dict[int, float] = {}
        self._bytes = self._seconds = 0.0

    @property
    def bytes_per_s(self) -> float | None:
        return self._bytes / self._seconds if self._seconds else None

    def read(self, extents: Sequence[Extent], may_compress: bool) -> ReadReply:
        """Answers a peer's request for extents of the files here."""
        started_s = time.monotonic()
        parts = list(map(self._read_extent, extents))
        payload = plain = b"".join(part or b"" for part in parts)
        if may_compress:
            compressed = pa.compress(plain, "lz4")
            payload = compressed if len(compressed) < _WORTH_COMPRESSING * len(plain) else plain
        sizes = [None if part is None else len(part) for part in parts]
        return ReadReply(
            payload=payload,
            is_compressed=payload is not plain,
            sizes=sizes,
            checksum=checksum(payload),
            prepared_s=time.monotonic() - started_s,
        )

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

    def fetch(self, fetches: Sequence[Fetch], progress: FetchProgress) -> FetchFailures:
        by_node: dict[int | None, list[Fetch]] = defaultdict(list)
        for fetch in self.missing(fetches):
            by_node[fetch.node].append(fetch)
        failures = FetchFailures(lost_paths=[fetch.extent.path for fetch in by_node.pop(None, ())])

        def stream(node: int, wanted: list[Fetch]) -> None:
            try:
                for batch in _batches(wanted):
                    # A stream is held for one batch, so a small job's fetch need not wait long.
                    self._streams.submit(
                        self._fetch_batch, node, batch, progress, failures
                    ).result()
            except UnreachableError:
                failures.silent_nodes.append(node)
                failures.lost_paths.extend(fetch.extent.path for fetch in wanted)

        with ThreadPoolExecutor(_STREAMS) as peers:
            # Each node starts with another peer, or all would ask the same one first.
            nodes = sorted(by_node, key=lambda node: (node or 0) <= self._node)
            list(peers.map(stream, nodes, map(by_node.get, nodes)))
        return failures

    def _fetch_batch(
        self, node: int, batch: list[Fetch], progress: FetchProgress, failures: FetchFailures
    ) -> None:
        with self._peer_locks[node]:
            if progress.is_cancelled or not (batch := self.missing(batch)):
                return
            extents = [fetch.extent._replace(path=fetch.path) for fetch in batch]
            payload, sizes = self._transfer(node, extents)
            start = 0
            for fetch, size in zip(batch, sizes, strict=True):
                if size is None:
                    failures.damaged.append(fetch)
                    failures.lost_paths.append(fetch.extent.path)
                else:
                    self._store(fetch.extent, payload[start : (start := start + size)])
            progress.fetched += len(payload)

    def _transfer(self, node: int, extents: list[Extent]) -> tuple[memoryview, list[int | None]]:
        if node == self._node:  # a replay on this node has made the lost file again
            reply = self.read(extents, may_compress=False)
            return memoryview(reply.payload), reply.sizes
        may_compress = self._peer_bytes_per_s.get(node, _SLOW_BYTES_PER_S) < _SLOW_BYTES_PER_S
        for _ in range(2):
            started_s = time.monotonic()
            reply = self._read_peer(node, extents, may_compress)
            payload = memoryview(reply.payload)
            if checksum(payload) == reply.checksum:
                break
        else:
            raise UnreachableError
        if len(payload) >= _LEAST_MEASURED:
            seconds = time.monotonic() - started_s
            self._peer_bytes_per_s[node] = len(payload) / max(1e-6, seconds - reply.prepared_s)
            # Older batches count for less.
            self._bytes = 0.8 * self._bytes + len(payload)
            self._seconds = 0.8 * self._seconds + seconds
        if reply.is_compressed:
            payload = memoryview(pa.decompress(payload, sum(filter(None, reply.sizes)), "lz4"))
        return payload, reply.sizes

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
        """Removes the copies and the files written here. A running fetch stores no more there."""
        local_folder = folder_under(self._root, folder)
        with self._lock:
            self._removed.add(local_folder)
            for path in [p for p in self._edges if self._is_removed(file_under(self._root, p))]:
                del self._edges[path]
        shutil.rmtree(local_folder, ignore_errors=True)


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
