"""All that a host moves between nodes: its attempts' input, and the copies of their spools.

Transfers run in threads of their own, and call back from those.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pickle import PickleBuffer

from unskew.backends.ray.mirror import (
    Fetch,
    FetchFailures,
    FetchProgress,
    Mirror,
    ReadReply,
    UnreachableError,
)
from unskew.backends.ray.peers import Peers
from unskew.backends.ray.protocol import FetchFailed, PeerUnreachable, SpoolsCopied, StartAttempt
from unskew.backends.ray.span_fetcher import SpanFetcher
from unskew.errors import StorageError
from unskew.node.node import Died
from unskew.node.protocol import Arrived, AttemptMessage, Done, Failed
from unskew.operators.failures import Failure
from unskew.scratch_paths import Extent
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile, RunSlice
from unskew.worker.scratch_files import span_of

# None says that the input is ready. An exception is the host's own fault.
InputNews = Arrived | FetchFailed | Failed | BaseException | None


class AttemptInput:
    """The input of one attempt, on its way to this node."""

    def __init__(self, attempt: int, tell: Callable[[InputNews], None]) -> None:
        self._attempt, self._tell = attempt, tell
        self.progress = FetchProgress()
        self._began_s = time.monotonic()
        self._fetch_s: float | None = None

    @property
    def is_ready(self) -> bool:
        """Whether enough is here for a worker to start."""
        return self._fetch_s is not None and not self.is_closed

    @property
    def is_closed(self) -> bool:
        return self.progress.is_cancelled

    @property
    def fetch_s(self) -> float:
        """How long the attempt has waited for it."""
        return time.monotonic() - self._began_s if self._fetch_s is None else self._fetch_s

    def want(self, extent: Extent) -> None:
        """The worker waits for these bytes, until it is told that they have arrived."""
        self._tell(Arrived(attempt=self._attempt))

    def hear(self, message: AttemptMessage | Died) -> None:
        """Of the attempt's worker."""
        if isinstance(message, Done | Failed | Died):
            self.close()

    def close(self) -> None:
        self.progress.is_cancelled = True

    def note_ready(self) -> None:
        self._fetch_s = time.monotonic() - self._began_s

    def note_fetched(self, fetching: Future[FetchFailures]) -> None:
        if isinstance(error := fetching.exception(), StorageError):
            self._tell(Failed(attempt=self._attempt, failure=Failure(StorageError, str(error))))
        elif error is not None:
            self._tell(error)
        elif (failures := fetching.result()).lost_paths:
            self._tell(FetchFailed(attempt=self._attempt, failures=failures))
        else:
            self.note_ready()
            self._tell(None)


class Transfers:
    def __init__(self, node: int, root: str, workers: int, timeout_s: float) -> None:
        self._node = node
        self.peers = Peers(node, root, timeout_s)
        self.mirror = Mirror(node, root, self.peers.read)
        self._span_fetcher = SpanFetcher(node, self.mirror, self.peers.node_at)
        self._threads = ThreadPoolExecutor(4 * workers + 1)
        self._prefetcher = ThreadPoolExecutor(2)

    def read(self, extents: list[Extent], may_compress: bool) -> ReadReply:
        reply = self.mirror.read(extents, may_compress)
        # Ray sends this beside the pickle, and the peer reads it in place.
        return replace(reply, payload=PickleBuffer(reply.payload))

    def prefetch(self, runs: Sequence[RunFile], spans: Sequence[Bounds]) -> None:
        slices = [RunSlice(run, bounds) for run in runs for bounds in spans]
        # What fails here is met again, and told of, by the task that needs it.
        self._prefetcher.submit(self._span_fetcher.fetch, slices, {}, FetchProgress())

    def fetch_input(self, order: StartAttempt, tell: Callable[[InputNews], None]) -> AttemptInput:
        """If it is ready at once, `tell` is not told so."""
        input_ = AttemptInput(order.assignment.attempt, tell)
        if span_of(order.assignment.work) is None and not self.mirror.missing(order.fetches):
            input_.note_ready()
        else:
            fetching = self._threads.submit(self._fetch, order, input_.progress)
            fetching.add_done_callback(input_.note_fetched)
        return input_

    def _fetch(self, order: StartAttempt, progress: FetchProgress) -> FetchFailures:
        failures, span = self.mirror.fetch(order.fetches, progress), span_of(order.assignment.work)
        if failures.lost_paths or progress.is_cancelled or span is None:
            return failures
        slices = [*chain(*span.slices()), *(span.check.slices if span.check else ())]
        return self._span_fetcher.fetch(slices, order.moved_runs, progress)

    def copy_spools(
        self,
        extents: list[Extent],
        node: int,
        done: Done,
        tell: Callable[[SpoolsCopied | PeerUnreachable | Done], None],
    ) -> None:
        """Tells `done` last. Without a copy the task still counts; it is only less safe."""

        def copy() -> None:
            try:
                fetches = [Fetch(extent, self._node, extent.path) for extent in extents]
                if (failures := self.peers.copy(node, fetches)).silent_nodes:
                    tell(PeerUnreachable(node=node))
                elif not failures.lost_paths:
                    tell(SpoolsCopied(extents=extents, node=node))
            except UnreachableError:
                tell(PeerUnreachable(node=node))
            finally:
                tell(done)

        self._threads.submit(copy)

    def remove(self, folder: str) -> None:
        self.mirror.remove(folder)
