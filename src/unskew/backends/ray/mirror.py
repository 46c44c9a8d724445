"""A node's copies of ranges of other nodes' scratch files, and their transfer.

A copy is a sparse file with the same offsets as the original, so a run's footer needs no
translation. If one of the node's own files is lost and made again, its copy takes the lost file's
path, which is where the node's workers look for it.
"""

import math
import os
import shutil
import threading
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import field
from itertools import starmap
from operator import truediv
from pickle import PickleBuffer
from statistics import median_high
from typing import NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest as checksum

from unskew.backends.ray.span_parts import PART_SIZE, Slices, SpanParts, parts_of
from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.scratch_paths import Extent, file_under, folder_under, is_scratch
from unskew.storage.lazy_imports import pyarrow as pa

# A call costs about as much as a megabyte does. With the streams, this bounds a node's buffers.
_BATCH_SIZE = 16 << 20
STREAMS = 4
# A worker may have to wait for the end of a batch, so a stream's first ones are short. Later ones
# take a share of the stream's age, or a link with a long round trip would never be filled.
_SHORTEST_BATCH_S, _LONGEST_BATCH_S, _BATCHES_PER_AGE = 0.1, 0.5, 4
# LZ4 is several times as fast as this, so on a slower link it pays if the data shrinks at all.
_SLOW_BYTES_PER_S = 100e6
_WORTH_COMPRESSING = 0.85
_LEAST_MEASURED = 1 << 20
# A smaller batch is measured if it takes far longer than a call does.
_LEAST_SLOW_SIZE, _LEAST_SLOW_S = 64 << 10, 0.5
# A node whose link is slow gets little to fetch, so only forgetting shows that it has recovered.
_RATE_LIFETIME_S = 120
_NO_END = 1 << 62

Answer = TypeVar("Answer")


class Fetch(NamedTuple):
    """A tuple, because a host builds some for each run of each span."""

    extent: Extent
    # The node that has the same bytes, or None if they are lost; and their path there.
    node: int | None
    path: str


@frozen(kw_only=True)
class SliceRequest:
    """Asks the node that has these runs for the start of a span, as in `parts_of`."""

    slices: Slices
    moved: Mapping[str, str]
    first_size: int
    held: Mapping[str, list[int]]  # the edges of the ranges that the asker has already


ReadRequest = list[Extent] | SliceRequest


@frozen(kw_only=True)
class ReadReply:
    payload: bytes | PickleBuffer  # the extents, one after another
    is_compressed: bool
    sizes: list[int | None]  # of each extent, or None if its file cannot be read
    checksum: int
    prepared_s: float  # the time to read and compress, which does not count against the link
    parts: SpanParts | None = None  # for a `SliceRequest`; the first of them are the extents


@frozen(kw_only=True)
class FetchFailures:
    """What a fetch could not get. All three lists are empty if it succeeded."""

    lost_paths: list[str] = field(default_factory=list)
    silent_nodes: list[int] = field(default_factory=list)
    damaged: list[Fetch] = field(default_factory=list)  # their node had no sound copy

    def add_lost(self, paths: Iterable[str]) -> None:
        self.lost_paths.extend(sorted(set(paths).difference(self.lost_paths)))

    def add(self, other: "FetchFailures") -> None:
        self.add_lost(other.lost_paths)
        self.silent_nodes.extend(other.silent_nodes)
        self.damaged.extend(other.damaged)


class UnreachableError(Exception):
    pass


class FetchProgress:
    def __init__(self) -> None:
        self.fetched, self.is_cancelled = 0, False
        self.remote_share = 0.0  # of a span's bytes, whether they were here already or not


# Reads on a node, compressed or not.
ReadPeer = Callable[[int, ReadRequest, bool], ReadReply]


class Mirror:
    def __init__(self, node: int, root: str, read_peer: ReadPeer) -> None:
        self.node, self._root, self._read_peer = node, root, read_peer
        self._lock = threading.Lock()
        # For each file, the byte ranges that are here, as [start, stop, start, stop, ...].
        self._edges: dict[str, list[int]] = defaultdict(list)
        self._removed: set[str] = set()
        # One batch at a time from each peer, so that two tasks never fetch the same bytes.
        self._peer_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._streams = ThreadPoolExecutor(STREAMS)
        self._peer_bytes_per_s: dict[int, float] = {}
        self._transferred: dict[int, tuple[float, float]] = {}  # bytes and seconds, by peer
        # From the median peer: a mean would make every link look as slow as the slowest peer's.
        self._bytes_per_s = 0.0
        self._measured_s = -math.inf

    @property
    def bytes_per_s(self) -> float | None:
        """The rate at which this node fetches, if that has been measured lately."""
        is_recent = time.monotonic() - self._measured_s < _RATE_LIFETIME_S
        return self._bytes_per_s if is_recent else None

    def batch_size(self, node: int, age_s: float = 0) -> int:
        """What a stream of this age should ask this peer for at a time."""
        if (bytes_per_s := self._peer_bytes_per_s.get(node)) is None:
            return _LEAST_MEASURED
        seconds = min(_LONGEST_BATCH_S, max(_SHORTEST_BATCH_S, age_s / _BATCHES_PER_AGE))
        return int(min(_BATCH_SIZE, max(PART_SIZE, bytes_per_s * seconds)))

    def read(self, request: ReadRequest, may_compress: bool) -> ReadReply:
        """Answers a peer's request for extents of the files here."""
        started_s, parts = time.monotonic(), None
        if isinstance(request, SliceRequest):
            parts = parts_of(request.slices, request.moved, request.first_size, _BATCH_SIZE)
            held, moved = request.held, request.moved
            gaps = [gap for each in parts.first for gap in _gaps(held.get(each.path, []), each)]
            parts = parts._replace(first=gaps)
            request = [Extent(moved.get(path, path), start, stop) for path, start, stop in gaps]
        contents = list(map(self._read_extent, request))
        payload = plain = b"".join(filter(None, contents))
        if may_compress:
            compressed = pa.compress(plain, "lz4")
            payload = compressed if len(compressed) < _WORTH_COMPRESSING * len(plain) else plain
        return ReadReply(
            payload=payload,
            is_compressed=payload is not plain,
            sizes=[None if content is None else len(content) for content in contents],
            checksum=checksum(payload),
            prepared_s=time.monotonic() - started_s,
            parts=parts,
        )

    def _read_extent(self, extent: Extent) -> bytes | None:
        if self.is_restored(extent.path):
            return None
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
                Fetch(gap, node, path)
                for extent, node, path in fetches
                if not self._is_original(extent.path, node, path)
                for gap in _gaps(self._edges.get(extent.path, []), extent)
            ]

    def _is_own(self, path: str) -> bool:
        return file_under(self._root, path) == path

    def _is_original(self, path: str, holder: int | None, path_there: str) -> bool:
        """Whether this node wrote the file, and nothing else is known to stand for it."""
        if not self._is_own(path) or path_there != path:
            return False
        return holder == self.node or (holder is None and path not in self._edges)

    def is_restored(self, path: str) -> bool:
        """Whether this node has lost its own file, and keeps ranges of a copy in its place."""
        return path in self._edges and self._is_own(path)

    def lost_among(self, paths: Iterable[str]) -> FetchFailures:
        """This node's own files that are gone. It forgets any ranges that it had restored."""
        own = (path for path in dict.fromkeys(paths) if is_scratch(path) and self._is_own(path))
        lost = [path for path in own if not os.path.exists(path)]
        with self._lock:
            for path in lost:
                self._edges.pop(path, None)
        return self.loss_of(lost)

    def loss_of(self, own_paths: list[str]) -> FetchFailures:
        damaged = [Fetch(Extent(path), self.node, path) for path in own_paths]
        return FetchFailures(lost_paths=own_paths, damaged=damaged)

    def lacks(self, extent: Extent) -> bool:
        return bool(self.missing([Fetch(extent, None, extent.path)]))

    def fetch(self, fetches: Sequence[Fetch], progress: FetchProgress) -> FetchFailures:
        by_node: dict[int | None, list[Fetch]] = defaultdict(list)
        for fetch in self.missing(fetches):
            by_node[fetch.node].append(fetch)
        failures = FetchFailures(lost_paths=[fetch.extent.path for fetch in by_node.pop(None, ())])

        def fetch_from(node: int) -> None:
            for batch in _batches(by_node[node]):
                # A stream is held for one batch, so a small job's fetch need not wait long.
                failures.add(self.start_fetch(node, batch, progress).result())
                if node in failures.silent_nodes:
                    failures.add_lost(fetch.extent.path for fetch in by_node[node])
                    break

        self.for_each_peer(fetch_from, (node for node in by_node if node is not None))
        return failures

    def for_each_peer(self, ask: Callable[[int], Answer], nodes: Iterable[int]) -> list[Answer]:
        # Each node starts with another peer, or all would ask the same one first.
        nodes = sorted(nodes, key=lambda node: (node <= self.node, node))
        if len(nodes) < 2:
            return list(map(ask, nodes))
        with ThreadPoolExecutor(STREAMS) as threads:
            return list(threads.map(ask, nodes))

    def start_fetch(
        self, node: int, fetches: list[Fetch], progress: FetchProgress
    ) -> Future[FetchFailures]:
        def fetch() -> FetchFailures:
            failures = FetchFailures()
            try:
                for batch in _batches(fetches):
                    self._fetch_batch(node, batch, progress, failures)
            except UnreachableError:
                failures.silent_nodes.append(node)
                failures.add_lost(fetch.extent.path for fetch in fetches)
            return failures

        return self._streams.submit(fetch)

    def _fetch_batch(
        self, node: int, batch: list[Fetch], progress: FetchProgress, failures: FetchFailures
    ) -> None:
        with self._peer_locks[node]:
            if not progress.is_cancelled and (batch := self.missing(batch)):
                extents = [Extent(path, start, stop) for (_, start, stop), _, path in batch]
                self._keep(batch, self._transfer(node, extents), progress, failures)

    def fetch_slices(
        self,
        node: int,
        slices: Slices,
        moved: Mapping[str, str],
        first_size: int,
        progress: FetchProgress,
        failures: FetchFailures,
    ) -> SpanParts:
        """Fetches the first of a span's parts on a peer. Raises `UnreachableError`."""
        paths = {each.file.path for each, _ in slices}

        def fetch() -> SpanParts:
            with self._peer_locks[node]:
                if progress.is_cancelled:
                    return SpanParts([], [], 0)
                with self._lock:
                    held = {path: self._edges[path].copy() for path in self._edges.keys() & paths}
                request = SliceRequest(
                    slices=slices,
                    moved={path: moved[path] for path in moved.keys() & paths},
                    first_size=min(first_size, self.batch_size(node)),
                    held=held,
                )
                reply = self._transfer(node, request)
                assert reply.parts is not None
                batch = [
                    Fetch(each, node, moved.get(each.path, each.path)) for each in reply.parts.first
                ]
                self._keep(batch, reply, progress, failures)
                return reply.parts

        return self._streams.submit(fetch).result()

    def _transfer(self, node: int, request: ReadRequest) -> ReadReply:
        if node == self.node:  # a replay on this node has made the lost file again
            return self.read(request, may_compress=False)
        may_compress = self._peer_bytes_per_s.get(node, _SLOW_BYTES_PER_S) < _SLOW_BYTES_PER_S
        for _ in range(2):
            started_s = time.monotonic()
            reply = self._read_peer(node, request, may_compress)
            if checksum(memoryview(reply.payload)) == reply.checksum:
                self._measure(node, reply, time.monotonic() - started_s)
                return reply
        raise UnreachableError

    def _measure(self, node: int, reply: ReadReply, seconds: float) -> None:
        size = len(memoryview(reply.payload))
        is_slow = size >= _LEAST_SLOW_SIZE and seconds - reply.prepared_s >= _LEAST_SLOW_S
        # A slow link gets small batches, and those must be able to show that it is fast again.
        if is_slow or sum(filter(None, reply.sizes)) >= min(_LEAST_MEASURED, self.batch_size(node)):
            self._peer_bytes_per_s[node] = size / max(1e-6, seconds - reply.prepared_s)
            with self._lock:
                if self.bytes_per_s is None:
                    self._transferred.clear()
                # Older batches count for less.
                old_size, old_s = self._transferred.get(node, (0, 0))
                self._transferred[node] = 0.8 * old_size + size, 0.8 * old_s + seconds
                self._bytes_per_s = median_high(starmap(truediv, self._transferred.values()))
                self._measured_s = time.monotonic()

    def _keep(
        self, batch: list[Fetch], reply: ReadReply, progress: FetchProgress, failures: FetchFailures
    ) -> None:
        payload, start = memoryview(reply.payload), 0
        if reply.is_compressed:
            payload = memoryview(pa.decompress(payload, sum(filter(None, reply.sizes)), "lz4"))
        for fetch, size in zip(batch, reply.sizes, strict=True):
            if size is None:
                failures.damaged.append(fetch)
                failures.lost_paths.append(fetch.extent.path)
            else:
                self._store(fetch.extent, payload[start : (start := start + size)])
        with self._lock:
            progress.fetched += len(payload)

    def _store(self, extent: Extent, part: memoryview) -> None:
        path = file_under(self._root, extent.path)
        with storage_errors(path):
            with self._lock:
                if self._is_removed(path):
                    return
                self._edges.setdefault(extent.path, [])  # before anyone can see the sparse file
                descriptor = _open_to_write(path)
            try:
                written = 0
                while written < len(part):
                    written += os.pwrite(descriptor, part[written:], extent.start + written)
            finally:
                os.close(descriptor)
        with self._lock:
            if not self._is_removed(path):
                _cover(self._edges[extent.path], extent.start, extent.stop or _NO_END)

    def _is_removed(self, path: str) -> bool:
        while len(path) > len(self._root):
            if (path := path.rpartition("/")[0]) in self._removed:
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


def _open_to_write(path: str) -> int:
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)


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
