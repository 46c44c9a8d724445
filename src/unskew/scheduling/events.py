"""What the scheduler is told, and what it orders.

The events of one attempt first arrive in the order in which they happened. Beyond that, they may
be late or repeated. A node tells of an attempt's end before it tells of its worker's next start.
"""

from collections.abc import Sequence
from typing import Literal

from unskew.frozen import frozen

CutReason = Literal["steals", "checkpoints", "preemptions"]


@frozen(kw_only=True)
class Task:
    """What the scheduler needs to know of a task. The driver keeps the work itself."""

    id: int
    job: int
    cost: float  # an estimate of its work
    worker: int | None = None  # the only worker that may run it
    may_cut: bool = False
    may_steal: bool = False
    may_back_up: bool = False
    is_one_key: bool = False  # mostly one key, which cannot be divided
    is_reduce: bool = False
    ends_with_sort: bool = False  # of what it has read, which cannot be cut
    memory: int = 0  # the most that it can use, in percent of one worker's memory
    homes: tuple[int, ...] = ()  # its preferred nodes, which hold its data
    is_bound: bool = False  # it may run only on its home
    to_fetch: float = 0  # the bytes of its input that its home lacks
    slackness: float = 0  # FCS's count of recent preemptions, which a tail inherits
    size: float = 0  # the bytes that a node which holds none of its input must fetch
    opening_s: float = 0  # what it takes to start, which each of its tails takes again
    is_set_back: bool = False  # so it commits as soon as it can, in case that happens again
    phase: int = 0  # of its job; only the tasks of one phase share a unit of cost


@frozen(kw_only=True)
class NodeJoined:
    """The numbers of nodes and of workers are never reused."""

    node: int
    workers: range


@frozen(kw_only=True)
class NodeLost:
    """Its workers and attempts are lost with it, and need no `Kill`."""

    node: int


@frozen(kw_only=True)
class LinkMeasured:
    node: int
    bytes_per_s: float | None  # at which it fetches, over all its workers; None once that is stale


@frozen(kw_only=True)
class JobStarted:
    job: int
    retries: int  # how often a task may run again after an exception in user code
    backups: bool = False
    may_queue: bool = False  # whether its tasks may wait on the nodes


@frozen(kw_only=True)
class TasksAdded:
    """The tasks all belong to one job."""

    tasks: tuple[Task, ...]
    later_stages: int = 0  # those of the job that have yet to begin


@frozen(kw_only=True)
class JobEnded:
    job: int


@frozen(kw_only=True)
class HeartbeatReceived:
    """An attempt's totals. Time spent paused or waiting for maps is in neither of its times."""

    attempt: int
    work: float  # in the units of its task's cost
    busy_s: float
    fetched: float = 0
    fetch_s: float = 0
    # How old these totals are. An import, or a call that holds the GIL, keeps them from updating.
    unreported_s: float = 0


@frozen(kw_only=True)
class NodeReported:
    """The heartbeats of one node, which can be sent orders at no cost just now."""

    heartbeats: Sequence[HeartbeatReceived]
    lag_s: float  # about how long it will be until the next


@frozen(kw_only=True)
class AttemptStarted:
    """A node has given a free worker an attempt from its queue."""

    attempt: int
    worker: int


@frozen(kw_only=True)
class AttemptsRecalled:
    """The answer to `Recall`: these never started, and never will."""

    attempts: Sequence[int]


@frozen(kw_only=True)
class AttemptFinished:
    attempt: int
    output: float = 0  # the cost of reducing what it wrote to a shuffle


@frozen(kw_only=True)
class AttemptFailed:
    attempt: int
    retryable: bool


@frozen(kw_only=True)
class AttemptLost:
    """The attempt's process died."""

    attempt: int


@frozen(kw_only=True)
class AttemptSetBack:
    """One call ended the attempt. The next one knows of that call, so it will get further."""

    attempt: int


@frozen(kw_only=True)
class AttemptBlocked:
    """The attempt could not start, because its input is lost."""

    attempt: int


@frozen(kw_only=True)
class CutAccepted:
    """The attempt will do only the head of its task, and gives up the tail."""

    attempt: int
    number: int
    head_cost: float
    tail: int  # an id for the new task
    tail_cost: float


@frozen(kw_only=True)
class CutRefused:
    attempt: int
    number: int
    for_good: bool  # or else it was asked too early


@frozen(kw_only=True)
class Tick:
    """Time has passed, so deadlines and delays are due to be checked."""


@frozen(kw_only=True)
class Launch:
    attempt: int
    task: Task
    worker: int
    last_chance: bool  # the job fails if this attempt is lost too
    may_retry: bool  # the task runs again if user code raises
    is_backup: bool
    memory_share: float  # of what the task can use; less than 1 beside paused attempts
    failures: int = 0  # the task's attempts in which user code raised


@frozen(kw_only=True)
class Queue:
    """The node starts this attempt itself, once a worker is free. The rest is as in `Launch`."""

    attempt: int
    task: Task
    node: int
    last_chance: bool
    may_retry: bool
    failures: int


@frozen(kw_only=True)
class Dequeue:
    """A queued attempt has started on this worker. With none, its task waits here again."""

    attempt: int
    worker: int | None


@frozen(kw_only=True)
class Recall:
    """Asks a node for what is left in its queue."""

    node: int


@frozen(kw_only=True)
class RequestCut:
    """Asks an attempt to give up this share of what it has left. The answer repeats the number."""

    attempt: int
    number: int
    share: float


@frozen(kw_only=True)
class Divide:
    """The accepted cut counts: the task is now its head, and the tail is queued."""

    head: Task
    tail: Task
    reason: CutReason


@frozen(kw_only=True)
class Pause:
    """The attempt stops where it is. It keeps its memory, and its worker is free."""

    attempt: int


@frozen(kw_only=True)
class Resume:
    attempt: int
    worker: int  # of the same node


@frozen(kw_only=True)
class Commit:
    """This attempt's output counts. Its work and time are those of its last heartbeat."""

    attempt: int
    task: Task
    worker: int
    work: float
    busy_s: float


@frozen(kw_only=True)
class Kill:
    """The attempt is running, paused or queued."""

    attempt: int


@frozen(kw_only=True)
class Retry:
    """The attempt's output is void, and its task is queued again unless a twin is running it."""

    attempt: int
    task: Task


@frozen(kw_only=True)
class Withdraw:
    """The attempt is over and its task is forgotten. The job will submit the work afresh."""

    attempt: int
    task: Task


@frozen(kw_only=True)
class FailJob:
    attempt: int
    task: Task


Event = (
    NodeJoined
    | NodeLost
    | LinkMeasured
    | JobStarted
    | TasksAdded
    | JobEnded
    | HeartbeatReceived
    | NodeReported
    | AttemptStarted
    | AttemptsRecalled
    | AttemptFinished
    | AttemptFailed
    | AttemptLost
    | AttemptSetBack
    | AttemptBlocked
    | CutAccepted
    | CutRefused
    | Tick
)
Command = (
    Launch
    | Queue
    | Dequeue
    | Recall
    | RequestCut
    | Divide
    | Pause
    | Resume
    | Commit
    | Kill
    | Retry
    | Withdraw
    | FailJob
)
