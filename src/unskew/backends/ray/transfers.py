"""All that a host moves between nodes: its attempts' input, and the copies of their spools.

Transfers run in threads of their own, and call back from those.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pickle import PickleBuffer

from unskew.backends.ray.mirror import (
    Fetch,
    FetchFailures,
    FetchProgress,
    Mirror,
    ReadReply,
    ReadRequest,
    UnreachableError,
)
from unskew.backends.ray.peers import Peers
from unskew.backends.ray.protocol import FetchFailed, PeerUnreachable, SpoolsCopied, StartAttempt
from unskew.backends.ray.span_fetcher import SpanFetcher
from unskew.backends.ray.span_parts import Slices, read_cached_page
from unskew.errors import StorageError
from unskew.node.node import Died
from unskew.node.protocol import Arrived, AttemptMessage, CutAnswer, Done, Failed
from unskew.operators.failures import Failure
from unskew.scratch_paths import Extent
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile, RunSlice
from unskew.worker.scratch_files import span_of
from unskew.worker.shuffle_reader import Span

# None says that the input is ready. An exception is the host's own fault.
InputNews = Arrived | FetchFailed | Failed | BaseException | None


class AttemptInput:
    """The input of one attempt, on its way to this node."""

    def __init__(
        self, order: StartAttempt, mirror: Mirror, peers: Peers, tell: Callable[[InputNews], None]
    ) -> None:
        self._order, self._attempt, self._tell = order, order.assignment.attempt, tell
        self._mirror, self.progress = mirror, FetchProgress()
        self._span = span_of(order.assignment.work)
        self._span_fetcher = SpanFetcher(mirror, peers.node_at, order.moved_runs, self.progress)
        self._has_enough = self._span is None and not mirror.missing(order.fetches)
        # The attempt's earlier waits in all, and the start of its present one. One value, since
        # one thread reads what another writes.
        self._waits_s = 0.0, None if self._has_enough else time.monotonic()

    @property
    def is_ready(self) -> bool:
        """Whether enough is here for a worker to start."""
        return self._has_enough and not self.is_closed

    @property
    def is_closed(self) -> bool:
        return self.progress.is_cancelled

    @property
    def fetch_s(self) -> float:
        """How long the attempt has waited for it, before its start and since."""
        waited_s, since_s = self._waits_s
        return waited_s if since_s is None else waited_s + time.monotonic() - since_s

    def fetch(self) -> None:
        """Returns once it is ready or has failed. The rest of a span goes on coming."""
        try:
            failures = self._mirror.fetch(self._order.fetches, self.progress)
            if self._span is not None and not (failures.lost_paths or self.is_closed):
                failures = self._span_fetcher.fetch_first(_slices_of(self._span))
            if failures.lost_paths:
                return self._fail(failures)
            self._span_fetcher.stream_rest(self._fail)
        except Exception as error:
            return self._fail(error)
        self._waits_s, self._has_enough = (self.fetch_s, None), True
        return self._tell(None)

    def want(self, extent: Extent) -> None:
        """The worker waits for these bytes, until it is told that they have arrived."""
        self._waits_s = self.fetch_s, time.monotonic()
        if (failures := self._lost_here(extent.path)).lost_paths:
            self._fail(failures)
        elif self._span is None:  # all that it may read came before it started
            self._arrive()
        else:
            self._span_fetcher.want(extent, self._arrive)

    def receive(self, message: AttemptMessage | Died) -> None:
        """Of the attempt's worker."""
        if isinstance(message, Done | Failed | Died):
            self.close()
        elif isinstance(message, CutAnswer) and message.halves:
            head = message.halves.head
            self._span_fetcher.stop_at(head.bounds.high if isinstance(head, Span) else None)

    def close(self) -> None:
        self.progress.is_cancelled = True

    def _lost_here(self, path: str) -> FetchFailures:
        """The file, if this node wrote it and has lost it, with the attempt's other such files."""
        mirror, fetches = self._mirror, self._order.fetches
        if mirror.lost_among([path]).lost_paths:
            return mirror.lost_among([path, *(fetch.extent.path for fetch in fetches)])
        if mirror.is_restored(path) and path not in self._order.moved_runs:
            sources = {(fetch.node, fetch.path) for fetch in fetches if fetch.extent.path == path}
            if sources <= {(mirror.node, path)}:  # the attempt was sent before the loss was known
                return mirror.loss_of([path])
        return FetchFailures()

    def _arrive(self) -> None:
        self._waits_s = self.fetch_s, None
        self._tell(Arrived(attempt=self._attempt))

    def _fail(self, cause: FetchFailures | BaseException) -> None:
        if isinstance(cause, FetchFailures):
            self._tell(FetchFailed(attempt=self._attempt, failures=cause))
        elif isinstance(cause, StorageError):
            self._tell(Failed(attempt=self._attempt, failure=Failure(StorageError, str(cause))))
        else:
            self._tell(cause)


def _slices_of(span: Span) -> Slices:
    streamed, other_side = span.slices()
    return [
        *((each, "first") for each in (span.check.slices if span.check else ())),
        *((each, "merged") for each in streamed),
        *((each, "by key") for each in other_side),
    ]


class Transfers:
    def __init__(self, node: int, root: str, workers: int, timeout_s: float) -> None:
        self._node = node
        self.peers = Peers(node, root, timeout_s)
        self.mirror = Mirror(node, root, self.peers.read)
        self._threads = ThreadPoolExecutor(4 * workers + 1)
        self._prefetcher = ThreadPoolExecutor(2)

    def read(self, request: ReadRequest, may_compress: bool) -> ReadReply:
        reply = self.mirror.read(request, may_compress)
        # Ray sends this beside the pickle, and the peer reads it in place.
        return replace(reply, payload=PickleBuffer(reply.payload))

    def prefetch(self, runs: Sequence[RunFile], spans: Sequence[Bounds]) -> None:
        def fetch() -> None:
            """What fails here is met again, and told of, by the task that needs it."""
            fetcher = SpanFetcher(self.mirror, self.peers.node_at, {}, FetchProgress())
            fetcher.fetch_first(
                [(RunSlice(run, bounds), "first") for run in runs for bounds in spans]
            )
            fetcher.fetch_rest()

        self._prefetcher.submit(fetch)

    def fetch_input(self, order: StartAttempt, tell: Callable[[InputNews], None]) -> AttemptInput:
        """If it is ready at once, `tell` is not told so."""
        input_ = AttemptInput(order, self.mirror, self.peers, tell)
        if not input_.is_ready:
            self._threads.submit(input_.fetch)
        return input_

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
        read_cached_page.cache_clear()
