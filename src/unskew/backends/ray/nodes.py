"""A cluster's nodes, with the methods that the coordinator calls on the one embedded `Node`.

A node that is given up is never heard again, so it cannot commit anything late.

A call for a report is always open to each node, so its answers are that node's heartbeat. When many
nodes are busy, each reports less often, and the orders that a report leads to go with the call for
the next.
"""

import contextlib
import pickle
import threading
import time
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

import ray

from unskew.backends.ray.client import DRIVER, HostClient
from unskew.backends.ray.failures import reworded, with_reworded_failure
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.gc_thresholds import GcThresholds
from unskew.backends.ray.protocol import (
    AbandonAttempt,
    AttemptStopped,
    FetchFailed,
    ForgetJob,
    HostMessage,
    HostReport,
    Order,
    PeerUnreachable,
    PickledOrder,
    ReleaseAttempt,
    SpoolsCopied,
    StartAttempt,
    UpdatePeers,
    Waits,
)
from unskew.backends.ray.remote_calls import Answer
from unskew.backends.ray.store_links import StoreLinks
from unskew.driver.node_interface import InputLost, NodeDeparted, NodeMessage, NodeStatuses
from unskew.errors import WorkerError
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died
from unskew.node.protocol import Assignment, CutRequest, Done, Failed
from unskew.scheduling import pacing
from unskew.scheduling.events import (
    AttemptStarted,
    Kill,
    LinkMeasured,
    NodeJoined,
    Pause,
    Recall,
    Resume,
)
from unskew.scheduling.pacing import LONGEST_STEP_S
from unskew.worker.job_spec import JobSpec
from unskew.worker.run_merging import MergeRuns
from unskew.worker.scratch_files import input_extents, span_of

_LONGEST_WAIT_S = 0.1
_SHORTEST_IDLE_WAIT_S = 0.2
_CHECKS_PER_WAIT = 8
# A node is given up just before its attempts would be, or they would run again on it.
_DEADLINE_SHARE = 0.8
_DEADLINES_WITHOUT_NODES = 6
_DEADLINES_BARRED = 75


class RayNodes:
    """Only `wake`, `join` and `retire` may be called from other threads."""

    def __init__(self, files: ClusterFiles, timeout_s: float) -> None:
        self._files, self._deadline_s = files, _DEADLINE_SHARE * timeout_s
        self._arrivals: SimpleQueue[Callable[[], Iterator[NodeMessage]]] = SimpleQueue()
        self._by_worker: dict[int, HostClient] = {}
        self._by_attempt: dict[int, HostClient] = {}
        self._busy: Counter[HostClient] = Counter()  # the attempts of each node that has any
        self._ring: list[int] = []  # the live nodes that have workers, in order
        self._unflushed: dict[HostClient, None] = {}
        self._newcomers: dict[HostClient, None] = {}  # that the others have yet to be told of
        self._on_confirmation = partial(self._arrive, self._on_orders_confirmed)
        self._on_report = partial(self._arrive, self._on_report_received)
        self._gc_thresholds = GcThresholds()
        self._polled_s = time.monotonic()
        self._now_s = self._checked_s = self._without_nodes_s = 0.0
        # For each machine, the others that it could not reach or be reached by.
        self._unreachable_peers: dict[str, set[str]] = defaultdict(set)
        self._blamed: set[str] = set()  # the machines that were given up for that
        self._store_links = StoreLinks(self._bar_for_store)

    def close(self) -> None:
        self._gc_thresholds.restore()

    def wake(self) -> None:
        self._arrivals.put(lambda: iter(()))

    def join(self, *clients: HostClient) -> None:
        for client in clients:
            client.heard_s = self._now_s
            self._files.add_client(client)
        try:
            self._files.shared_storage.admit(clients)
        finally:
            for client in clients:
                self._arrivals.put(partial(self._joined, client))

    def retire(self, client: HostClient) -> None:
        """Gives up a host that has closed. It has no attempt, and no file that a job needs."""
        self._arrivals.put(partial(self._lose, client, "was released as idle"))

    def assign(self, worker: int, job_spec: JobSpec, assignment: Assignment) -> None:
        client = self._by_worker[worker]
        self._start(client, worker - client.workers.start, job_spec, assignment, is_first=False)

    def queue(self, node: int, job_spec: JobSpec, assignment: Assignment, first: bool) -> None:
        self._start(self._files.clients[node], None, job_spec, assignment, first)

    def recall(self, node: int) -> None:
        self._send(self._files.clients[node], Recall(node=node))

    def _start(
        self,
        client: HostClient,
        worker: int | None,
        job_spec: JobSpec,
        assignment: Assignment,
        is_first: bool,
    ) -> None:
        self._by_attempt[assignment.attempt] = client
        self._busy[client] += 1
        if job_spec.job not in client.jobs:
            client.jobs[job_spec.job] = job_spec.environment
            self._send(client, job_spec)
            if pacing.is_large(len(self._ring)):
                self._gc_thresholds.raise_for(job_spec.job)
        work, own = assignment.work, client.root + "/"
        extents, span = list(job_spec.environment.blobs.values()), span_of(work)
        # A merge's sources are many, and need no fetch if they are the node's own and none is lost.
        is_local = isinstance(work, MergeRuns) and all(s.path.startswith(own) for s in work.sources)
        if not is_local or self._files.has_damage:
            extents += input_extents(work)
        order = StartAttempt(
            worker=worker,
            assignment=assignment,
            fetches=list(map(self._files.fetch_of, extents)),
            moved_runs=self._files.moved_runs(span.folder) if span else {},
            copy_to=DRIVER if assignment.is_for_driver else self._neighbour_of(client),
            is_first=is_first,
        )
        self._send(client, order)

    def _forget(self, attempt: int) -> HostClient | None:
        if client := self._by_attempt.pop(attempt, None):
            self._busy[client] -= 1
            if not self._busy[client]:
                del self._busy[client]
        return client

    def _send(self, client: HostClient, order: Order | PickledOrder) -> None:
        client.send(order)
        self._unflushed[client] = None

    def _neighbour_of(self, client: HostClient) -> int:
        """The next node with workers, round a ring."""
        ring = self._ring
        node = ring[bisect_right(ring, client.node) % len(ring)] if ring else DRIVER
        return DRIVER if node == client.node else node

    def nodes_with_open_objects(self, job: int) -> list[int]:
        clients = self._files.live_clients()
        return [
            client.node
            for client in clients
            for _ in range(client.report.instance_holders.get(job, 0))
        ]

    def statuses(self) -> Iterator[tuple[int, AttemptStatus]]:
        for attempt, client in () if self._is_batching else self._by_attempt.items():
            if status := client.report.statuses.get(attempt):
                yield attempt, status

    def status(self, attempt: int) -> AttemptStatus | None:
        client = self._by_attempt.get(attempt)
        return None if client is None else client.report.statuses.get(attempt)

    def request_cut(self, request: CutRequest) -> None:
        self._send(self._by_attempt[request.attempt], request)

    def pause(self, attempt: int) -> None:
        self._send(self._by_attempt[attempt], Pause(attempt=attempt))

    def resume(self, attempt: int, worker: int) -> None:
        client = self._by_attempt[attempt]
        self._send(client, Resume(attempt=attempt, worker=worker - client.workers.start))

    def release(self, attempt: int) -> None:
        if client := self._forget(attempt):
            self._send(client, ReleaseAttempt(attempt=attempt))

    def kill(self, attempt: int) -> Died:
        self._send(self._by_attempt[attempt], Kill(attempt=attempt))
        self._forget(attempt)
        return Died(attempt=attempt, cause="was killed")

    def forget(self, job: int) -> None:
        self._gc_thresholds.end_job(job)
        for client in self._files.live_clients():
            if job in client.jobs:
                del client.jobs[job]
                self._send(client, ForgetJob(job=job))

    def abandon(self, attempt: int) -> threading.Event:
        client = self._by_attempt[attempt]
        self._forget(attempt)
        self._send(client, AbandonAttempt(attempt=attempt))
        return client.await_stop(attempt)

    def kill_all(self) -> None:
        for attempt in list(self._by_attempt):
            self.kill(attempt)

    def poll(self, timeout_s: float | None) -> Iterator[NodeMessage]:
        """The attempts' messages, and the scheduler's events about nodes."""
        unflushed, self._unflushed = self._unflushed, {}
        for client in unflushed:
            client.flush(self._on_confirmation)
        with contextlib.suppress(Empty):
            yield from self._arrivals.get(timeout=timeout_s or _LONGEST_WAIT_S)()
            for _ in range(self._arrivals.qsize()):
                yield from self._arrivals.get_nowait()()
        if self._newcomers:
            yield from self._introduce_newcomers()
        yield from self._pass_time()

    @property
    def _is_batching(self) -> bool:
        """Only busy nodes count, so a small job is watched as closely on any cluster."""
        return pacing.is_large(len(self._busy))

    def _introduce_newcomers(self) -> Iterator[NodeMessage]:
        """All at once, since the nodes of a large cluster join together."""
        newcomers, self._newcomers = self._newcomers, {}
        clients = self._files.live_clients()
        of_all, of_newcomers = _arrival_of(clients), _arrival_of(list(newcomers))
        for client in clients:
            self._send(client, of_all if client in newcomers else of_newcomers)
        for client in newcomers:
            if client.workers and not client.is_lost:
                insort(self._ring, client.node)
                yield NodeJoined(node=client.node, workers=client.workers)

    def _pass_time(self) -> Iterator[NodeMessage]:
        before_s, self._polled_s = self._polled_s, time.monotonic()
        self._now_s += min(LONGEST_STEP_S, self._polled_s - before_s)
        wait_s = self._wait_s(len(self._ring))
        if (elapsed_s := self._now_s - self._checked_s) < wait_s / _CHECKS_PER_WAIT:
            return
        self._checked_s = self._now_s
        for client in self._files.live_clients():
            # The driver's own host is given up only with the engine, so it gets longer.
            deadlines = 1 if client.workers else _DEADLINES_WITHOUT_NODES
            if self._now_s - client.heard_s > wait_s + deadlines * self._deadline_s:
                yield from self._lose(client, "fell silent")
        self._without_nodes_s = 0 if self._ring else self._without_nodes_s + elapsed_s
        if self._without_nodes_s > _DEADLINES_WITHOUT_NODES * self._deadline_s:
            self._without_nodes_s = 0
            yield WorkerError("every node of the cluster is lost, and none has joined since")

    def _arrive(
        self,
        handle: Callable[[HostClient, Answer], Iterator[NodeMessage]],
        client: HostClient,
        call: Future[Answer],
    ) -> None:
        """Ray's own thread calls this, so the work is left to the coordinator's."""

        def arrived() -> Iterator[NodeMessage]:
            if client.is_lost:
                return iter(())
            return self._lose(client, "died") if call.exception() else handle(client, call.result())

        self._arrivals.put(arrived)

    def _joined(self, client: HostClient) -> Iterator[NodeMessage]:
        self._newcomers[client] = None
        self._by_worker.update(dict.fromkeys(client.workers, client))
        self._listen(client, with_orders=False)
        return iter(())

    def _wait_s(self, nodes: int) -> float:
        return pacing.report_wait_s(nodes, self._deadline_s)

    def _listen(self, client: HostClient, with_orders: bool) -> None:
        busy_s, idle_s = self._wait_s(len(self._busy)), self._wait_s(len(self._ring))
        linger_s = pacing.linger_s(busy_s) if self._is_batching else 0
        waits = Waits(busy_s, max(_SHORTEST_IDLE_WAIT_S, idle_s), linger_s)
        client.listen(waits, with_orders, self._on_report)

    def _on_orders_confirmed(self, client: HostClient, _: None) -> Iterator[NodeMessage]:
        client.confirm()
        self._unflushed[client] = None
        return iter(())

    def _on_report_received(self, client: HostClient, pickled: bytes) -> Iterator[NodeMessage]:
        report: HostReport = pickle.loads(pickled)
        before, client.report, client.heard_s = client.report, report, self._now_s
        client.note_carried_out(report.carried_out)
        if not (is_batching := self._is_batching):
            self._listen(client, with_orders=False)
        if report.breakdown is not None:
            yield from self._lose(client, f"failed with {report.breakdown}")
        elif client.workers and report.bytes_per_s != before.bytes_per_s:
            yield LinkMeasured(node=client.node, bytes_per_s=report.bytes_per_s)
        for message in report.messages:
            if not client.is_lost:
                yield from self._translate(client, message)
        if is_batching and not client.is_lost:
            yield NodeStatuses(statuses=report.statuses, lag_s=self._wait_s(len(self._busy)))
            # A call costs more than a few orders, so those that the report has led to go with it.
            self._listen(client, with_orders=True)

    def _translate(self, client: HostClient, message: HostMessage) -> Iterator[NodeMessage]:
        if isinstance(message, Done):
            yield with_reworded_failure(message, client)
        elif isinstance(message, AttemptStarted):
            yield AttemptStarted(attempt=message.attempt, worker=client.workers[message.worker])
        elif isinstance(message, SpoolsCopied):
            self._files.add_copies(message.extents, message.node)
        elif isinstance(message, AttemptStopped):
            client.note_stop(message.attempt)
        elif isinstance(message, FetchFailed):
            self._files.add_damage(message.failures.damaged)
            for node in message.failures.silent_nodes:
                yield from self._lose_one_of(client, self._files.clients[node])
            yield InputLost(attempt=message.attempt, lost=message.failures.lost_paths)
        elif isinstance(message, PeerUnreachable):
            yield from self._lose_one_of(client, self._files.clients[message.node])
        elif isinstance(message, Failed):
            if endpoint := message.failure.endpoint:
                self._store_links.check(client, endpoint, self._files.live_clients())
            yield replace(message, failure=reworded(message.failure, client))
        else:
            yield message

    def _lose_one_of(self, asker: HostClient, peer: HostClient) -> Iterator[NodeMessage]:
        """Of two nodes that cannot reach each other, gives up the one that fewer peers reach."""
        if asker.is_lost or peer.is_lost:
            return
        if peer.node == DRIVER:  # whose files everyone needs
            lost, other = asker, peer
        else:
            self._unreachable_peers[asker.ray_node].add(peer.ray_node)
            self._unreachable_peers[peer.ray_node].add(asker.ray_node)
            lost, other = sorted(
                (peer, asker), key=lambda end: -len(self._unreachable_peers[end.ray_node])
            )
        if lost.ray_node in self._blamed:  # or it would join, take work and lose it, without end
            lost.barred_until_s = time.monotonic() + _DEADLINES_BARRED * self._deadline_s
        self._blamed.add(lost.ray_node)
        yield from self._lose(lost, f"was cut off from {other}")

    def _bar_for_store(self, client: HostClient) -> None:
        """Its machine stays out, since each task that it took would wait a minute to fail."""
        client.barred_until_s = time.monotonic() + _DEADLINES_BARRED * self._deadline_s
        self._arrivals.put(partial(self._lose, client, "was cut off from the object store"))

    def _lose(self, client: HostClient, cause: str) -> Iterator[NodeMessage]:
        if client.is_lost:
            return
        client.lose()
        ray.kill(client.actor)
        if client.node == DRIVER:
            raise WorkerError(f"Ray's node on this machine {cause}")
        self._ring = [node for node in self._ring if node != client.node]
        for other in self._files.live_clients():
            self._send(other, UpdatePeers(lost=(client.node,)))
        yield NodeDeparted(node=client.node, name=str(client), cause=cause)


def _arrival_of(clients: list[HostClient]) -> PickledOrder:
    joined = {client.node: client.actor for client in clients}
    roots = {client.root: client.node for client in clients}
    return PickledOrder(UpdatePeers(joined=joined, roots=roots))
