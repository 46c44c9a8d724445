"""A cluster's nodes, with the methods that the coordinator calls on the one embedded `Node`.

A node that is given up is never heard again, so it cannot commit anything late.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

import ray

from unskew.backends.ray.calls import Answer
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.links import DRIVER, Link
from unskew.backends.ray.protocol import (
    FetchFailed,
    ForgetJob,
    HostMessage,
    HostReport,
    PeerUnreachable,
    ReleaseAttempt,
    SpoolsCopied,
    StartAttempt,
    UpdatePeers,
)
from unskew.backends.ray.shipping import with_callers_paths
from unskew.driver.coordinator import Departed, Lacking, NodeMessage
from unskew.errors import InputError, StorageError, WorkerError
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died
from unskew.node.protocol import Assignment, CutRequest, Done, Failed
from unskew.operators.failures import Failure
from unskew.scheduling import pacing
from unskew.scheduling.events import Kill, LinkMeasured, NodeJoined, Pause, Resume
from unskew.scheduling.pacing import LONGEST_STEP_S
from unskew.worker.job_spec import JobSpec
from unskew.worker.scratch_files import input_extents
from unskew.worker.sinks import Spooled
from unskew.worker.tasks import TaskResult, WorkResult

_LONGEST_WAIT_S = 0.1
# A node is given up just before its attempts would be, or they would run again on it.
_DEADLINE_SHARE = 0.8
_DEADLINES_WITHOUT_NODES = 6
_DEADLINES_BARRED = 75


class RayNodes:
    """Only `wake` and `join` may be called from other threads."""

    def __init__(self, files: ClusterFiles, timeout_s: float) -> None:
        self._files, self._deadline_s = files, _DEADLINE_SHARE * timeout_s
        self._arrivals: SimpleQueue[Callable[[], Iterator[NodeMessage]]] = SimpleQueue()
        self._by_worker: dict[int, Link] = {}
        self._by_attempt: dict[int, Link] = {}
        self._polled_s, self._deserted_s = time.monotonic(), 0.0
        # For each machine, the others that it could not reach or be reached by.
        self._unreachable_peers: dict[str, set[str]] = defaultdict(set)
        self._blamed: set[str] = set()  # the machines that were given up for that

    def wake(self) -> None:
        self._arrivals.put(lambda: iter(()))

    def join(self, link: Link) -> None:
        self._files.add_link(link)
        self._arrivals.put(partial(self._joined, link))

    def assign(self, worker: int, job_spec: JobSpec, assignment: Assignment) -> None:
        link = self._by_attempt[assignment.attempt] = self._by_worker[worker]
        if job_spec.job not in link.jobs:
            link.jobs[job_spec.job] = job_spec.environment
            link.send(job_spec)
        fetches = list(map(self._files.fetch_of, input_extents(assignment.work)))
        copy_to = DRIVER if assignment.is_for_driver else self._neighbour_of(link)
        link.send(
            StartAttempt(
                worker=worker - link.workers.start,
                assignment=assignment,
                fetches=fetches,
                copy_to=copy_to,
            )
        )

    def _neighbour_of(self, link: Link) -> int:
        others = [
            peer.node for peer in self._files.live_links() if peer.workers and peer is not link
        ]
        return min(others, key=lambda node: (node < link.node, node), default=DRIVER)

    def homes_of_classes(self, job: int) -> list[int]:
        links = self._files.live_links()
        return [
            link.node for link in links for _ in range(link.report.instance_holders.get(job, 0))
        ]

    def readings(self) -> Iterator[tuple[int, AttemptStatus]]:
        for attempt, link in self._by_attempt.items():
            if reading := link.report.statuses.get(attempt):
                yield attempt, reading

    def reading(self, attempt: int) -> AttemptStatus | None:
        link = self._by_attempt.get(attempt)
        return None if link is None else link.report.statuses.get(attempt)

    def request_cut(self, request: CutRequest) -> None:
        self._by_attempt[request.attempt].send(request)

    def pause(self, attempt: int) -> None:
        self._by_attempt[attempt].send(Pause(attempt=attempt))

    def resume(self, attempt: int, worker: int) -> None:
        link = self._by_attempt[attempt]
        link.send(Resume(attempt=attempt, worker=worker - link.workers.start))

    def release(self, attempt: int) -> None:
        if link := self._by_attempt.pop(attempt, None):
            link.send(ReleaseAttempt(attempt=attempt))

    def kill(self, attempt: int) -> Died:
        self._by_attempt.pop(attempt).send(Kill(attempt=attempt))
        return Died(attempt=attempt, cause="was killed")

    def forget(self, job: int) -> None:
        for link in self._files.live_links():
            if job in link.jobs:
                del link.jobs[job]
                link.send(ForgetJob(job=job))

    def kill_all(self) -> None:
        for attempt in list(self._by_attempt):
            self.kill(attempt)

    def poll(self, timeout_s: float | None) -> Iterator[NodeMessage]:
        """The attempts' messages, and the scheduler's events about nodes."""
        for link in self._files.live_links():
            link.flush(partial(self._arrive, self._confirmed))
        with contextlib.suppress(Empty):
            yield from self._arrivals.get(timeout=timeout_s or _LONGEST_WAIT_S)()
            for _ in range(self._arrivals.qsize()):
                yield from self._arrivals.get_nowait()()
        yield from self._pass_time()

    def _pass_time(self) -> Iterator[NodeMessage]:
        before_s, self._polled_s = self._polled_s, time.monotonic()
        elapsed_s, links = min(LONGEST_STEP_S, self._polled_s - before_s), self._files.live_links()
        for link in links:
            link.silent_s += elapsed_s
            # The driver's own host is given up only with the engine, so it gets longer.
            if link.silent_s > self._deadline_s * (1 if link.workers else _DEADLINES_WITHOUT_NODES):
                yield from self._lose(link, "fell silent")
        is_deserted = not any(link.workers for link in links)
        self._deserted_s = self._deserted_s + elapsed_s if is_deserted else 0
        if self._deserted_s > _DEADLINES_WITHOUT_NODES * self._deadline_s:
            self._deserted_s = 0
            yield WorkerError("every node of the cluster is lost, and none has joined since")

    def _arrive(
        self,
        handle: Callable[[Link, Answer], Iterator[NodeMessage]],
        link: Link,
        call: Future[Answer],
    ) -> None:
        """Ray's own thread calls this, so the work is left to the coordinator's."""

        def arrived() -> Iterator[NodeMessage]:
            if link.is_lost:
                return iter(())
            return self._lose(link, "died") if call.exception() else handle(link, call.result())

        self._arrivals.put(arrived)

    def _joined(self, link: Link) -> Iterator[NodeMessage]:
        links = self._files.live_links()
        link.send(UpdatePeers(joined={peer.node: peer.actor for peer in links}))
        for other in links:
            other.send(UpdatePeers(joined={link.node: link.actor}))
        self._by_worker.update(dict.fromkeys(link.workers, link))
        self._listen(link)
        if link.workers:
            yield NodeJoined(node=link.node, workers=link.workers)

    def _listen(self, link: Link) -> None:
        wait_s = pacing.report_wait_s(len(self._files.links), self._deadline_s)
        link.listen(wait_s, partial(self._arrive, self._heard))

    def _confirmed(self, link: Link, _: None) -> Iterator[NodeMessage]:
        link.confirm()
        return iter(())

    def _heard(self, link: Link, report: HostReport) -> Iterator[NodeMessage]:
        before, link.report, link.silent_s = link.report, report, 0
        self._listen(link)
        if report.breakdown is not None:
            yield from self._lose(link, f"failed with {report.breakdown}")
        elif link.workers and (speed := report.bytes_per_s) and speed != before.bytes_per_s:
            yield LinkMeasured(node=link.node, bytes_per_s=speed)
        for message in report.messages:
            if not link.is_lost:
                yield from self._message(link, message)

    def _message(self, link: Link, message: HostMessage) -> Iterator[NodeMessage]:
        if isinstance(message, SpoolsCopied):
            self._files.add_copies(message.paths, message.node)
        elif isinstance(message, FetchFailed):
            self._files.add_damage(message.failures.damaged)
            for node in message.failures.silent_nodes:
                yield from self._lose_one_of(link, self._files.links[node])
            yield Lacking(attempt=message.attempt, lost=message.failures.lost_paths)
        elif isinstance(message, PeerUnreachable):
            yield from self._lose_one_of(link, self._files.links[message.node])
        elif isinstance(message, Failed):
            yield replace(message, failure=_for_the_caller(message.failure, link))
        elif isinstance(message, Done):
            yield replace(message, result=_with_callers_failure(message.result, link))
        else:
            yield message

    def _lose_one_of(self, asker: Link, peer: Link) -> Iterator[NodeMessage]:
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

    def _lose(self, link: Link, cause: str) -> Iterator[NodeMessage]:
        if link.is_lost:
            return
        link.lose()
        ray.kill(link.actor)
        if link.node == DRIVER:
            raise WorkerError(f"Ray's node on this machine {cause}")
        for other in self._files.live_links():
            other.send(UpdatePeers(lost=(link.node,)))
        yield Departed(node=link.node, cause=f"was on {link}, which {cause}")


def _with_callers_failure(result: WorkResult, link: Link) -> WorkResult:
    """A task of `limit` returns its failure with the records before it."""
    if isinstance(result, TaskResult) and isinstance(spooled := result.written, Spooled):
        failure = spooled.failure and _for_the_caller(spooled.failure, link)
        return replace(result, written=replace(spooled, failure=failure))
    return result


def _for_the_caller(failure: Failure, link: Link) -> Failure:
    text = failure.message
    for environment in link.jobs.values():
        text = with_callers_paths(text, environment, link.root)
    location = f" (on {link})" if failure.kind in (InputError, StorageError) else ""
    return failure._replace(message=text + location)
