"""What a job's thread and the coordinator say to each other."""

import threading
from collections import Counter
from queue import SimpleQueue
from typing import Any, NamedTuple

from unskew.driver.recording import Recorder
from unskew.errors import Error
from unskew.node.protocol import Done
from unskew.scheduling import events
from unskew.scheduling.scheduler import Standing
from unskew.worker.job_spec import JobSpec
from unskew.worker.tasks import Work

_INCIDENTS = ("retries", "steals", "backups", "checkpoints", "preemptions")


class Submission(NamedTuple):
    work: Work
    cost: float
    # As in the scheduler's `Task`.
    worker: int | None = None
    may_cut: bool = False
    may_steal: bool = False
    may_back_up: bool = False
    is_one_key: bool = False
    is_reduce: bool = False
    memory: int = 0
    homes: tuple[int, ...] = ()
    is_bound: bool = False
    to_fetch: float = 0
    size: float = 0

    def task(self, id: int, job: int) -> events.Task:
        terms = self._asdict()
        del terms["work"]
        return events.Task(id=id, job=job, **terms)


class Committed(NamedTuple):
    task: int
    worker: int
    done: Done
    work: float
    busy_s: float
    ran: Work


class Blocked(NamedTuple):
    """The task is no longer the scheduler's."""

    task: int
    work: Work
    lost: list[str]


class Announced(NamedTuple):
    task: int
    news: Any


class Divided(NamedTuple):
    head: events.Task
    tail: events.Task


class Channel:
    """A job's line to the coordinator."""

    job_spec: JobSpec  # given before the job starts

    def __init__(self) -> None:
        self.inbox: SimpleQueue[Committed | Announced | Divided | Blocked | Error] = SimpleQueue()
        self.incidents = dict.fromkeys(_INCIDENTS, 0)
        self.recorder = Recorder()
        self.standing = Standing()
        self.homes_of_classes: list[int] = []
        self.last_attempt = 0
        self.works: dict[int, Work] = {}
        self.launches: Counter[int] = Counter()  # by task
        self.ended = threading.Event()
