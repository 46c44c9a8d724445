"""`Engine(workers=0)`: the usual driver, whose tasks run in the thread that submitted the job.

They call the caller's own functions and not copies, so debuggers, profilers and mocks see them.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from unskew.backends.base import Backend, Configuration
from unskew.caller.environment import JobEnvironment
from unskew.driver.files import ScratchFiles
from unskew.driver.job_handle import JobHandle
from unskew.errors import ConfigError
from unskew.node.attempts import AttemptRunner
from unskew.node.heartbeat import AttemptStatus, Heartbeats
from unskew.node.node import Died
from unskew.node.protocol import Assignment, AttemptMessage, CutRequest
from unskew.operators.instances import Instances
from unskew.shuffle.pickling import keep_classes
from unskew.worker.job_spec import JobSpec

_POLL_S = 0.005
# Counters belong to the process, so its jobs take turns, on whichever engine.
_turn = threading.Lock()
_this_thread = threading.local()


class InlineBackend(Backend):
    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        assert configuration.memory is not None
        self.files, self.worker_memory = ScratchFiles(1), configuration.memory
        self._node = _InlineNode(self.scratch)
        keep_classes()
        self._start_coordinator(self._node, [range(1)], configuration, cleanup)

    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        return environment

    def dismiss(self, caller: str) -> None:
        """It has no processes."""

    def run(self, start: Callable[[], JobHandle], functions: list[Any]) -> JobHandle:
        """Returns once the job has ended."""
        if vars(_this_thread).get("is_in_job"):
            raise ConfigError("a job cannot be started inside a function of another job")
        with _turn:
            job, _this_thread.is_in_job = start(), True
            try:
                self._node.serve(job.finished, functions)
            except BaseException:
                job.is_awaited = True
                job.cancel()
                job.finished.wait()
                raise
            finally:
                _this_thread.is_in_job = False
        return job


class _InlineJob:
    def __init__(self, job_spec: JobSpec, functions: list[Any]) -> None:
        self.functions, self.instances = functions, Instances()
        self.memory, self.folder, self.tolerance = (
            job_spec.memory,
            job_spec.folder,
            job_spec.tolerance,
        )
        self.reads: set[str] | None = None

    def require_distinct_draws(self) -> None:
        """There are no copies of a random generator that could repeat each other."""


class _InlineNode:
    """The coordinator's thread calls all but `serve`. With one job at a time, nothing is paused."""

    def __init__(self, scratch: str) -> None:
        self._heartbeat = Heartbeats(scratch, 1).take()
        self._assigned: SimpleQueue[tuple[JobSpec, Assignment]] = SimpleQueue()
        self._messages: SimpleQueue[AttemptMessage | None] = SimpleQueue()
        self._attempts = AttemptRunner(self._heartbeat, self._messages.put, is_inline=True)
        self._wanted: set[int] = set()
        self._holds_classes = False

    def serve(self, finished: threading.Event, functions: list[Any]) -> None:
        job = None
        try:
            while not finished.is_set():
                try:
                    job_spec, assignment = self._assigned.get(timeout=_POLL_S)
                except Empty:
                    continue
                if assignment.attempt in self._wanted:
                    job = job or _InlineJob(job_spec, functions)
                    self._messages.put(self._attempts.run(assignment, job, lambda: None))
        finally:
            # A job that succeeded has closed them already; one that failed has its error.
            with contextlib.suppress(Exception):
                if job is not None:
                    job.instances.close()

    def assign(self, worker: int, job_spec: JobSpec, assignment: Assignment) -> None:
        self._holds_classes = job_spec.needs_closing and not assignment.closes
        self._wanted.add(assignment.attempt)
        self._assigned.put((job_spec, assignment))

    def nodes_with_open_objects(self, job: int) -> list[int]:
        return [0] * self._holds_classes

    def statuses(self) -> Iterator[tuple[int, AttemptStatus]]:
        return ((attempt, self.status(attempt)) for attempt in self._wanted)

    def status(self, attempt: int) -> AttemptStatus:
        """The clock stands in for a heartbeat, since a task may wait in a debugger for hours."""
        self._attempts.report()
        return replace(self._heartbeat.read(), beats=time.monotonic_ns())

    def request_cut(self, request: CutRequest) -> None:
        self._attempts.cut(request)

    def pause(self, attempt: int) -> None:
        raise AssertionError("there is no other job to pause it for")

    def resume(self, attempt: int, worker: int) -> None:
        raise AssertionError("nothing is paused")

    def release(self, attempt: int) -> None:
        self._wanted.discard(attempt)

    def kill(self, attempt: int) -> Died:
        """A thread cannot be killed, so its task is cut short."""
        self.release(attempt)
        self.request_cut(CutRequest(attempt=attempt, number=0, share=1))
        return Died(attempt=attempt, cause="was stopped")

    def abandon(self, attempt: int) -> threading.Event:
        """The job does not wait for it, since a signal's handler may be waiting in its thread."""
        self.kill(attempt)
        (stopped := threading.Event()).set()
        return stopped

    def kill_all(self) -> None:
        self._wanted.clear()

    def forget(self, job: int) -> None:
        self._holds_classes = False

    def wake(self) -> None:
        self._messages.put(None)

    def poll(self, timeout_s: float | None) -> Iterator[AttemptMessage]:
        with contextlib.suppress(Empty):
            if (message := self._messages.get(timeout=timeout_s)) is not None:
                yield message
