"""Brings a span's bytes from the runs of other nodes into this node's mirror.

One call to each peer gives the indexes, the first blocks, and a list of the later parts. A worker
can then start, while those parts come in the order in which its merge will need them.

They are fetched up to the span's latest cut, in batches that grow while the worker does not have to
wait.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from heapq import nsmallest

from unskew.backends.ray.mirror import (
    STREAMS,
    Fetch,
    FetchFailures,
    FetchProgress,
    Mirror,
    UnreachableError,
)
from unskew.backends.ray.span_parts import PART_SIZE, Part, Slices, coalesced, parts_of
from unskew.scratch_paths import Extent, root_of
from unskew.shuffle.cuts import Cut

# What comes from all peers together before the worker starts.
_FIRST_SIZE = 4 << 20
# Beyond this, a larger batch is no cheaper for each byte.
_LARGEST_AHEAD = 8 << 20


class SpanFetcher:
    """Of one span. Any thread may call it, and it calls back from any."""

    def __init__(
        self,
        mirror: Mirror,
        node_at: Callable[[str], int | None],
        moved: Mapping[str, str],
        progress: FetchProgress,
    ) -> None:
        """`node_at` gives the live node that has a scratch folder. `moved` is as in `parts_of`."""
        self._mirror, self._node_at, self._moved, self._progress = mirror, node_at, moved, progress
        self._lock, self._began_s = threading.RLock(), time.monotonic()
        self._later: dict[int, deque[Part]] = {}  # by peer, if it has any
        self._node_of: dict[str, int | None] = {}  # by run
        self._busy: set[int] = set()  # the peers whose parts are on their way
        # The size of each peer's last batch, unless the worker has had to wait since that began.
        self._ahead: dict[int, int] = {}
        self._high: Cut | None = None
        self._wanted: tuple[Extent, Callable[[], None]] | None = None
        self._on_failure: Callable[[FetchFailures | BaseException], None] | None = None

    def fetch_first(self, slices: Slices) -> FetchFailures:
        by_node: dict[int | None, Slices] = defaultdict(list)
        for each in slices:
            path = each[0].file.path
            node = self._node_of[path] = self._node_at(root_of(self._moved.get(path, path)))
            by_node[node].append(each)
        own, failures = self._mirror.node, FetchFailures()
        peers = [node for node in by_node if node is not None and node != own]
        first_size = max(PART_SIZE, _FIRST_SIZE // max(1, len(peers)))

        def ask(node: int) -> int:
            try:
                parts = self._mirror.fetch_slices(
                    node, by_node[node], self._moved, first_size, self._progress, failures
                )
            except UnreachableError:
                return self._do_without(node, by_node[node], failures)
            if parts.later:
                self._later[node] = deque(parts.later)
            return parts.size

        remote = sum(self._mirror.for_each_peer(ask, peers))
        remote += self._do_without(None, by_node[None], failures)
        paths = (each.file.path for each, _ in by_node[own])
        failures.add(self._mirror.lost_among(path for path in paths if path not in self._moved))
        local = self._copy_replayed(by_node[own], failures)
        self._progress.remote_share = remote / max(1, remote + local)
        return failures

    def _do_without(self, node: int | None, slices: Slices, failures: FetchFailures) -> int:
        """The peer is lost or silent, but an earlier fetch may have brought all that is needed."""
        parts = parts_of(slices, moved={})
        if missing := self._mirror.missing([Fetch(each, None, each.path) for each in parts.first]):
            failures.add_lost(fetch.extent.path for fetch in missing)
            failures.silent_nodes.extend(() if node is None else [node])
        return parts.size

    def _copy_replayed(self, slices: Slices, failures: FetchFailures) -> int:
        """A worker looks for a run that was made again here under its first name."""
        parts = parts_of(slices, self._moved)
        if replayed := [extent for extent in parts.first if extent.path in self._moved]:
            failures.add(self._mirror.fetch(self._fetches(replayed), self._progress))
        return parts.size

    def fetch_rest(self) -> FetchFailures:
        """In no particular order, for a span whose task has yet to start."""
        parts = (part for parts in self._later.values() for part in parts)
        extents = coalesced(extent for part in parts for extent in part.extents)
        return self._mirror.fetch(self._fetches(extents), self._progress)

    def stream_rest(self, on_failure: Callable[[FetchFailures | BaseException], None]) -> None:
        """Returns at once. It stops when the progress is cancelled, or at its first failure."""
        self._on_failure = on_failure
        self._go_on()

    def stop_at(self, high: Cut | None) -> None:
        """Parts that lie beyond the cut are fetched only if the worker waits for them."""
        self._high = high

    def want(self, extent: Extent, on_arrival: Callable[[], None]) -> None:
        """Calls back once the bytes are here, or if they are not among those that may come."""
        with self._lock:
            self._wanted = extent, on_arrival
            self._ahead.clear()
            self._go_on()

    def _go_on(self) -> None:
        with self._lock:
            if self._on_failure is None or self._progress.is_cancelled:
                return
            awaited = self._awaited_peer()
            due = [
                (node != awaited, parts[0].needed_at, node)
                for node, parts in self._later.items()
                if node not in self._busy and (node == awaited or self._is_due(parts[0]))
            ]
            nodes = [node for *_, node in nsmallest(STREAMS - len(self._busy), due)]
            self._busy.update(nodes)
            batches = {node: self._next_batch(node) for node in nodes}
        for node, batch in batches.items():
            fetching = self._mirror.start_fetch(node, batch, self._progress)
            fetching.add_done_callback(partial(self._fetched, node))

    def _awaited_peer(self) -> int | None:
        """The one that has what the worker waits for. If there is none, the wait is over."""
        if self._wanted is None:
            return None
        extent, on_arrival = self._wanted
        node = self._node_of.get(extent.path)
        if (node in self._later or node in self._busy) and self._mirror.lacks(extent):
            return node
        self._wanted = None
        on_arrival()
        return None

    def _is_due(self, part: Part) -> bool:
        return self._high is None or part.needed_at < self._high

    def _next_batch(self, node: int) -> list[Fetch]:
        size = self._mirror.batch_size(node, time.monotonic() - self._began_s)
        # Small batches cost much more for each byte, and are only for a worker that keeps up.
        size = max(size, min(_LARGEST_AHEAD, 2 * self._ahead.get(node, 0)))
        parts, extents, taken = self._later[node], list[Extent](), 0
        while parts and (not extents or (taken < size and self._is_due(parts[0]))):
            part = parts.popleft()
            extents += part.extents
            taken += part.size
        if self._wanted is None:
            self._ahead[node] = taken
        if not parts:
            del self._later[node]
        return self._fetches(coalesced(extents))

    def _fetches(self, extents: list[Extent]) -> list[Fetch]:
        return [
            Fetch(extent, self._node_of[extent.path], self._moved.get(extent.path, extent.path))
            for extent in extents
        ]

    def _fetched(self, node: int, fetching: Future[FetchFailures]) -> None:
        with self._lock:
            self._busy.remove(node)
            outcome = fetching.exception() or fetching.result()
            if self._on_failure and (isinstance(outcome, BaseException) or outcome.lost_paths):
                if isinstance(outcome, FetchFailures) and outcome.silent_nodes:
                    # So that its runs are all made again at once.
                    parts = self._later.get(node, ())
                    outcome.add_lost(extent.path for part in parts for extent in part.extents)
                on_failure, self._on_failure = self._on_failure, None
                on_failure(outcome)
        self._go_on()
