"""A worker process: runs one task at a time for its node, for as long as the node lives."""

import contextlib
import os
import select
import sys
import threading
import time
from functools import cached_property, partial
from importlib import invalidate_caches
from queue import SimpleQueue
from typing import Any

from unskew import scratch_paths
from unskew.errors import ConfigError
from unskew.operators.context import TaskContext
from unskew.operators.counters import take_counts
from unskew.operators.failures import describe_failure
from unskew.operators.reading import Reading
from unskew.operators.rows import Instances
from unskew.runtime import process_reads, role
from unskew.runtime.gauge import BEAT_INTERVAL_US, Gauge, map_gauges
from unskew.runtime.messages import (
    Announcement,
    Assignment,
    Brief,
    CutAnswer,
    CutRequest,
    Done,
    Failed,
    Forget,
    frame,
    take_messages,
)
from unskew.runtime.modules import UserModules
from unskew.runtime.pulse import beat
from unskew.shuffle.pickling import JobClasses

# A thief waits while the listener waits for the GIL.
_SWITCH_INTERVAL_S = 0.0005


class LoadedJob:
    def __init__(self, brief: Brief, modules: UserModules) -> None:
        self.memory, self.modules, self._setting = brief.memory, modules, brief.setting
        self.instances = Instances()
        self.classes = JobClasses()
        self.reads: set[str] | None = set() if brief.resumes else None

    def enter(self) -> None:
        """Makes the process look as the driver's did when it submitted the job."""
        try:
            os.chdir(self._setting.folder)
        except OSError as error:
            raise ConfigError(f"a worker cannot enter the job's working folder: {error}") from None
        sys.path[:] = self._setting.module_path
        sys.argv[:] = self._setting.arguments
        for name in os.environ.keys() - self._setting.environment.keys():
            del os.environ[name]
        os.environ.update(self._setting.environment)
        time.tzset()
        # The job's modules may be new, and a relative folder on its path is now another one.
        invalidate_caches()
        self.classes.enter()
        process_reads.note_reads_in(self.reads)

    @cached_property
    def functions(self) -> list[Any]:
        try:
            functions, _ = self.classes.load(self._setting.functions)
        except Exception as error:
            raise ConfigError(
                f"a worker cannot load the job's functions: {type(error).__name__}: {error}"
            ) from None
        return list(functions)


class Worker:
    """Tasks run in the main thread. A second one listens, reports progress and makes cuts."""

    def __init__(self, gauge: Gauge, replies: int) -> None:
        self._gauge = gauge
        self._replies = open(replies, "wb")  # noqa: SIM115 - open for the life of the process
        self._orders: SimpleQueue[Brief | Assignment | Forget] = SimpleQueue()
        self._queued = self._handled = 0
        self._jobs: dict[int, LoadedJob] = {}
        self._entered: LoadedJob | None = None
        self._modules = UserModules(None)
        # Held to reply, and to use or change the running attempt.
        self._lock = threading.RLock()
        self._running: TaskContext | None = None

    def listen(self, pipe: int) -> None:
        received, poller = bytearray(), select.poll()
        poller.register(pipe, select.POLLIN)
        try:
            while True:
                if poller.poll(BEAT_INTERVAL_US / 1000 if self._handled < self._queued else None):
                    if not (chunk := os.read(pipe, 1 << 16)):
                        return
                    received += chunk
                for message in take_messages(received):
                    if isinstance(message, CutRequest):
                        self._cut(message)
                    else:
                        self._queued += 1
                        self._orders.put(message)
                self._report()
        except Exception as error:
            if not isinstance(error, BrokenPipeError):
                sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os.killpg(0, 9)  # take any children of user code along

    def work(self) -> None:
        while True:
            self._handle(self._orders.get())
            self._handled += 1

    def _handle(self, message: Brief | Assignment | Forget) -> None:
        if isinstance(message, Brief):
            scratch_paths.own_root = message.root
            origin = message.setting.caller, message.setting.folder, message.setting.module_path
            is_shared = not message.resumes and self._modules.suits(origin)
            modules = self._modules if is_shared else UserModules(origin)
            self._jobs[message.job] = LoadedJob(message, modules)
        elif isinstance(message, Assignment):
            self._reply(self._attempt(message))
        else:
            # A job that succeeded has closed them already; one that failed has its error.
            with contextlib.suppress(Exception):
                self._jobs.pop(message.job).instances.close()
            if self._entered:
                self._entered.classes.leave()
            self._entered = None
            if message.is_last:
                _flush_prints()
                os.killpg(0, 9)

    def _attempt(self, assignment: Assignment) -> Done | Failed:
        self._gauge.begin(assignment.attempt)
        take_counts()
        job, context = self._jobs[assignment.job], None
        try:
            if job is not self._entered:
                if self._entered:
                    self._entered.classes.leave()
                job.enter()
                self._modules.give_way_to(job.modules)
                self._entered, self._modules = job, job.modules
            self._running = context = TaskContext(
                job.functions,
                job.instances,
                job.memory,
                assignment.memory_share,
                self._gauge.clock_s,
                assignment.attempt,
                assignment.may_retry,
                lambda news: self._reply(Announcement(assignment.attempt, news)),
                self._gauge.leave_trace if assignment.trace else None,
            )
            context.earlier_attempts = assignment.earlier_attempts
            context.failures = assignment.failures
            result = assignment.work.run(context)
            seconds = context.clock_s() - context.started_s
            measures = seconds, context.shuffled_cost, context.conditions
            done = Done(assignment.attempt, result, take_counts(), *measures)
            return done._replace(
                side_files=tuple(context.side_files), reads=frozenset(job.reads or ())
            )
        except BaseException as error:  # sys.exit() in user code is a failure like any other
            place = context.place if context else lambda: None
            failure = describe_failure(error, place)
            is_final = context is not None and not context.may_retry
            return Failed(assignment.attempt, failure._replace(is_final=is_final))
        finally:
            with self._lock:
                self._report()
                self._running = None
            if context:
                # They refer back to the context, and the cycle would keep a table's memory.
                del context.place, context.place_of_row, context.reading

    def _report(self) -> None:
        with self._lock:
            if context := self._running:
                busy_s = (context.measured_s or context.clock_s()) - context.started_s
                self._gauge.set_work(context.reading.done() if context.reading else 0, busy_s)

    def _cut(self, request: CutRequest) -> None:
        with self._lock:
            context = self._running
            reading = context.reading if context and context.attempt == request.attempt else None
            is_ripe = reading is not None and _is_ripe(reading, request.share)
            halves = reading.cut(request.share) if reading and is_ripe else None
            if context and halves:
                context.source_cost = halves.head.cost
            self._send(CutAnswer(request.attempt, request.number, halves, is_too_early=not is_ripe))

    def _reply(self, message: Done | Failed | Announcement) -> None:
        _flush_prints()
        self._send(message)

    def _send(self, message: object) -> None:
        with self._lock:
            self._replies.write(frame(message))
            self._replies.flush()


def _is_ripe(reading: Reading, share: float) -> bool:
    """Checkpoints and preemptions take all that is left, whatever that costs."""
    return reading.done() > 0 and (share == 1 or reading.is_worth_stealing(share))


def _flush_prints() -> None:
    """Workers are ended by a kill, which would lose what user code has printed."""
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def _keep_from_children(*pipes: int) -> None:
    """The node sees a worker die when its pipe closes, which a child's copy would prevent."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for pipe in pipes:
        os.set_inheritable(pipe, False)
        os.register_at_fork(after_in_child=partial(os.dup2, nowhere, pipe))


def main(gauges_path: str, *numbers: str) -> None:
    slot, parent, orders, replies = map(int, numbers)
    role.is_worker = True
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    _keep_from_children(orders, replies)
    gauge = Gauge(gauges_path, map_gauges(gauges_path), slot)
    pulse = (gauge.numbers, parent, BEAT_INTERVAL_US)
    threading.Thread(target=beat, args=pulse, daemon=True).start()
    worker = Worker(gauge, replies)
    # Every task needs this, so it loads while the driver is still preparing the first one.
    import unskew.operators.work  # noqa: F401

    threading.Thread(target=worker.listen, args=(orders,), daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        worker.work()
