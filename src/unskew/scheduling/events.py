"""What the scheduler is told, and what it orders."""

from dataclasses import dataclass
from typing import NamedTuple


class Task(NamedTuple):
    id: int
    job: int
    cost: float
    worker: int | None = None  # the only worker that may run it
    may_cut: bool = False
    may_steal: bool = False
    may_back_up: bool = False
    is_one_key: bool = False  # mostly one key, which cannot be divided


@dataclass(frozen=True)
class JobStarted:
    job: int
    retries: int  # how often a task may run again after an exception in user code
    backups: bool = False


@dataclass(frozen=True)
class TasksAdded:
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class JobEnded:
    job: int


@dataclass(frozen=True)
class Heartbeat:
    worker: int
    attempt: int  # the last one that the worker began
    work: float  # done so far in that attempt, in the units of its task's cost
    busy_s: float


@dataclass(frozen=True)
class AttemptFinished:
    attempt: int


@dataclass(frozen=True)
class AttemptFailed:
    attempt: int
    retryable: bool


@dataclass(frozen=True)
class CutAccepted:
    attempt: int
    head_cost: float
    tail: int  # an id for the new task
    tail_cost: float


@dataclass(frozen=True)
class CutRefused:
    attempt: int
    for_good: bool  # or else it was asked too early


@dataclass(frozen=True)
class WorkerLost:
    worker: int


@dataclass(frozen=True)
class Tick:
    pass


@dataclass(frozen=True)
class Launch:
    attempt: int
    task: Task
    worker: int
    last_chance: bool  # the job fails if this attempt's worker is lost too
    may_retry: bool  # the task runs again if user code raises
    is_backup: bool


@dataclass(frozen=True)
class Cut:
    """Asks the worker to give up this share of what its attempt has left."""

    attempt: int
    worker: int
    share: float


@dataclass(frozen=True)
class Divide:
    """The accepted cut counts: the task is now its head, and the tail is queued."""

    head: Task
    tail: Task
    is_steal: bool


@dataclass(frozen=True)
class Commit:
    """This attempt's output counts. Its work and time are those of its last heartbeat."""

    attempt: int
    task: Task
    worker: int
    work: float
    busy_s: float


@dataclass(frozen=True)
class KillWorker:
    """The worker's place is filled by a new process when it next gets a task."""

    worker: int


@dataclass(frozen=True)
class Retry:
    """The attempt's output is void, and its task is queued again unless a twin is running it."""

    attempt: int
    task: Task
    worker: int


@dataclass(frozen=True)
class FailJob:
    attempt: int
    task: Task
    worker: int


Event = (
    JobStarted
    | TasksAdded
    | JobEnded
    | Heartbeat
    | AttemptFinished
    | AttemptFailed
    | CutAccepted
    | CutRefused
    | WorkerLost
    | Tick
)
Command = Launch | Cut | Divide | Commit | KillWorker | Retry | FailJob
