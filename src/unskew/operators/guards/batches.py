"""Guarded calls of `map_batches`, which narrow a failing batch down to its rows."""

from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa

from unskew.operators.conversions import records_of
from unskew.operators.counters import drop_unsettled_counts, settle_counts
from unskew.operators.fault_tolerance import CallLost, Setback
from unskew.operators.guards.copies import Subject
from unskew.operators.guards.rejections import Rejection
from unskew.operators.guards.steps import StepGuard, is_call_failure, is_retryable
from unskew.operators.tables.held_batches import HeldBatches

# Rows that have cost a worker are tried in this many parts next time.
_PARTS = 8


class BatchCalls:
    """A call's ordinals are those of its rows, since batches end elsewhere in each attempt."""

    def __init__(self, guard: StepGuard, call: Callable[[pa.Table], Iterator[pa.Table]]) -> None:
        self._guard, self._call, self._context = guard, call, guard.task.context
        self._first, self._last_rejected = 0, -1
        self.has_narrowed = False  # the latest batch, whose results then come in parts
        self._location_of_row: Callable[[int], object] = lambda row: None

    def results(
        self, batch: pa.Table, location_of_row: Callable[[int], object]
    ) -> Iterator[pa.Table]:
        self._location_of_row, first, self.has_narrowed = location_of_row, self._first, False
        yield from self._narrowed(batch, first, self._guard.task.tolerance.retries)
        self._first, self._guard.seen = first + len(batch), self._guard.seen + len(batch)
        self._guard.reach(self._first)
        for setback in self._guard.suspicions(first, len(batch)):
            if setback.first + setback.count <= self._first:
                self._require_culprit(setback)

    def _narrowed(self, rows: pa.Table, first: int, retries: int) -> Iterator[pa.Table]:
        guard, tolerance = self._guard, self._guard.task.tolerance
        if len(rows) == 1:
            return self._of_row(rows, first)
        suspicions = guard.suspicions(first, len(rows))
        if not tolerance.rejects and len(suspicions) > tolerance.retries:
            guard.fail(CallLost(suspicions[-1].error))
        narrowest = min((setback.count for setback in suspicions), default=0)
        if tolerance.rejects and suspicions and len(rows) > narrowest // _PARTS:
            return self._in_halves(rows, first)
        for failures in range(1, retries + 2):
            settle_counts()
            guard.mark.begin(guard.id, first, len(rows), None, 0)
            try:
                return self._held(rows)
            except BaseException as error:
                if not is_call_failure(error):
                    raise
                failure = error
            finally:
                guard.mark.end()
            drop_unsettled_counts()
            if failures > retries or not is_retryable(failure):
                break
            guard.back_off(failures, failure)
        if not tolerance.rejects:
            guard.fail(failure)
        return self._blamed(rows, first, failure)

    def _blamed(self, rows: pa.Table, first: int, failure: BaseException) -> Iterator[pa.Table]:
        location = self._context.location
        yield from self._in_halves(rows, first)
        if self._last_rejected < first:
            self._context.location = location
            failure.add_note("No row of the batch fails alone, so none can be rejected.")
            self._guard.fail(failure)

    def _in_halves(self, rows: pa.Table, first: int) -> Iterator[pa.Table]:
        self.has_narrowed = True
        half, retries = len(rows) // 2, self._guard.task.tolerance.retries
        halves = (rows[:half], first), (rows[half:], first + half)
        # One more try tells a passing fault from a bad row, whose back-offs would add up.
        return chain.from_iterable(self._narrowed(*each, min(1, retries)) for each in halves)

    def _of_row(self, row: pa.Table, ordinal: int) -> Iterator[pa.Table]:
        subject = Subject(lambda: records_of(row)[0])
        result = self._guard.call(ordinal, subject, lambda _: self._held(row))
        if not isinstance(result, Rejection):
            return result
        self._last_rejected, taken = ordinal, ordinal - self._first + 1
        self._guard.seen += taken  # for the moment, so that the step can be judged
        self._guard.reject(result, self._location_of_row(taken - 1), subject())
        self._guard.seen -= taken
        return iter(())

    def _held(self, rows: pa.Table) -> Iterator[pa.Table]:
        context = self._context
        return HeldBatches(self._call(rows), context.batch_memory, context.spare_path).batches()

    def _require_culprit(self, setback: Setback) -> None:
        """A batch that timed out has been tried in parts, and perhaps all of them passed."""
        tolerance = self._guard.task.tolerance
        is_excused = setback.kind != "timed out" or setback.count == 1 or tolerance.retries
        if not is_excused and self._last_rejected < setback.first:
            remedy = "though no row does alone; raise it, or lower `batch_size`"
            self._guard.fail(CallLost(f"{setback.error}, {remedy}"))
