"""Runs one attempt at a time, while another thread reports on it and cuts it.

The task's thread claims records before it hands them to user code. To answer a request for a cut,
the other thread picks a point beyond the last claim, or refuses. So a cut does not wait for user
code to return, unless that holds the GIL.

Each attempt writes files under its own name, and only those of committed attempts are ever read.
"""

import resource
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from unskew.caller.logs import Note
from unskew.errors import UserCodeError
from unskew.lazy import LazyModule
from unskew.node.heartbeat import Heartbeat
from unskew.node.long_calls import CallWatch
from unskew.node.protocol import (
    Announcement,
    Assignment,
    AttemptMessage,
    CutAnswer,
    CutRequest,
    Done,
    Failed,
)
from unskew.operators.context import TaskContext
from unskew.operators.counters import take_counts
from unskew.operators.failures import Failure, describe_failure, is_debuggers, users_error
from unskew.operators.fault_tolerance import AttemptAborted, FaultTolerance
from unskew.operators.instances import Instances
from unskew.operators.reader import SplittableReader

if TYPE_CHECKING:
    from unskew.operators.guards import steps as guards
else:
    guards = LazyModule("unskew.operators.guards.steps")  # most jobs tolerate nothing

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class RunnableJob(Protocol):
    """What an attempt needs of its job."""

    functions: list[Any]
    instances: Instances
    memory: int
    folder: str
    tolerance: FaultTolerance
    reads: set[str] | None

    def require_distinct_draws(self) -> None: ...


class AttemptRunner:
    def __init__(
        self, heartbeat: Heartbeat, send: Callable[[AttemptMessage], None], is_inline: bool = False
    ) -> None:
        """`is_inline` says that this is the caller's own process."""
        self._heartbeat, self._send, self._is_inline = heartbeat, send, is_inline
        # Held to send, and to use or change the running attempt.
        self.lock = threading.RLock()
        self._number: int | None = None
        self._running: TaskContext | None = None
        self._watch: CallWatch | None = None

    def run(
        self, assignment: Assignment, job: RunnableJob, enter: Callable[[], None]
    ) -> Done | Failed:
        """`enter` makes the process ready for the job."""
        self._heartbeat.begin(number := assignment.attempt)
        take_counts()
        self._number, context = number, None
        try:
            enter()
            self._running = context = self._context_of(assignment, job)
            self._watch = CallWatch(context)
            result = assignment.work.run(context)
            if context.guard is not None:
                context.guard.log.flush()
            job.require_distinct_draws()
            return Done(
                attempt=number,
                result=result,
                seconds=context.clock_s() - context.started_s,
                counters=take_counts(),
                shuffled_cost=context.shuffled_cost,
                conditions=context.conditions,
                side_files=tuple(context.side_files),
                duration_units=tuple(context.duration_units.items()),
                reads=frozenset(job.reads or ()),
                tallies=context.guard.tallies() if context.guard else {},
                peak_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT,
            )
        except AttemptAborted as set_back:
            failure = Failure(UserCodeError, set_back.setback.error, is_final=True)
            return Failed(attempt=number, failure=failure, setback=set_back.setback)
        except BaseException as error:  # sys.exit() in user code is a failure like any other
            return Failed(attempt=number, failure=self._failure_of(error, context))
        finally:
            with self.lock:
                self._watch = None
                self.report()
                self._number = self._running = None
            if context:
                # They refer back to the context, and the cycle would keep a table's memory.
                del context.location, context.location_of_row, context.reading, context.guard

    def report(self) -> None:
        with self.lock:
            if context := self._running:
                busy_s = (context.measured_s or context.clock_s()) - context.started_s
                self._heartbeat.set_work(context.reading.done() if context.reading else 0, busy_s)
                if context.guard is not None:
                    context.guard.note_digests()
                if self._watch is not None and (call := self._watch.news()) is not None:
                    context.announce(call)

    def cut(self, request: CutRequest) -> None:
        with self.lock:
            context = self._running
            reading = context.reading if context and context.attempt == request.attempt else None
            is_behind = context is not None and context.guard and context.guard.awaited
            can_cut = reading is not None and not is_behind and _can_cut_yet(reading, request.share)
            halves = reading.cut(request.share) if reading and can_cut else None
            if context and halves:
                context.source_cost = halves.head.cost
            if context and context.guard and can_cut:
                context.guard.cut_asked.set()
            is_too_early = reading is None or not can_cut or reading.may_be_cut_later()
            self._send(
                CutAnswer(
                    attempt=request.attempt,
                    number=request.number,
                    halves=halves,
                    is_too_early=is_too_early,
                )
            )

    def tell(self, note: Note) -> bool:
        """Returns whether an attempt is running, through which the note can reach its caller."""
        if (number := self._number) is not None:
            self._send(Announcement(attempt=number, news=note))
        return number is not None

    def _context_of(self, assignment: Assignment, job: RunnableJob) -> TaskContext:
        context = TaskContext(
            job.functions,
            job.instances,
            job.memory,
            assignment.memory_share,
            self._heartbeat.clock_s,
            assignment.attempt,
            assignment.may_retry,
            lambda news: self._send(Announcement(attempt=assignment.attempt, news=news)),
            self._heartbeat.leave_trace if assignment.trace else None,
        )
        context.earlier_attempts, context.failures = (
            assignment.earlier_attempts,
            assignment.failures,
        )
        context.job_folder, context.is_inline = job.folder, self._is_inline
        context.conditions = context.conditions._replace(
            setbacks=assignment.setbacks, is_careful=assignment.is_careful
        )
        if any(job.tolerance):
            context.guard = guards.TaskGuard(context, job.tolerance, self._heartbeat.marks())
        return context

    def _failure_of(self, error: BaseException, context: TaskContext | None) -> Failure:
        if self._is_inline and (isinstance(error, KeyboardInterrupt) or is_debuggers(error)):
            raise error
        failure = describe_failure(error, context.location if context else lambda: None)
        if self._is_inline and type(error) is not failure.kind:
            failure = failure._replace(cause=users_error(error))  # with its frames, for a debugger
        return failure._replace(is_final=context is not None and not context.may_retry)


def _can_cut_yet(reading: SplittableReader, share: float) -> bool:
    """Checkpoints and preemptions take all that is left, whatever that costs."""
    return reading.done() > 0 and (share == 1 or reading.is_worth_stealing(share))
