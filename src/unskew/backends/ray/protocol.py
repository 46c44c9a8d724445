"""What the driver and a host say to each other.

The driver sends batches of orders, and the host answers each call for a report with a `HostReport`.
On a large cluster, that call also brings the orders that the last report has led to. Orders and
reports number the workers of their node from 0. They travel as plain pickles, which cost the driver
much less than Ray's own.
"""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple, Protocol

from unskew.backends.ray.mirror import Fetch, FetchFailures, ReadReply, ReadRequest
from unskew.backends.ray.remote_calls import RemoteMethod
from unskew.frozen import frozen
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died
from unskew.node.protocol import Assignment, AttemptMessage, CutRequest, Done
from unskew.scheduling.events import AttemptsRecalled, AttemptStarted, Kill, Pause, Recall, Resume
from unskew.scratch_paths import Extent
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile
from unskew.worker.job_spec import JobSpec


@frozen(kw_only=True)
class UpdatePeers:
    joined: Mapping[int, "HostActor"] = field(default_factory=dict)  # by node
    roots: Mapping[str, int] = field(default_factory=dict)  # the scratch folders of those
    lost: tuple[int, ...] = ()


@frozen(kw_only=True)
class StartAttempt:
    """The host fetches the attempt's input, and then hands the attempt to a worker."""

    worker: int | None  # with none, it waits in the host's queue for the next that is free
    assignment: Assignment
    fetches: list[Fetch]  # of a span only its catalog, through which the host finds the runs
    moved_runs: Mapping[str, str]
    copy_to: int  # the node that gets a second copy of the attempt's spools
    is_first: bool = False  # in that queue


@frozen(kw_only=True)
class ReleaseAttempt:
    """The attempt is over, so its process may take another."""

    attempt: int


@frozen(kw_only=True)
class AbandonAttempt:
    """The attempt's job is over. The host answers with `AttemptStopped`."""

    attempt: int


@frozen(kw_only=True)
class ForgetJob:
    job: int


@frozen(kw_only=True)
class Discard:
    """No task will read these scratch files again."""

    paths: Sequence[str]


Order = (
    UpdatePeers
    | Discard
    | JobSpec
    | StartAttempt
    | Recall
    | CutRequest
    | Pause
    | Resume
    | ReleaseAttempt
    | Kill
    | AbandonAttempt
    | ForgetJob
)


class Batch(NamedTuple):
    """A threaded actor takes calls in any order, so the host goes by the numbers."""

    number: int  # from 1
    orders: Sequence[Order]


class PickledOrder:
    """An order for many hosts, which is pickled only once. It arrives as the order itself."""

    def __init__(self, order: Order) -> None:
        self._pickled = pickle.dumps(order)

    def __reduce__(self) -> tuple[object, ...]:
        return pickle.loads, (self._pickled,)


class Waits(NamedTuple):
    """How long a host holds a call for a report."""

    busy_s: float  # for urgent news, once it has an attempt
    idle_s: float  # for that in all
    linger_s: float  # after it, in case more follows


class ReportRequest(NamedTuple):
    waits: Waits
    batch: Batch | None


@frozen(kw_only=True)
class FetchFailed:
    """The attempt cannot go on, because some of its input did not arrive."""

    attempt: int
    failures: FetchFailures


@frozen(kw_only=True)
class PeerUnreachable:
    """The host and this node could not reach each other to copy a spool."""

    node: int


@frozen(kw_only=True)
class SpoolsCopied:
    """The node has a copy of these files. This comes before their attempt's `Done`."""

    extents: list[Extent]
    node: int


@frozen(kw_only=True)
class AttemptStopped:
    attempt: int


HostMessage = (
    AttemptMessage
    | Died
    | FetchFailed
    | PeerUnreachable
    | SpoolsCopied
    | AttemptStopped
    | AttemptStarted
    | AttemptsRecalled
)


def is_urgent(messages: Iterable[HostMessage], has_queue: bool) -> bool:
    """Whether a worker may idle, or a job wait, if these go only with the next heartbeat."""
    routine = (Done, AttemptStarted, SpoolsCopied) if has_queue else ()
    return not all(isinstance(message, routine) for message in messages)


@frozen(kw_only=True)
class HostReport:
    """The messages since the last report, and the host's state now."""

    messages: Sequence[HostMessage] = ()
    statuses: Mapping[int, AttemptStatus] = field(default_factory=dict)  # by attempt
    # For each job, how many processes hold instances of its classes.
    instance_holders: Mapping[int, int] = field(default_factory=dict)
    bytes_per_s: float | None = None  # at which it fetches, if that has been measured lately
    carried_out: int = 0  # the number of the last such batch
    breakdown: str | None = None  # the error that makes it unfit to go on


@frozen(kw_only=True)
class Greeting:
    root: str  # its scratch folder
    hostname: str
    version: str  # of unskew


class HostActor(Protocol):
    """Ray's handle to a `Host`."""

    greeting: RemoteMethod[[], Greeting]
    carry_out: RemoteMethod[[bytes], None]  # a `Batch`
    report: RemoteMethod[[bytes], bytes]  # a `ReportRequest`, and a `HostReport`
    close: RemoteMethod[[], None]
    dismiss: RemoteMethod[[str], None]
    read: RemoteMethod[[ReadRequest, bool], ReadReply]
    remove: RemoteMethod[[str], None]
    first_unseen: RemoteMethod[[Sequence[tuple[str, int]], Sequence[str]], str | None]
    connects_to: RemoteMethod[[str], bool]
    fetch: RemoteMethod[[Sequence[Fetch]], FetchFailures]
    prefetch: RemoteMethod[[Sequence[RunFile], Sequence[Bounds]], None]
