"""The actor on each machine. It carries out the driver's orders, and fetches before it assigns."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pickle import PickleBuffer
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import ray

from unskew.backends.ray.calls import answer_to
from unskew.backends.ray.mirror import (
    Fetch,
    Mirror,
    Progress,
    Reply,
    Shortfall,
    UnreachableError,
)
from unskew.backends.ray.shipping import node_variables, on_node
from unskew.errors import Error, StorageError
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Node
from unskew.node.protocol import Assignment, CutAnswer, CutRequest, Done, Failed
from unskew.node.scratch import open_scratch
from unskew.operators.failures import Failure
from unskew.scratch_paths import Extent
from unskew.worker.job_spec import JobSpec
from unskew.worker.scratch_files import extents_of, spools_of

# Calls of one group never wait for those of another, here or on a peer.
CONCURRENCY = {"control": 8, "reads": 8, "fetches": 4, "dismissals": 4}
_BUSY_NEWS_S, _IDLE_NEWS_S = 0.05, 0.2
_RETRY_S = 0.1


class Greeting(NamedTuple):
    root: str
    name: str
    version: str


class Unfetched(NamedTuple):
    attempt: int
    shortfall: Shortfall


class Unreached(NamedTuple):
    """A peer that has not answered for too long, or that had no answer from this node."""

    node: int


class Copied(NamedTuple):
    """Comes before the attempt's `Done`."""

    attempt: int
    paths: list[str]
    node: int


class News(NamedTuple):
    messages: list[Any]
    readings: dict[int, AttemptStatus]
    owned: dict[int, int]  # by job: the processes that hold its classes
    bytes_per_s: float | None
    breakdown: str | None


@dataclass
class _Attempt:
    worker: int
    assignment: Assignment
    copy_to: int
    began_s: float = field(default_factory=time.monotonic)
    progress: Progress = field(default_factory=Progress)
    fetch_s: float | None = None  # once it has all that it needs
    is_paused: bool = False
    has_process: bool = False


class Host:
    """With a `root`, it has no workers, and serves the scratch files of the driver."""

    def __init__(
        self, number: int, workers: int, scratch_dir: str | None, timeout_s: float, root: str | None
    ) -> None:
        self._number, self._timeout_s = number, timeout_s
        self._cleanup = contextlib.ExitStack()
        self._peers: dict[int, Any] = {}
        self._lost_peers: set[int] = set()
        if root is None:
            scratch = open_scratch(scratch_dir and os.path.expanduser(scratch_dir))
            self._cleanup.callback(scratch.remove)
        self._root = root or scratch.path
        self._mirror = Mirror(number, self._root, self._read_peer)
        os.environ.update(node_variables({}))
        self._node = Node(workers, self._root)
        self._cleanup.callback(self._node.close)
        self._node.start_workers()
        self._job_specs: dict[int, JobSpec | Error] = {}
        self._attempts: dict[int, _Attempt] = {}
        self._requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._helpers = ThreadPoolExecutor(4 * workers + 1)
        self._prefetcher = ThreadPoolExecutor(2)
        self._changed = threading.Condition()
        self._news = News([], {}, {}, None, None)
        self._is_closing = False
        self._told: list[Any] = []
        self._tell = self._told.append
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @ray.method(concurrency_group="control")
    def greeting(self) -> Greeting:
        return Greeting(self._root, socket.gethostname(), version("unskew"))

    @ray.method(concurrency_group="control")
    def order(self, orders: Sequence[tuple[Any, ...]]) -> None:
        """Each names an `_on_` method. Returns once all are carried out."""
        done = threading.Event()
        for name, *arguments in orders:
            self._later(getattr(self, f"_on_{name}"), *arguments)
        self._later(done.set)
        done.wait()

    @ray.method(concurrency_group="control")
    def news(self, least_wait_s: float) -> News:
        """At once if there is a message, and otherwise soon: the driver takes silence for death."""
        with self._changed:
            wait_s = max(least_wait_s, _BUSY_NEWS_S if self._attempts else _IDLE_NEWS_S)
            self._changed.wait_for(lambda: self._news.messages, wait_s)
            news, self._news = self._news, self._news._replace(messages=[])
        return news

    @ray.method(concurrency_group="control")
    def close(self) -> None:
        self._later(setattr, self, "_is_closing", True)
        self._thread.join()
        self._cleanup.close()

    @ray.method(concurrency_group="dismissals")
    def dismiss(self, caller: str) -> None:
        self._node.dismiss(caller)

    @ray.method(concurrency_group="reads")
    def read(self, extents: list[Extent], may_pack: bool) -> Reply:
        reply = self._mirror.read(extents, may_pack)
        # Ray sends this beside the pickle, and the peer reads it in place.
        return reply._replace(payload=PickleBuffer(reply.payload))

    @ray.method(concurrency_group="reads")
    def remove(self, folder: str) -> None:
        self._mirror.remove(folder)

    @ray.method(concurrency_group="reads")
    def first_unseen(self, files: Sequence[tuple[str, int]], folders: Sequence[str]) -> str | None:
        for path, size in files:
            if not os.access(path, os.R_OK) or os.path.getsize(path) != size:
                return path
        return next((path for path in folders if not os.access(path, os.W_OK | os.X_OK)), None)

    @ray.method(concurrency_group="fetches")
    def fetch(self, fetches: Sequence[Fetch]) -> Shortfall:
        return self._mirror.fetch(fetches, Progress())

    @ray.method(concurrency_group="control")
    def prefetch(self, fetches: Sequence[Fetch]) -> None:
        # What fails here is met again, and told of, by the task that needs it.
        self._prefetcher.submit(self._mirror.fetch, fetches, Progress())

    def _ask_peer(self, node: int, ask: Callable[[Any], Any]) -> Any:
        # The driver tells of a dead peer sooner. This is for one that only we cannot reach.
        deadline_s = time.monotonic() + 3 * self._timeout_s

        def is_hopeless() -> bool:
            return node in self._lost_peers or time.monotonic() > deadline_s

        while not is_hopeless():
            # Its name may still be on the way, and Ray fails a call as soon as a connection drops.
            if (peer := self._peers.get(node)) is not None:
                with contextlib.suppress(UnreachableError):
                    return answer_to(ask(peer), is_hopeless)
            time.sleep(0.01 if peer is None else _RETRY_S)
        raise UnreachableError

    def _read_peer(self, node: int, extents: list[Extent], may_pack: bool) -> Reply:
        reply: Reply = self._ask_peer(node, lambda peer: peer.read.remote(extents, may_pack))
        return reply

    def _copy(self, node: int, fetches: list[Fetch]) -> Shortfall:
        """A large copy may take any time, so the deadline is on calls that are made meanwhile."""
        while True:
            if (peer := self._peers.get(node)) is not None:
                call = peer.fetch.remote(fetches)
                while not ray.wait([call], timeout=2 * _RETRY_S)[0]:
                    self._ask_peer(node, lambda peer: peer.greeting.remote())
                with contextlib.suppress(UnreachableError):
                    shortfall: Shortfall = answer_to(call, lambda: False)
                    return shortfall
            self._ask_peer(node, lambda peer: peer.greeting.remote())

    def _later(self, function: Callable[..., object], *arguments: Any) -> None:
        """Only one thread may touch the node."""
        self._requests.put(lambda: function(*arguments))
        self._node.wake()

    def _serve(self) -> None:
        while not self._is_closing:
            breakdown = None
            try:
                for message in self._node.poll(_BUSY_NEWS_S / 2 if self._attempts else None):
                    self._hear(message)
                with contextlib.suppress(Empty):
                    while True:
                        self._requests.get_nowait()()
            except Exception as error:
                breakdown = f"{type(error).__name__}: {error}"
            owned = {job: self._node.processes_owned_by(job) for job in self._job_specs}
            with self._changed:
                messages, breakdown = (
                    self._news.messages + self._told,
                    breakdown or self._news.breakdown,
                )
                self._told.clear()
                speed = self._mirror.bytes_per_s
                self._news = News(messages, self._readings(), owned, speed, breakdown)
                self._changed.notify()

    def _readings(self) -> dict[int, AttemptStatus]:
        now_s, running, readings = time.monotonic(), dict(self._node.readings()), {}
        for number, attempt in self._attempts.items():
            # Until it has a process, the clock stands in for its heartbeat.
            reading = running.get(number) or AttemptStatus(
                beats=int(now_s * 1000), attempt=number, work=0, busy_s=0, unreported_s=0
            )
            fetch_s = now_s - attempt.began_s if attempt.fetch_s is None else attempt.fetch_s
            readings[number] = replace(reading, fetched=attempt.progress.fetched, fetch_s=fetch_s)
        return readings

    def _hear(self, message: Any) -> None:
        attempt = self._attempts.get(message.attempt)
        if attempt is None or not isinstance(message, Done):
            return self._tell(message)
        done = replace(message, fetch_s=attempt.fetch_s or 0)
        if not (extents := extents_of(spools_of(done.result))):
            return self._tell(done)
        fetches = [Fetch(extent, self._number, extent.path) for extent in extents]
        copying = self._helpers.submit(self._copy, attempt.copy_to, fetches)
        copied = Copied(done.attempt, [extent.path for extent in extents], attempt.copy_to)
        return copying.add_done_callback(lambda own: self._later(self._copied, own, copied, done))

    def _copied(self, copying: "Future[Shortfall]", copied: Copied, done: Done) -> None:
        """Without a copy the task still counts. It is only less safe."""
        error = copying.exception()
        if isinstance(error, UnreachableError) or (error is None and copying.result().silent):
            self._tell(Unreached(copied.node))
        elif error is None and not copying.result().lost:
            self._tell(copied)
        self._tell(done)

    def _on_peers(self, joined: dict[int, Any], lost: Sequence[int]) -> None:
        self._peers.update(joined)
        self._lost_peers.update(lost)

    def _on_job_spec(self, job_spec: JobSpec) -> None:
        try:
            environment = on_node(job_spec.environment, self._root)
            self._job_specs[job_spec.job] = replace(
                job_spec, environment=environment, root=self._root
            )
        except StorageError as error:
            self._job_specs[job_spec.job] = error

    def _on_assign(
        self, worker: int, assignment: Assignment, fetches: list[Fetch], copy_to: int
    ) -> None:
        missing = self._mirror.missing(fetches)
        attempt = _Attempt(worker, assignment, copy_to)
        self._attempts[assignment.attempt] = attempt
        if not missing:
            attempt.fetch_s = 0
            return self._begin(attempt)
        fetching = self._helpers.submit(self._mirror.fetch, missing, attempt.progress)
        return fetching.add_done_callback(lambda own: self._later(self._fetched, attempt, own))

    def _fetched(self, attempt: _Attempt, fetching: "Future[Shortfall]") -> None:
        number = attempt.assignment.attempt
        if number not in self._attempts:
            return
        if isinstance(error := fetching.exception(), StorageError):
            self._tell(Failed(attempt=number, failure=Failure(StorageError, str(error))))
        elif (shortfall := fetching.result()).lost:
            self._tell(Unfetched(number, shortfall))
        else:
            attempt.fetch_s = time.monotonic() - attempt.began_s
            self._begin(attempt)

    def _begin(self, attempt: _Attempt) -> None:
        if isinstance(job_spec := self._job_specs[attempt.assignment.job], Error):
            self._tell(
                Failed(
                    attempt=attempt.assignment.attempt,
                    failure=Failure(type(job_spec), str(job_spec)),
                )
            )
        elif attempt.fetch_s is not None and not attempt.is_paused:
            attempt.has_process = True
            self._node.assign(attempt.worker, job_spec, attempt.assignment)

    def _on_cut(self, request: CutRequest) -> None:
        if self._node.is_running(request.attempt):
            self._node.request_cut(request)
        else:
            self._tell(
                CutAnswer(
                    attempt=request.attempt, number=request.number, halves=None, is_too_early=True
                )
            )

    def _on_pause(self, number: int) -> None:
        self._attempts[number].is_paused = True
        if self._node.is_running(number):
            self._node.pause(number)

    def _on_resume(self, number: int, worker: int) -> None:
        attempt = self._attempts[number]
        attempt.worker, attempt.is_paused = worker, False
        if self._node.is_running(number):
            self._node.resume(number, worker)
        elif not attempt.has_process:
            self._begin(attempt)

    def _on_release(self, number: int) -> None:
        self._attempts.pop(number).progress.is_cancelled = True
        self._node.release(number)

    def _on_kill(self, number: int) -> None:
        self._attempts.pop(number).progress.is_cancelled = True
        if self._node.is_running(number):
            self._node.kill(number)

    def _on_forget(self, job: int) -> None:
        del self._job_specs[job]
        self._node.forget(job)
