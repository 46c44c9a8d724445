"""A worker process: runs one task at a time for its node, for as long as the node lives."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from unskew.errors import ConfigError
from unskew.operators.context import TaskContext
from unskew.operators.counters import take_counts
from unskew.operators.failures import describe_failure
from unskew.operators.rows import Instances
from unskew.runtime import role
from unskew.runtime.gauge import Gauge, map_gauges
from unskew.runtime.messages import (
    Announcement,
    Assignment,
    Brief,
    Done,
    Failed,
    Forget,
    frame,
    take_messages,
)
from unskew.runtime.pulse import beat
from unskew.shuffle.pickling import load_functions

_BEAT_INTERVAL_US = 50_000


class LoadedJob:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.instances = Instances()

    def enter(self) -> None:
        """Makes the process look as the driver's did when it submitted the job."""
        os.chdir(self.brief.folder)
        sys.path[:] = self.brief.module_path
        sys.argv[:] = self.brief.arguments
        for name in os.environ.keys() - self.brief.environment.keys():
            del os.environ[name]
        os.environ.update(self.brief.environment)

    @cached_property
    def functions(self) -> list[Any]:
        from importlib import invalidate_caches

        invalidate_caches()  # the job's modules may be newer than this process
        try:
            functions, self._classes = load_functions(self.brief.functions)
        except Exception as error:
            raise ConfigError(
                f"a worker cannot load the job's functions: {type(error).__name__}: {error}"
            ) from None
        return list(functions)


class Worker:
    def __init__(self, gauge: Gauge, replies: int) -> None:
        self._gauge = gauge
        self._replies = open(replies, "wb")  # noqa: SIM115 - open for the life of the process
        self._jobs: dict[int, LoadedJob] = {}
        self._entered: LoadedJob | None = None

    def handle(self, message: Brief | Assignment | Forget) -> None:
        if isinstance(message, Brief):
            self._jobs[message.job] = LoadedJob(message)
        elif isinstance(message, Assignment):
            self._reply(self._attempt(message))
        else:
            # A job that succeeded has closed them already; one that failed has its error.
            with contextlib.suppress(Exception):
                self._jobs.pop(message.job).instances.close()
            self._entered = None

    def _attempt(self, assignment: Assignment) -> Done | Failed:
        self._gauge.begin(assignment.attempt)
        take_counts()
        job, context = self._jobs[assignment.job], None
        try:
            if job is not self._entered:
                job.enter()
                self._entered = job
            context = TaskContext(
                job.functions,
                job.instances,
                job.brief.memory,
                assignment.attempt,
                assignment.may_retry,
                lambda work: self._gauge.add_work(work, time.monotonic() - started_s),
                lambda news: self._reply(Announcement(assignment.attempt, news)),
                self._gauge.leave_trace if assignment.trace else None,
            )
            started_s = time.monotonic()
            result = assignment.work.run(context)
            return Done(assignment.attempt, result, take_counts(), time.monotonic() - started_s)
        except BaseException as error:  # sys.exit() in user code is a failure like any other
            place = context.place if context else lambda: None
            return Failed(assignment.attempt, describe_failure(error, place))
        finally:
            if context:
                # It refers back to the context, and the cycle would keep a table's memory.
                del context.place

    def _reply(self, message: Done | Failed | Announcement) -> None:
        # Workers are ended by a kill, so what user code printed must be out by now.
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        self._replies.write(frame(message))
        self._replies.flush()


def _orders(pipe: int) -> Iterator[Any]:
    received = bytearray()
    while chunk := os.read(pipe, 1 << 16):
        received += chunk
        yield from take_messages(received)


def _keep_from_children(*pipes: int) -> None:
    """The node sees a worker die when its pipe closes, which a child's copy would prevent."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for pipe in pipes:
        os.set_inheritable(pipe, False)
        os.register_at_fork(after_in_child=partial(os.dup2, nowhere, pipe))


def main(gauges_path: str, *numbers: str) -> None:
    worker_id, parent, orders, replies = map(int, numbers)
    role.is_worker = True
    _keep_from_children(orders, replies)
    gauge = Gauge(map_gauges(gauges_path), worker_id)
    pulse = (gauge.numbers, parent, _BEAT_INTERVAL_US)
    threading.Thread(target=beat, args=pulse, daemon=True).start()
    worker = Worker(gauge, replies)
    # Every task needs this, so it loads while the driver is still preparing the first one.
    import unskew.operators.work  # noqa: F401

    with contextlib.suppress(BrokenPipeError):
        for message in _orders(orders):
            worker.handle(message)
    os.killpg(0, 9)  # the node is gone; take any children of user code along
