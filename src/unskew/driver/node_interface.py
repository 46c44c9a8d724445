"""What the coordinator needs of a back end's nodes, and the messages that it gets from them."""

import threading
from collections.abc import Iterator, Mapping
from typing import Protocol

from unskew.errors import Error
from unskew.frozen import frozen
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died
from unskew.node.protocol import Announcement, Assignment, CutAnswer, CutRequest, Done, Failed
from unskew.scheduling import events
from unskew.worker.job_spec import JobSpec


class Nodes(Protocol):
    """The embedded `Node`, or all those of a cluster."""

    def assign(self, worker: int, job_spec: JobSpec, assignment: Assignment) -> None: ...
    def nodes_with_open_objects(self, job: int) -> list[int]: ...
    def statuses(self) -> Iterator[tuple[int, AttemptStatus]]: ...
    def status(self, attempt: int) -> AttemptStatus | None: ...
    def request_cut(self, request: CutRequest) -> None: ...
    def pause(self, attempt: int) -> None: ...
    def resume(self, attempt: int, worker: int) -> None: ...
    def release(self, attempt: int) -> None: ...
    def kill(self, attempt: int) -> Died: ...
    def abandon(self, attempt: int) -> threading.Event: ...
    def kill_all(self) -> None: ...
    def forget(self, job: int) -> None: ...
    def wake(self) -> None: ...
    def poll(self, timeout_s: float | None) -> Iterator["NodeMessage"]: ...


class QueueingNodes(Nodes, Protocol):
    """Only a cluster has nodes enough for queues."""

    def queue(self, node: int, job_spec: JobSpec, assignment: Assignment, first: bool) -> None: ...
    def recall(self, node: int) -> None: ...


@frozen(kw_only=True)
class NodeStatuses:
    """One node's heartbeats, by attempt. When many nodes are busy, each node's come as a batch."""

    statuses: Mapping[int, AttemptStatus]
    lag_s: float  # until its next


@frozen(kw_only=True)
class InputLost:
    """An attempt that could not start, for want of these scratch files."""

    attempt: int
    lost: list[str]


@frozen(kw_only=True)
class NodeDeparted:
    node: int
    name: str  # as messages give it
    cause: str


# What led to an event. The scheduler never sees it, but its commands may need what it holds.
Cause = Done | Failed | CutAnswer | Died | InputLost
NodeEvent = (
    events.NodeJoined | events.LinkMeasured | events.AttemptStarted | events.AttemptsRecalled
)
NodeMessage = Cause | Announcement | NodeEvent | NodeStatuses | NodeDeparted | Error
