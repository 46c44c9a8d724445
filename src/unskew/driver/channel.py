"""What a job's threads and the coordinator say to each other."""

import threading
from collections import Counter
from dataclasses import fields
from queue import SimpleQueue

from unskew.driver.recording import Recorder
from unskew.errors import Error
from unskew.frozen import frozen
from unskew.node.protocol import Done
from unskew.scheduling import events
from unskew.scheduling.scheduler import JobActivity
from unskew.worker.job_spec import JobSpec
from unskew.worker.tasks import Unpacked, Work

_INCIDENTS = ("retries", "steals", "backups", "checkpoints", "preemptions")


@frozen(kw_only=True)
class Submission:
    work: Work
    # The others are as in the scheduler's `Task`.
    cost: float
    worker: int | None = None
    may_cut: bool = False
    may_steal: bool = False
    may_back_up: bool = False
    is_one_key: bool = False
    is_reduce: bool = False
    ends_with_sort: bool = False
    memory: int = 0
    homes: tuple[int, ...] = ()
    is_bound: bool = False
    to_fetch: float = 0
    size: float = 0

    def task(self, id: int, job: int, phase: int) -> events.Task:
        terms = {field.name: vars(self)[field.name] for field in fields(self)[1:]}
        return events.Task(id=id, job=job, phase=phase, **terms)


@frozen(kw_only=True)
class Committed:
    task: int
    worker: int
    done: Done
    work: float
    busy_s: float
    ran: Work


@frozen(kw_only=True)
class Blocked:
    """The task is no longer the scheduler's."""

    task: int
    work: Work
    lost: list[str]


@frozen(kw_only=True)
class Announced:
    task: int
    news: Unpacked


@frozen(kw_only=True)
class Divided:
    head: events.Task
    tail: events.Task


TaskNews = Committed | Announced | Divided | Blocked
Inbox = SimpleQueue[TaskNews | Error]


class Channel:
    """A job's line to the coordinator. Each phase that is running has an inbox of its own."""

    job_spec: JobSpec  # given before the job starts

    def __init__(self) -> None:
        self.incidents = dict.fromkeys(_INCIDENTS, 0)
        self.recorder = Recorder()
        self.activity = JobActivity()
        self.homes_of_classes: list[int] = []
        self.phase_of_attempt: dict[int, int] = {}
        self.works: dict[int, Work] = {}
        self.launches: Counter[int] = Counter()  # by task
        self.ended = threading.Event()
        # One for each attempt that the job's end has cut short, which is set once that stops.
        self.stopping: list[threading.Event] = []
        self.error: Error | None = None
        self._inboxes: dict[int, Inbox] = {}

    def open_inbox(self, phase: int) -> Inbox:
        inbox = self._inboxes[phase] = Inbox()
        if self.error is not None:
            inbox.put(self.error)
        return inbox

    def close_inbox(self, phase: int) -> None:
        del self._inboxes[phase]

    def tell(self, task: events.Task, news: TaskNews) -> None:
        if (inbox := self._inboxes.get(task.phase)) is not None:
            inbox.put(news)

    def fail(self, error: Error) -> None:
        """Every phase raises the job's first error. It takes no lock: a signal handler calls it."""
        self.error = self.error or error
        for inbox in list(self._inboxes.values()):
            inbox.put(self.error)
