"""Decides what becomes of a call that fails: another try, a reject, a setback or an error."""

import logging
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from random import SystemRandom
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self, TypeVar

from unskew.errors import Error, RecordError, UserCodeError
from unskew.formats.splits import BadRow
from unskew.operators.counters import drop_unsettled_counts, settle_counts
from unskew.operators.failures import is_debuggers
from unskew.operators.fault_tolerance import (
    ASYNC_MARKS,
    FIRST_JUDGED,
    UNKNOWN_CALL,
    AttemptAborted,
    CallLost,
    FaultTolerance,
    Retried,
    Setback,
    Tally,
)
from unskew.operators.guards.copies import digest_of
from unskew.operators.guards.marks import CallMark
from unskew.operators.guards.rejections import NO_RECORD, Rejection, RejectLog

if TYPE_CHECKING:
    from unskew.operators.context import TaskContext

_FIRST_BACK_OFF_S, _LONGEST_BACK_OFF_S = 0.05, 30.0
# A call that has lasted so many heartbeats may be about to time out.
_DIGESTED_AFTER = 2
_SETBACKS_BEFORE_A_WAIT, _CHECKPOINT_WAIT_S = 12, 0.2

Result = TypeVar("Result")


class Mark(Protocol):
    def begin(self, step: int, first: int, count: int, subject: object, used: int) -> None: ...
    def end(self) -> int: ...
    def set_digest(self, step: int, first: int, digest: int) -> None: ...


class TaskGuard:
    """The first of its `marks` is for the task's own thread, and the others for thread pools."""

    def __init__(
        self,
        context: "TaskContext",
        tolerance: FaultTolerance,
        marks: Iterable[tuple[memoryview, memoryview]],
    ) -> None:
        self.context, self.tolerance = context, tolerance
        self.marks = [CallMark(*memory) for memory in marks]
        # The step that reads the task's source, and whose ordinals therefore never vary.
        self.first_step = ""
        # The step whose records go to the sink, with no further function to see them.
        self.last_step = ""
        self.cut_asked = threading.Event()
        # An earlier step's, which passes through a later call that reads a long group.
        self.fatal_error: Exception | None = None
        # Ends the thread pools of a task that has not failed.
        self.cleanup = ExitStack()
        self.log = RejectLog(context.attempt, context.announce, self.tallies)
        self._steps: dict[str, StepGuard] = {}
        self._pools = 0
        # Until the latest setback is passed, a cut could move its call to an unwitting task.
        self.awaited = next(reversed(context.conditions.setbacks), None)
        if self.awaited and self.awaited.first == UNKNOWN_CALL:
            self.awaited = None

    @classmethod
    def unwatched(cls, context: "TaskContext") -> Self:
        """For `concurrency` in a job that tolerates nothing."""
        numbers = memoryview(bytearray(64)).cast("q")
        return cls(context, FaultTolerance(), [(numbers, numbers[-1:])] * 2)

    @property
    def is_careful(self) -> bool:
        """Whether calls take the slower way, in which more failures can be undone in place."""
        return self.context.conditions.is_careful or self.tolerance.retries > 0

    def step(self, name: str) -> "StepGuard":
        if name not in self._steps:
            self._steps[name] = StepGuard(self, name)
        return self._steps[name]

    def spare_mark(self, is_async: bool) -> CallMark:
        """Pools beyond the number of marks share one, and a call of theirs may be stopped late."""
        self._pools += 1
        index = min(self._pools, ASYNC_MARKS - 1) + ASYNC_MARKS * is_async
        return self.marks[min(index, len(self.marks) - 1)]

    def tallies(self) -> dict[str, Tally]:
        tallies = {name: step.tally() for name, step in self._steps.items()}
        return {name: tally for name, tally in tallies.items() if any(tally)}

    def note_digests(self) -> None:
        """The worker's listener calls this, so that a call which times out can be known again."""
        for mark in self.marks:
            if (call := mark.lacks_digest(_DIGESTED_AFTER)) is not None:
                mark.set_digest(*call[:2], digest_of(call[2]))


class StepGuard:
    def __init__(self, task: TaskGuard, name: str) -> None:
        self.task, self.name, self.mark = task, name, task.marks[0]
        self.id = zlib.crc32(name.encode(errors="replace"))
        setbacks = task.context.conditions.setbacks
        self.setbacks = [s for s in setbacks if s.step == self.id and s.first != UNKNOWN_CALL]
        # Its records or groups so far: these, and what the function gives.
        self.seen = 0
        self.also_seen: Callable[[], int] = lambda: 0
        self._rejected = self._retries = self._leading = 0
        self._lock = threading.Lock()

    def tally(self) -> Tally:
        return Tally(self.seen + self.also_seen(), self._rejected, self._retries, self._leading)

    def call(
        self,
        ordinal: int,
        subject: object,
        run: Callable[[int], Result],
        is_repeatable: bool = True,
        mark: Mark | None = None,
    ) -> Result | Rejection:
        """`run` gets the number of its own earlier tries, and must leave nothing if it raises."""
        mark, tries = mark or self.mark, 0
        digest = digest_of(subject) if self.setbacks else 0
        try:
            failures = self.admit(ordinal, digest)
        except CallLost as lost:
            return self._given_up(lost)
        while True:
            settle_counts()
            mark.begin(self.id, ordinal, 1, subject, 0)
            if digest:
                mark.set_digest(self.id, ordinal, digest)
            try:
                try:
                    return run(tries)
                finally:
                    mark.end()
            except BaseException as error:
                failures, tries = failures + 1, tries + 1
                rejection = self.judge(error, ordinal, subject, failures, False, is_repeatable)
                if rejection is not None:
                    return rejection

    def admit(self, ordinal: int, digest: int) -> int:
        """Returns how often the call has failed in earlier attempts, or raises if too often."""
        self.reach(ordinal + 1)
        if not self.setbacks:
            return 0
        singles = [setback for setback in self.setbacks if setback.count == 1]
        by_ordinal = [setback for setback in singles if setback.first == ordinal]
        by_digest = [setback for setback in singles if setback.digest == digest]
        is_first = self.name == self.task.first_step
        # One sign alone may mislead, since an earlier step may give other records this time.
        sure = [
            setback
            for setback in by_ordinal
            if setback.kind != "died" and (setback.digest == digest or is_first)
        ]
        # Any worker may be killed from outside, so the first death is not held against a call.
        strikes = max(sure, by_ordinal[1:], by_digest[1:], key=_tries)
        if (failures := _tries(strikes)) > self.task.tolerance.retries:
            raise CallLost(strikes[-1].error, strikes[-1].traceback)
        if failures:
            self.back_off(failures)
        return failures

    def reach(self, stop: int) -> None:
        """The step has taken the ordinals up to this one."""
        awaited = self.task.awaited
        if awaited and awaited.step == self.id and stop >= awaited.first + awaited.count:
            self.task.awaited = None
            # Otherwise the next setback could come before any checkpoint, again and again.
            if len(self.task.context.conditions.setbacks) >= _SETBACKS_BEFORE_A_WAIT:
                self.task.cut_asked.wait(_CHECKPOINT_WAIT_S)

    def suspicions(self, first: int, count: int = 1) -> Sequence[Setback]:
        return [setback for setback in self.setbacks if setback.overlaps(first, count)]

    def judge(
        self,
        error: BaseException,
        ordinal: int,
        subject: object,
        failures: int,
        has_output: bool,
        is_repeatable: bool,
    ) -> Rejection | None:
        """Of a call's latest failure. Returns None, after a pause, if it should be made again."""
        if not is_call_failure(error) or error is self.task.fatal_error:
            raise error
        drop_unsettled_counts()
        may_retry = failures <= self.task.tolerance.retries and is_retryable(error)
        rejection = None if may_retry else self._given_up(error)
        if has_output or (may_retry and not is_repeatable):
            tries = 1 if may_retry else self.task.tolerance.retries + 1
            self.set_back(error, ordinal, digest_of(subject), tries)
        if may_retry:
            self.back_off(failures, error)
        return rejection

    def set_back(
        self, error: BaseException, first: int, digest: int = 0, tries: int = 1
    ) -> NoReturn:
        told = Rejection.of(error)._asdict()
        raise AttemptAborted(
            Setback(kind="raised", step=self.id, first=first, digest=digest, tries=tries, **told)
        )

    def back_off(self, failures: int, error: BaseException | None = None) -> None:
        """There is no `error` if the call failed in an earlier attempt, which has told of it."""
        with self._lock:
            self._retries += 1
            is_first = self._retries == 1
        if error is not None:
            cause = f"a function raised {Rejection.of(error).error}"
            logging.getLogger("unskew").info("%s tries a call again, as %r", self.name, cause)
            if is_first:
                self.task.context.announce(Retried(cause))
        longest_s = min(_LONGEST_BACK_OFF_S, _FIRST_BACK_OFF_S * 2 ** min(failures - 1, 20))
        time.sleep(longest_s * SystemRandom().uniform(0.5, 1))

    def reject(
        self, rejection: Rejection, location: object, record: Any = NO_RECORD, **more: Any
    ) -> None:
        self._rejected += 1
        self._leading += self._rejected == self.tally().seen
        self.task.log.add(self.name, rejection, location, record, **more)
        if self._leading == self._rejected == FIRST_JUDGED:
            self.task.log.flush()

    def reject_rows(self, rows: Iterable[BadRow]) -> None:
        for location, problem, text in rows:
            self.seen += 1
            self.reject(Rejection(f"InputError: {problem}", ""), location, text)

    def fail(self, error: BaseException) -> NoReturn:
        """The call has had its tries, so its task is not run again."""
        self.task.context.may_retry = False
        if isinstance(error, CallLost):
            text = f"{self.name} failed with {error.error}\n\n{error.traceback}"
            raise UserCodeError(text.rstrip()) from None
        if isinstance(error, StopIteration):  # which would pass for the end of the records
            raise RuntimeError("a function raised StopIteration") from error
        raise error

    def _given_up(self, error: BaseException) -> Rejection:
        if not self.task.tolerance.rejects:
            self.fail(error)
        return Rejection.of(error)


def _tries(setbacks: Sequence[Setback]) -> int:
    return sum(setback.tries for setback in setbacks)


def is_call_failure(error: BaseException) -> bool:
    """Whether its record or group is to blame, and not a disk, an option or an interrupt."""
    if type(error).__module__ == Error.__module__:
        return isinstance(error, RecordError)
    is_signal = isinstance(error, KeyboardInterrupt | GeneratorExit | AttemptAborted)
    return not (is_signal or is_debuggers(error))


def reraise(error: BaseException, *_: object) -> NoReturn:
    """The failure hook of a call whose caller handles the error."""
    raise error


def is_retryable(error: BaseException) -> bool:
    return not (isinstance(error, RecordError) or (isinstance(error, CallLost) and error.is_final))
