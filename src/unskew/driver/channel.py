"""What a job's threads and the coordinator say to each other."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Container
from queue import SimpleQueue

from unskew.caller.logs import Notice
from unskew.driver.log_relay import LogRelay
from unskew.driver.recording import Recorder
from unskew.driver.rejects import Rejects
from unskew.errors import Error
from unskew.frozen import frozen
from unskew.node.node import Died
from unskew.node.protocol import Announcement, Assignment, Done, Failed, LongCall
from unskew.operators.failures import Failure
from unskew.operators.fault_tolerance import RejectBlock, Retried, Setback
from unskew.operators.large_group_advice import CallsSeen, with_fitting_contract
from unskew.operators.locations import Place
from unskew.reporting.terminal import printable
from unskew.scheduling import events
from unskew.scheduling.scheduler import JobActivity
from unskew.worker.job_spec import JobSpec
from unskew.worker.sinks import ToSpool
from unskew.worker.tasks import Close, Pipeline, Replay, Unpacked, Work

# So many attempts at a task may end because an object store is busy or out of reach.
MOST_OUTAGES = 4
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
    opening_s: float = 0

    def task(self, id: int, job: int, phase: int) -> events.Task:
        terms = vars(self).copy()
        del terms["work"]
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
    news: Unpacked | RejectBlock


@frozen(kw_only=True)
class Divided:
    head: events.Task
    tail: events.Task


TaskNews = Committed | Announced | Divided | Blocked
Inbox = SimpleQueue[TaskNews | Error]


class Channel:
    """A job's line to the coordinator. Each phase that is running has an inbox of its own."""

    job_spec: JobSpec  # given before the job starts

    def __init__(self, relay: LogRelay, name: str | None) -> None:
        self.relay, self._name = relay, name
        self.incidents = dict.fromkeys(_INCIDENTS, 0)
        self.recorder = Recorder()
        self.activity = JobActivity()
        self.later_stages = 0  # that have yet to begin
        self.nodes_with_open_objects: list[int] = []
        self.phase_of_attempt: dict[int, int] = {}
        self.works: dict[int, Work] = {}
        self.launches: Counter[int] = Counter()  # by task
        self.setbacks: dict[int, list[Setback]] = {}  # by task
        self._outages: Counter[int] = Counter()  # by task
        self.rejects: Rejects | None = None  # if the job keeps any
        # By attempt: each call that has lasted a while, and the time at which it began.
        self.long_calls: dict[int, tuple[Place, float]] = {}
        self.ended = threading.Event()
        # One for each attempt that the job's end has cut short, which is set once that stops.
        self.stopping: list[threading.Event] = []
        self.error: Error | None = None
        self._calls: dict[int, str] = {}  # by phase
        self._inboxes: dict[int, Inbox] = {}

    def log(self, level: int, text: str) -> None:
        """To the caller's logger `unskew`."""
        if self.job_spec.environment.loggers.tells(level):
            named = f"{self._name}: {text}" if self._name else text
            self.relay.put(Notice(level=level, text=printable(named)))

    def open_inbox(self, phase: int, shared: Inbox | None = None) -> Inbox:
        inbox = self._inboxes[phase] = shared or Inbox()
        if self.error is not None:
            inbox.put(self.error)
        return inbox

    def close_inbox(self, phase: int) -> None:
        del self._inboxes[phase]

    def tell(self, task: events.Task, news: TaskNews) -> None:
        if (inbox := self._inboxes.get(task.phase)) is not None:
            inbox.put(news)

    def assignment(self, order: events.Launch | events.Queue, memory_share: float) -> Assignment:
        task = order.task.id
        work = self.works[task]
        sink = work.sink if isinstance(work, Pipeline) else None
        earlier: tuple[Setback, ...] = ()
        is_careful = bool(self.setbacks)
        if isinstance(work, Replay):
            earlier = work.conditions.setbacks
            is_careful = work.conditions.is_careful or task in self.setbacks
        self.launches[task] += 1
        return Assignment(
            job=order.task.job,
            attempt=order.attempt,
            work=work,
            trace=order.last_chance,
            may_retry=order.may_retry,
            memory_share=memory_share,
            closes=isinstance(work, Close),
            is_for_driver=isinstance(sink, ToSpool) and sink.is_for_driver,
            earlier_attempts=self.launches[task] - 1,
            failures=order.failures,
            setbacks=(*earlier, *self.setbacks.get(task, ())),
            is_careful=is_careful,
        )

    def receive(self, task: events.Task, announcement: Announcement) -> None:
        attempt = announcement.attempt
        if isinstance(news := announcement.news, Unpacked | RejectBlock):
            self.tell(task, Announced(task=task.id, news=news))
        elif isinstance(news, Retried):
            self.recorder.retry_call(attempt, news.cause)
        elif isinstance(news, CallsSeen):
            if self._calls.get(task.phase) != "other":
                self._calls[task.phase] = news.calls
        elif not isinstance(news, LongCall):
            self.relay.put(news)
        elif news.place is None:
            self.long_calls.pop(attempt, None)
        else:
            self.long_calls[attempt] = news.place, time.monotonic() - news.age_s

    def forget_calls(self, but_of: Container[int]) -> None:
        for attempt in [attempt for attempt in self.long_calls if attempt not in but_of]:
            del self.long_calls[attempt]

    def sets_back(self, task: int, message: Died | Failed) -> bool:
        """Notes the calls or the store that are blamed. Returns whether the attempt is excused."""
        if isinstance(message, Failed) and message.failure.is_outage:
            self._outages[task] += 1
            return self._outages[task] < MOST_OUTAGES
        blamed = message.setbacks if isinstance(message, Died) else [message.setback]
        if not (setbacks := list(filter(None, blamed))):
            return False
        known = self.setbacks.setdefault(task, [])
        # Deaths at ever other calls are the task's, or they would never end.
        is_excused = any(new.kind != "died" or any(map(new.repeats, known)) for new in setbacks)
        known += setbacks
        return is_excused

    def note_retry(self, worker: int, cause: object) -> None:
        self.incidents["retries"] += 1
        if isinstance(cause, Died):
            self.log(logging.WARNING, f"worker {worker} {cause.cause}, so its task runs again")
        elif isinstance(cause, Failed):
            headline = cause.failure.message.partition("\n")[0]
            level = logging.WARNING if cause.failure.is_outage else logging.INFO
            self.log(level, f"a task of worker {worker} runs again after this: {headline}")

    def fail_task(self, task: events.Task, failure: Failure) -> None:
        message = with_fitting_contract(failure.message, self._calls.get(task.phase))
        self.fail(failure._replace(message=message).error())

    def fail(self, error: Error) -> None:
        """Every phase raises the job's first error. It takes no lock: a signal handler calls it."""
        self.error = self.error or error
        for inbox in list(self._inboxes.values()):
            inbox.put(self.error)
