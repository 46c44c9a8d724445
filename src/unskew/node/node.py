"""A node: the worker processes of one machine. It never waits for any one of them.

The scheduler sees a fixed number of worker slots, and one process fills a slot at a time. There are
more processes than slots while attempts are paused, and while instances of a job's classes wait to
be closed. That job is then the process's owner: no other job may keep it busy or get it killed.

A process serves only one caller. If a job changes the process's global state, it serves only that
job. It exits as a Python program does when that job is forgotten or the caller is dismissed.

A process that dies is replaced. Its runs belong to the node, so they survive it.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from queue import SimpleQueue
from typing import NamedTuple

from unskew.frozen import frozen
from unskew.node.gpus import VISIBLE
from unskew.node.heartbeat import AttemptStatus, Heartbeats
from unskew.node.launcher import ForkServer, Launcher, worker_variables
from unskew.node.pipes import Pipes
from unskew.node.process import Process
from unskew.node.protocol import (
    Arrived,
    Assignment,
    AttemptMessage,
    Awaiting,
    CutRequest,
    Done,
    Failed,
    Forget,
    FromWorker,
    ProcessChanged,
    Retire,
    Warm,
)
from unskew.node.setbacks import fatal_calls, overdue_call
from unskew.operators.fault_tolerance import BEAT_S, Setback
from unskew.operators.locations import Place, place_of
from unskew.worker.exiting import EXIT_TIMEOUT_S
from unskew.worker.job_spec import JobSpec

# The owner of a process that is about to end.
_NO_JOB = -1
# Idle processes for each slot, which are kept for jobs that cannot share a process.
_MOST_SPARES = 4
# How long an abandoned attempt has to stop by itself. A claim takes 0.2 s at most.
_GRACE_S = 0.5


@frozen(kw_only=True)
class Died:
    attempt: int
    cause: str
    place: Place = Place()  # of the record or the key, if the attempt left a trace
    setbacks: tuple[Setback, ...] = ()  # the calls that may be to blame


class _Grace(NamedTuple):
    deadline_s: float
    stopped: threading.Event


class Node:
    """Only `wake`, `worker_variables` and `dismiss` may be called from other threads."""

    def __init__(
        self,
        workers: int,
        scratch: str,
        gpus: Sequence[str] = (),
        on_awaiting: Callable[[Awaiting], None] = lambda _: None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`gpus` has those of each slot, if any are reserved. `variables` is as in `Launcher`."""
        self._workers, self._gpus = workers, dict(enumerate(gpus))
        self._on_awaiting = on_awaiting
        self._heartbeats = Heartbeats(scratch, 3 * max(1, workers))
        self._launcher = Launcher(workers, variables)
        self._processes: dict[Process, None] = {}
        self._by_worker: dict[int, Process] = {}
        self._by_attempt: dict[int, Process] = {}
        self._abandoned: dict[Process, _Grace] = {}
        self._dismissals: SimpleQueue[tuple[str, threading.Event]] = SimpleQueue()
        self._dismissed: list[tuple[str, threading.Event]] = []
        self._calls_timed_s = 0.0
        self._pipes = Pipes()

    def worker_variables(self, callers: Mapping[str, str]) -> dict[str, str]:
        return worker_variables(callers, self._workers)

    def start_workers(self) -> None:
        for worker in range(self._workers):
            self._occupy(self._start(self._launcher.server()), worker)

    def assign(self, worker: int, job_spec: JobSpec, assignment: Assignment) -> None:
        process = self._process_for(worker, job_spec, assignment.closes)
        self._occupy(process, worker)
        process.gpus = process.gpus or self._gpus.get(worker)
        self._by_attempt[assignment.attempt], process.assignment = process, assignment
        process.tolerance = job_spec.tolerance
        process.owner = job_spec.job if job_spec.needs_closing and not assignment.closes else None
        if job_spec.job not in process.jobs:
            process.jobs.add(job_spec.job)
            process.caller, sources = job_spec.environment.caller, job_spec.environment.sources
            environment = job_spec.environment
            if sources == process.sources:
                environment = replace(environment, sources=b"")
            if process.gpus is not None:
                variables = environment.variables | {VISIBLE: process.gpus}
                environment = replace(environment, variables=variables)
            process.sources = sources
            self._pipes.send(process, replace(job_spec, environment=environment))
        self._pipes.send(process, assignment)
        if len(self._processes) > _MOST_SPARES * self._workers:
            self._keep_spares(_MOST_SPARES * self._workers)

    def processes_owned_by(self, job: int) -> int:
        return sum(process.owner == job for process in self._processes)

    def nodes_with_open_objects(self, job: int) -> list[int]:
        """The node of each process that holds classes of the job."""
        return [0] * self.processes_owned_by(job)

    def is_running(self, attempt: int) -> bool:
        return attempt in self._by_attempt

    def statuses(self) -> Iterator[tuple[int, AttemptStatus]]:
        return ((attempt, process.status()) for attempt, process in self._by_attempt.items())

    def status(self, attempt: int) -> AttemptStatus | None:
        process = self._by_attempt.get(attempt)
        return None if process is None else process.status()

    def request_cut(self, request: CutRequest) -> None:
        self._pipes.send(self._by_attempt[request.attempt], request)

    def tell_of_arrival(self, arrived: Arrived) -> None:
        self._pipes.send(self._by_attempt[arrived.attempt], arrived)

    def pause(self, attempt: int) -> None:
        process = self._by_attempt[attempt]
        process.pause()
        self._vacate(process)

    def resume(self, attempt: int, worker: int) -> None:
        process = self._by_attempt[attempt]
        self._occupy(process, worker)
        process.resume()

    def release(self, attempt: int) -> None:
        """The attempt is over. Its last message may have been on its way when it was paused."""
        if process := self._by_attempt.pop(attempt, None):
            process.assignment = None
            process.resume()

    def kill(self, attempt: int) -> Died:
        died = self._end(self._by_attempt[attempt])
        assert died is not None
        return died

    def abandon(self, attempt: int) -> threading.Event:
        """Ends an attempt whose job is over. The event is set once it no longer runs.

        A warm process is worth keeping, so its attempt is cut short as for a checkpoint. It is
        killed if that takes too long.
        """
        process, stopped = self._by_attempt[attempt], threading.Event()
        is_reusable = process.owner is None and process.changed_by is None
        if process.is_warm and is_reusable and not process.is_paused:
            del self._by_attempt[attempt]
            self._vacate(process)
            self._abandoned[process] = _Grace(time.monotonic() + _GRACE_S, stopped)
            self._pipes.send(process, CutRequest(attempt=attempt, number=0, share=1))
        else:
            self._end(process)
            stopped.set()
        return stopped

    def forget(self, job: int) -> None:
        for process in self._processes:
            if job in process.jobs:
                process.jobs.remove(job)
                # Closing may take long, so the process takes no more work.
                is_last = job in (process.owner, process.changed_by)
                self._pipes.send(process, Forget(job=job, is_last=is_last))
                if is_last:  # not even from this job, if it starts over
                    self._mark_ending(process)
        # One spare for each worker lets the next preemption start at once.
        self._keep_spares(self._workers, only_unused=True)

    def dismiss(self, caller: str) -> None:
        """Ends the processes of a caller that has no more jobs, and waits a while for that."""
        self._dismissals.put((caller, ended := threading.Event()))
        self.wake()
        ended.wait(EXIT_TIMEOUT_S)

    def wake(self) -> None:
        self._pipes.wake()

    def poll(self, timeout_s: float | None) -> Iterator[AttemptMessage | Died]:
        """Each attempt's messages, or its death. The caller may kill attempts as it goes."""
        for grace in self._abandoned.values():
            left_s = max(0, grace.deadline_s - time.monotonic())
            timeout_s = left_s if timeout_s is None else min(left_s, timeout_s)
        for process, chunk in self._pipes.receive(timeout_s):
            if chunk:
                for message in process.received.take_messages(chunk):
                    if process not in self._processes:
                        break
                    if isinstance(message, Warm):
                        process.is_warm = True
                    elif process in self._abandoned:
                        self._on_abandoned_message(process, message)
                    elif isinstance(message, Awaiting):
                        self._on_awaiting(message)
                    elif not isinstance(message, ProcessChanged):
                        yield message
                    elif process.assignment is not None:
                        process.changed_by = process.assignment.job
            elif died := self._end(process):
                yield died
        for process, grace in list(self._abandoned.items()):
            if time.monotonic() >= grace.deadline_s:
                self._end(process)
        yield from self._stop_overdue_calls()
        self._process_dismissals()

    def kill_all(self) -> None:
        for process in self._processes:
            process.kill()
        for process in list(self._processes):
            self._end(process)

    def close(self) -> None:
        try:
            for process in list(self._processes):
                (self._retire if process.assignment is None else self._end)(process)
            self._dismissals, self._dismissed = SimpleQueue(), []
            deadline_s = time.monotonic() + EXIT_TIMEOUT_S
            while self._processes and (left_s := deadline_s - time.monotonic()) > 0:
                list(self.poll(left_s))
        finally:
            self.kill_all()
            self._launcher.close()
        self._pipes.close()
        self._heartbeats.close()

    def _stop_overdue_calls(self) -> Iterator[Died]:
        if (now_s := time.monotonic()) - self._calls_timed_s < BEAT_S:
            return
        self._calls_timed_s = now_s
        for attempt, process in list(self._by_attempt.items()):
            timeout_s = process.tolerance.timeout_s
            setback = timeout_s and overdue_call(process.heartbeat, attempt, timeout_s)
            if setback and attempt in self._by_attempt:
                cause = "was stopped when a call timed out"
                yield replace(self.kill(attempt), cause=cause, setbacks=(setback,))

    def _on_abandoned_message(self, process: Process, message: FromWorker) -> None:
        if isinstance(message, ProcessChanged):
            self._end(process)
        elif isinstance(message, Done | Failed):
            process.assignment = None
            self._abandoned.pop(process).stopped.set()

    def _process_for(self, worker: int, job_spec: JobSpec, closes: bool) -> Process:
        job, caller, occupant = (
            job_spec.job,
            job_spec.environment.caller,
            self._by_worker.get(worker),
        )
        gpus = self._gpus.get(worker)
        is_next = occupant and occupant.owner == (job if job_spec.needs_closing else None)
        if (
            occupant
            and is_next
            and occupant.caller == caller
            and occupant.changed_by in (job, None)
            and occupant.gpus == gpus
        ):
            return occupant
        idle = [
            process
            for process in self._processes
            if process.assignment is None and (closes or process.gpus in (gpus, None))
        ]
        usable = [process for process in idle if process.owner == job] or [
            process
            for process in idle
            if process.owner is None
            and process.worker in (worker, None)
            and process.caller in (caller, None)
            and process.changed_by in (job, None)
        ]

        def preference(process: Process) -> tuple[bool, ...]:
            return process.changed_by == job, process.caller == caller, process is occupant

        chosen = max(usable, key=preference, default=None)
        if chosen is not None and chosen.caller is not None:
            return chosen
        server = self._launcher.server_for(job_spec.environment, job_spec.libraries)
        if chosen is not None and chosen.is_as_new(server):
            return chosen
        if chosen is not None:  # another fork is quicker than its imports
            self._end(chosen)
        return self._start(server)

    def _keep_spares(self, most: int, only_unused: bool = False) -> None:
        spares = [
            process
            for process in reversed(self._processes)
            if process.assignment is None and process.owner is None and process.worker is None
        ]
        for process in sorted(spares, key=lambda each: not each.jobs)[most:]:
            if not (only_unused and process.jobs):
                self._retire(process)

    def _retire(self, process: Process) -> None:
        if process.caller is None:
            self._end(process)
        elif process.owner != _NO_JOB:
            self._pipes.send(process, Retire())
            self._mark_ending(process)

    def _mark_ending(self, process: Process) -> None:
        process.owner = _NO_JOB
        process.jobs.clear()
        self._vacate(process)

    def _process_dismissals(self) -> None:
        while not self._dismissals.empty():
            self._dismissed.append(dismissal := self._dismissals.get())
            for process in self._processes:
                if process.caller == dismissal[0] and process.assignment is None:
                    self._retire(process)
        for caller, ended in list(self._dismissed):
            if all(process.caller != caller for process in self._processes):
                self._dismissed.remove((caller, ended))
                ended.set()
                self._start_spares()

    def _start_spares(self) -> None:
        """So that the next caller need not wait for its processes."""
        unused = sum(process.caller is None for process in self._processes)
        with contextlib.suppress(OSError):  # the task that needs one will report the error
            for _ in range(self._workers - unused):
                self._start(self._launcher.server())

    def _start(self, server: ForkServer) -> Process:
        process = Process(self._heartbeats.take(), server)
        self._processes[process] = None
        self._pipes.add(process)
        return process

    def _occupy(self, process: Process, worker: int) -> None:
        self._vacate(process)
        self._vacate(self._by_worker.get(worker, process))
        self._by_worker[worker], process.worker = process, worker

    def _vacate(self, process: Process) -> None:
        if process.worker is not None:
            del self._by_worker[process.worker]
            process.worker = None

    def _end(self, process: Process) -> Died | None:
        del self._processes[process]
        self._vacate(process)
        self._pipes.remove(process)
        grace = self._abandoned.pop(process, None)
        try:
            cause, assignment = process.end(), process.assignment
        finally:
            if grace is not None:
                grace.stopped.set()
        self._heartbeats.give_back(process.heartbeat)
        if assignment is None or grace is not None:
            return None
        del self._by_attempt[assignment.attempt]
        place = place_of(process.heartbeat.last_trace)
        blames = process.tolerance.rejects
        setbacks = fatal_calls(process.heartbeat, assignment.attempt, cause) if blames else ()
        return Died(attempt=assignment.attempt, cause=cause, place=place, setbacks=setbacks)
