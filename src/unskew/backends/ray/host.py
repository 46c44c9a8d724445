"""The actor on each machine. It carries out the driver's orders on that machine's workers."""

import contextlib
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from queue import Empty, SimpleQueue
from typing import assert_never, cast

import ray

from unskew import scratch_paths
from unskew.backends.base import Configuration
from unskew.backends.ray.host_queue import HostQueue
from unskew.backends.ray.mirror import (
    Fetch,
    FetchFailures,
    FetchProgress,
    ReadReply,
    ReadRequest,
)
from unskew.backends.ray.protocol import (
    AbandonAttempt,
    AttemptStopped,
    Batch,
    Discard,
    ForgetJob,
    Greeting,
    HostMessage,
    HostReport,
    Order,
    ReleaseAttempt,
    ReportRequest,
    StartAttempt,
    UpdatePeers,
    is_urgent,
)
from unskew.backends.ray.shipping import node_variables, on_node
from unskew.backends.ray.store_links import connects_to
from unskew.backends.ray.transfers import AttemptInput, InputNews, Transfers
from unskew.errors import Error, StorageError
from unskew.node.gpus import assign_gpus
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died, Node
from unskew.node.protocol import (
    Arrived,
    Assignment,
    AttemptMessage,
    Awaiting,
    CutAnswer,
    CutRequest,
    Done,
    Failed,
)
from unskew.node.scratch import open_scratch
from unskew.operators.failures import Failure
from unskew.scheduling.events import AttemptsRecalled, AttemptStarted, Kill, Pause, Recall, Resume
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile
from unskew.worker.job_spec import JobSpec
from unskew.worker.scratch_files import extents_of, spools_of

# Calls of one group never wait for those of another, here or on a peer.
CONCURRENCY = {"control": 8, "reads": 8, "fetches": 4, "dismissals": 4}
_STATUS_INTERVAL_S = 0.025


@dataclass(kw_only=True)
class _HostedAttempt:
    worker: int
    assignment: Assignment
    copy_to: int
    input: AttemptInput
    is_paused: bool = False
    has_process: bool = False
    is_done: bool = False
    last_status: AttemptStatus | None = None  # once its process has gone on to a queued attempt


class Host:
    """The driver has one too, with a `root` and no workers, which serves its scratch files."""

    def __init__(
        self, number: int, workers: int, configuration: Configuration, root: str | None
    ) -> None:
        scratch_dir, per_worker = configuration.scratch_dir, configuration.gpus_per_worker
        self._cleanup = contextlib.ExitStack()
        if root is None:
            scratch = open_scratch(scratch_dir and os.path.expanduser(scratch_dir))
            self._cleanup.callback(scratch.remove)
        self._root = root or scratch.path
        self._transfers = Transfers(number, self._root, workers, configuration.heartbeat_timeout_s)
        scratch_paths.node_root = self._root  # it reads catalogs and footers as a worker does
        # Read only now, since Ray sets and removes OMP_NUM_THREADS around the actor's later calls.
        self._variables = node_variables({}, os.environ)
        os.environ.update(self._variables)
        gpus = (
            assign_gpus(list(map(str, ray.get_gpu_ids())), workers, per_worker)
            if per_worker
            else []
        )
        has_working_dir = ray.get_runtime_context().runtime_env.get("working_dir")
        self._working_dir = os.getcwd() if has_working_dir else None
        self._node = Node(workers, self._root, gpus, self._on_awaiting, self._variables)
        self._cleanup.callback(self._node.close)
        self._node.start_workers()
        self._job_specs: dict[int, JobSpec | Error] = {}
        self._attempts: dict[int, _HostedAttempt] = {}
        self._queue = HostQueue[StartAttempt](workers)
        self._early_batches: dict[int, Batch] = {}
        self._carried_out = 0
        self._stopping: dict[int, threading.Event] = {}  # by abandoned attempt
        self._requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._changed = threading.Condition()
        self._report = HostReport()
        self._is_closing = self._is_urgent = False
        self._outbox: list[HostMessage] = []
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @ray.method(concurrency_group="control")
    def greeting(self) -> Greeting:
        return Greeting(root=self._root, hostname=socket.gethostname(), version=version("unskew"))

    @ray.method(concurrency_group="control")
    def carry_out(self, pickled: bytes) -> None:
        """Returns once the batch is carried out."""
        batch: Batch = pickle.loads(pickled)
        self._later(partial(self._take, batch))
        with self._changed:
            self._changed.wait_for(lambda: self._report.carried_out >= batch.number)

    @ray.method(concurrency_group="control")
    def report(self, pickled: bytes) -> bytes:
        """Returns with urgent news, and soon without: the driver takes silence for death."""
        (busy_s, idle_s, linger_s), batch = cast(ReportRequest, pickle.loads(pickled))
        if batch is not None:
            self._later(partial(self._take, batch))
        with self._changed:
            deadline_s = time.monotonic() + idle_s
            self._changed.wait_for(lambda: self._is_urgent or self._attempts, idle_s)
            wait_s = min(busy_s, deadline_s - time.monotonic())
            if self._changed.wait_for(lambda: self._is_urgent, wait_s) and linger_s:
                self._changed.wait_for(lambda: False, linger_s)
            report, self._report = self._report, replace(self._report, messages=())
            self._is_urgent = False
        return pickle.dumps(report)

    @ray.method(concurrency_group="control")
    def close(self) -> None:
        self._later(self._stop_serving)
        self._thread.join()
        self._cleanup.close()

    @ray.method(concurrency_group="dismissals")
    def dismiss(self, caller: str) -> None:
        self._node.dismiss(caller)

    @ray.method(concurrency_group="reads")
    def read(self, request: ReadRequest, may_compress: bool) -> ReadReply:
        return self._transfers.read(request, may_compress)

    @ray.method(concurrency_group="reads")
    def remove(self, folder: str) -> None:
        self._transfers.remove(folder)

    @ray.method(concurrency_group="reads")
    def first_unseen(self, files: Sequence[tuple[str, int]], folders: Sequence[str]) -> str | None:
        for path, size in files:
            if not os.access(path, os.R_OK) or os.path.getsize(path) != size:
                return path
        return next((path for path in folders if not os.access(path, os.W_OK | os.X_OK)), None)

    @ray.method(concurrency_group="fetches")
    def connects_to(self, endpoint: str) -> bool:
        return connects_to(endpoint)

    @ray.method(concurrency_group="fetches")
    def fetch(self, fetches: Sequence[Fetch]) -> FetchFailures:
        return self._transfers.mirror.fetch(fetches, FetchProgress())

    @ray.method(concurrency_group="control")
    def prefetch(self, runs: Sequence[RunFile], spans: Sequence[Bounds]) -> None:
        self._transfers.prefetch(runs, spans)

    def _later(self, request: Callable[[], object]) -> None:
        """Hands the request to the serving thread, which alone may touch the node."""
        self._requests.put(request)
        self._node.wake()

    def _tell(self, message: HostMessage) -> None:
        self._outbox.append(message)
        if isinstance(message, Done) and (attempt := self._attempts.get(message.attempt)):
            attempt.is_done = True

    def _stop_serving(self) -> None:
        self._is_closing = True

    def _serve(self) -> None:
        while not self._is_closing:
            breakdown = None
            try:
                for message in self._node.poll(_STATUS_INTERVAL_S if self._attempts else None):
                    self._receive(message)
                with contextlib.suppress(Empty):
                    while True:
                        self._requests.get_nowait()()
                self._start_queued()
                for number in [each for each, event in self._stopping.items() if event.is_set()]:
                    del self._stopping[number]
                    self._tell(AttemptStopped(attempt=number))
            except Exception as error:
                breakdown = f"{type(error).__name__}: {error}"
            self._update_report(breakdown)

    def _update_report(self, breakdown: str | None) -> None:
        holders = {job: self._node.processes_owned_by(job) for job in self._job_specs}
        with self._changed:
            self._report = HostReport(
                messages=[*self._report.messages, *self._outbox],
                statuses=self._statuses(),
                instance_holders=holders,
                bytes_per_s=self._transfers.mirror.bytes_per_s,
                carried_out=self._carried_out,
                breakdown=breakdown or self._report.breakdown,
            )
            self._is_urgent |= is_urgent(self._outbox, has_queue=bool(self._queue))
            self._outbox.clear()
            self._changed.notify_all()

    def _statuses(self) -> dict[int, AttemptStatus]:
        now_s, running, statuses = time.monotonic(), dict(self._node.statuses()), {}
        for number, attempt in self._attempts.items():
            # Until it has a process, the clock stands in for its heartbeat.
            status = (running.get(number) or attempt.last_status) or AttemptStatus(
                beats=int(now_s * 1000), attempt=number, work=0, busy_s=0, unreported_s=0
            )
            fetched, fetch_s = attempt.input.progress.fetched, attempt.input.fetch_s
            statuses[number] = replace(status, fetched=fetched, fetch_s=fetch_s)
        return statuses

    def _receive(self, message: AttemptMessage | Died) -> None:
        attempt = self._attempts.get(message.attempt)
        if attempt is not None:
            attempt.input.receive(message)
        if attempt is None or not isinstance(message, Done):
            return self._tell(message)
        fetch_s, remote_share = attempt.input.fetch_s, attempt.input.progress.remote_share
        done = replace(message, fetch_s=fetch_s, remote_share=remote_share)
        if not (extents := extents_of(spools_of(done.result))):
            return self._tell(done)
        return self._transfers.copy_spools(
            extents, attempt.copy_to, done, lambda news: self._later(partial(self._tell, news))
        )

    def _on_awaiting(self, awaiting: Awaiting) -> None:
        if attempt := self._attempts.get(awaiting.attempt):
            attempt.input.want(awaiting.extent)

    def _take(self, batch: Batch) -> None:
        self._early_batches[batch.number] = batch
        while due := self._early_batches.pop(self._carried_out + 1, None):
            self._carried_out = due.number
            for order in due.orders:
                self._carry_out(order)

    def _carry_out(self, order: Order) -> None:
        match order:
            case UpdatePeers():
                self._transfers.peers.update(order)
            case JobSpec():
                self._add_job(order)
            case StartAttempt(worker=int(worker)):
                self._start_attempt(order, worker)
            case StartAttempt():
                self._queue.add(order.assignment.attempt, order, order.is_first)
            case Discard():  # which may take long
                threading.Thread(target=_discard, args=[order.paths], daemon=True).start()
            case Recall():
                self._tell(AttemptsRecalled(attempts=self._queue.recall()))
            case CutRequest():
                self._cut(order)
            case Pause():
                self._pause(order.attempt)
            case Resume():
                self._resume(order.attempt, order.worker)
            case ReleaseAttempt():
                self._end(order.attempt)
                self._node.release(order.attempt)
            case Kill():
                self._end(order.attempt)
                if self._node.is_running(order.attempt):
                    self._node.kill(order.attempt)
            case AbandonAttempt():
                self._end(order.attempt)
                if self._node.is_running(order.attempt):
                    self._stopping[order.attempt] = self._node.abandon(order.attempt)
                else:
                    self._tell(AttemptStopped(attempt=order.attempt))
            case ForgetJob():
                del self._job_specs[order.job]
                self._node.forget(order.job)
            case _:
                assert_never(order)

    def _add_job(self, job_spec: JobSpec) -> None:
        try:
            environment = on_node(
                job_spec.environment, self._root, self._working_dir, self._variables
            )
            self._job_specs[job_spec.job] = replace(
                job_spec, environment=environment, root=self._root
            )
        except StorageError as error:
            self._job_specs[job_spec.job] = error

    def _end(self, number: int) -> None:
        if attempt := self._attempts.pop(number, None):
            attempt.input.close()
        self._queue.remove(number)

    def _start_queued(self) -> None:
        """An attempt that fails keeps its worker until the driver has heard of that."""
        for number, attempt in self._attempts.items() if self._queue else ():
            if attempt.is_done and attempt.last_status is None:
                attempt.last_status = self._node.status(number)
                self._node.release(number)
                self._queue.remove(number)
        for order, worker in self._queue.starts():
            self._tell(AttemptStarted(attempt=order.assignment.attempt, worker=worker))
            self._start_attempt(order, worker)

    def _start_attempt(self, order: StartAttempt, worker: int) -> None:
        number = order.assignment.attempt
        self._queue.occupy(number, worker)
        input_ = self._transfers.fetch_input(
            order, lambda news: self._later(partial(self._on_input, number, news))
        )
        attempt = self._attempts[number] = _HostedAttempt(
            worker=worker, assignment=order.assignment, copy_to=order.copy_to, input=input_
        )
        if input_.is_ready:
            self._assign_if_ready(attempt)

    def _on_input(self, number: int, news: InputNews) -> None:
        if (attempt := self._attempts.get(number)) is None or attempt.input.is_closed:
            return
        if news is None:
            self._assign_if_ready(attempt)
        elif isinstance(news, Arrived):
            self._node.tell_of_arrival(news)
        elif isinstance(news, BaseException):
            raise news
        else:
            attempt.input.close()
            # An error raised in its place would pass through user code, which might catch it.
            if self._node.is_running(number):
                self._node.kill(number)
            self._tell(news)

    def _assign_if_ready(self, attempt: _HostedAttempt) -> None:
        if isinstance(job_spec := self._job_specs[attempt.assignment.job], Error):
            self._tell(
                Failed(
                    attempt=attempt.assignment.attempt,
                    failure=Failure(type(job_spec), str(job_spec)),
                )
            )
        elif attempt.input.is_ready and not (attempt.is_paused or attempt.has_process):
            attempt.has_process = True
            self._node.assign(attempt.worker, job_spec, attempt.assignment)

    def _cut(self, request: CutRequest) -> None:
        if self._node.is_running(request.attempt):
            self._node.request_cut(request)
        else:
            self._tell(
                CutAnswer(
                    attempt=request.attempt, number=request.number, halves=None, is_too_early=True
                )
            )

    def _pause(self, number: int) -> None:
        self._attempts[number].is_paused = True
        self._queue.remove(number)
        if self._node.is_running(number):
            self._node.pause(number)

    def _resume(self, number: int, worker: int) -> None:
        attempt = self._attempts[number]
        attempt.worker, attempt.is_paused = worker, False
        self._queue.occupy(number, worker)
        if self._node.is_running(number):
            self._node.resume(number, worker)
        else:
            self._assign_if_ready(attempt)


def _discard(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # its job may be over, and its folder gone
            os.unlink(path)
