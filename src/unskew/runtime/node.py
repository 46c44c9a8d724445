"""A node: the worker processes of one machine. It never waits for any one of them.

A worker is a place that one process fills at a time. There are more processes than workers while
attempts are paused, and while a job's classes wait to be closed: a process that holds those serves
that job alone, so that no other job's task can keep it busy or get it killed.
"""

import contextlib
import os
import selectors
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from unskew.operators.failures import describe_place
from unskew.runtime.gauge import Gauges, Reading
from unskew.runtime.messages import Assignment, Brief, CutRequest, Forget, frame, take_messages
from unskew.runtime.process import Process
from unskew.runtime.resources import usable_cores

THREAD_POOLS = (
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_NO_JOB = -1


class Died(NamedTuple):
    attempt: int
    cause: str
    place: str  # the record or key, if the attempt left a trace


class Node:
    """Only `wake` and `environment` may be called from other threads."""

    def __init__(self, workers: int, scratch: str) -> None:
        self._workers = workers
        self._gauges = Gauges(scratch, 3 * max(1, workers))
        self._processes: dict[Process, None] = {}
        self._by_worker: dict[int, Process] = {}
        self._by_attempt: dict[int, Process] = {}
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def environment(self, callers: Mapping[str, str]) -> dict[str, str]:
        """With thread pools that do not oversubscribe, and one seed for hash()."""
        threads = str(max(1, usable_cores() // max(1, self._workers)))
        environment = dict.fromkeys(THREAD_POOLS, threads) | dict(callers)
        if not environment.get("PYTHONHASHSEED", "").isdigit():
            environment["PYTHONHASHSEED"] = "0"
        return environment

    def start_workers(self) -> None:
        for worker in range(self._workers):
            self._seat(self._start(), worker)

    def assign(self, worker: int, brief: Brief, assignment: Assignment) -> None:
        process = self._process_for(worker, brief)
        self._seat(process, worker)
        self._by_attempt[assignment.attempt], process.assignment = process, assignment
        process.owner = brief.job if brief.needs_closing and not assignment.closes else None
        if brief.job not in process.jobs:
            process.jobs.add(brief.job)
            self._send(process, brief)
        self._send(process, assignment)

    def processes_owned_by(self, job: int) -> int:
        return sum(process.owner == job for process in self._processes)

    def homes_of_classes(self, job: int) -> list[int]:
        """The node of each process that holds classes of the job."""
        return [0] * self.processes_owned_by(job)

    def is_running(self, attempt: int) -> bool:
        return attempt in self._by_attempt

    def readings(self) -> Iterator[tuple[int, Reading]]:
        return ((attempt, process.gauge.read()) for attempt, process in self._by_attempt.items())

    def reading(self, attempt: int) -> Reading | None:
        process = self._by_attempt.get(attempt)
        return None if process is None else process.gauge.read()

    def request_cut(self, request: CutRequest) -> None:
        self._send(self._by_attempt[request.attempt], request)

    def pause(self, attempt: int) -> None:
        process = self._by_attempt[attempt]
        process.pause()
        self._unseat(process)

    def resume(self, attempt: int, worker: int) -> None:
        process = self._by_attempt[attempt]
        self._seat(process, worker)
        process.resume()

    def release(self, attempt: int) -> None:
        """The attempt is over. Its last word may have been on its way when it was paused."""
        if process := self._by_attempt.pop(attempt, None):
            process.assignment = None
            process.resume()

    def kill(self, attempt: int) -> Died:
        died = self._end(self._by_attempt[attempt])
        assert died is not None
        return died

    def forget(self, job: int) -> None:
        for process in self._processes:
            if job in process.jobs:
                process.jobs.remove(job)
                # Closing may take long, so the process is no other job's again.
                self._send(process, Forget(job, is_last=process.owner == job))
                if process.owner == job:  # nor this one's, if it starts over
                    process.owner = _NO_JOB
        # One spare for each worker lets the next preemption start at once.
        idle = [each for each in self._processes if each.assignment is None and each.owner is None]
        for process in [each for each in idle if each.worker is None][self._workers :]:
            self._end(process)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b".")

    def poll(self, timeout_s: float | None) -> Iterator[Any]:
        """Each attempt's messages, or its death. The caller may kill attempts as it goes."""
        for key, _ in self._selector.select(timeout_s):
            process = key.data
            if process is None:
                os.read(self._woken, 1 << 16)
            elif process not in self._processes:
                continue
            elif key.fd == process.orders:
                self._flush(process)
            elif chunk := os.read(process.replies, 1 << 16):
                process.received += chunk
                yield from take_messages(process.received)
            elif died := self._end(process):
                yield died

    def kill_all(self) -> None:
        for process in self._processes:
            process.kill()
        for process in list(self._processes):
            self._end(process)

    def close(self) -> None:
        self.kill_all()
        self._selector.close()
        os.close(self._woken)
        os.close(self._waker)
        self._gauges.close()

    def _process_for(self, worker: int, brief: Brief) -> Process:
        seated = self._by_worker.get(worker)
        if seated and seated.owner == (brief.job if brief.needs_closing else None):
            return seated
        idle = [process for process in self._processes if process.assignment is None]
        usable = [process for process in idle if process.owner == brief.job] or [
            process
            for process in idle
            if process.owner is None and process.worker in (worker, None)
        ]
        return max(usable, key=lambda each: each is seated, default=None) or self._start()

    def _start(self) -> Process:
        process = Process(self._gauges.take(), self.environment(os.environ))
        self._processes[process] = None
        self._selector.register(process.replies, selectors.EVENT_READ, process)
        return process

    def _seat(self, process: Process, worker: int) -> None:
        self._unseat(process)
        self._unseat(self._by_worker.get(worker, process))
        self._by_worker[worker], process.worker = process, worker

    def _unseat(self, process: Process) -> None:
        if process.worker is not None:
            del self._by_worker[process.worker]
            process.worker = None

    def _end(self, process: Process) -> Died | None:
        del self._processes[process]
        self._unseat(process)
        for pipe in process.replies, process.orders:
            with contextlib.suppress(KeyError):
                self._selector.unregister(pipe)
        process.kill()
        cause, assignment = process.reap(), process.assignment
        self._gauges.give_back(process.gauge)
        if assignment is None:
            return None
        del self._by_attempt[assignment.attempt]
        place = describe_place(process.gauge.last_trace) if assignment.trace else ""
        return Died(assignment.attempt, cause, place)

    def _send(self, process: Process, message: Brief | Assignment | CutRequest | Forget) -> None:
        process.unsent += frame(message)
        self._flush(process)

    def _flush(self, process: Process) -> None:
        try:
            del process.unsent[: os.write(process.orders, process.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            process.unsent.clear()  # the other pipe tells of its death
        watched = process.orders in self._selector.get_map()
        if process.unsent and not watched:
            self._selector.register(process.orders, selectors.EVENT_WRITE, process)
        elif watched and not process.unsent:
            self._selector.unregister(process.orders)
