"""The calls of a table's group function under `rejects`, `timeout`, `retries` or `concurrency`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING, Any

from unskew.errors import RecordError
from unskew.operators.counters import settle_counts, unsettled_counts
from unskew.operators.fault_tolerance import CallLost
from unskew.operators.guards.copies import Subject, digest_of
from unskew.operators.guards.entry import concurrency, guard_of, pool_of
from unskew.operators.guards.marks import Marked, Yields
from unskew.operators.guards.records import first_copies
from unskew.operators.guards.rejections import Rejection
from unskew.operators.guards.steps import StepGuard, reraise
from unskew.operators.map_groups.calls import FN, Calls, key_location
from unskew.operators.tables.result_buckets import FULL_LOAD
from unskew.operators.tables.results import Results

if TYPE_CHECKING:
    from unskew.operators.map_groups.calling import GroupCaller

# The row of a batch's keys whose call a pool's thread is making.
_group: ContextVar[int] = ContextVar("group")


class GroupCalls:
    def __init__(self, grouping: "GroupCaller") -> None:
        self._grouping, self._context = grouping, grouping.context
        self.guard = guard_of(grouping.spec, grouping.context)
        self._pool = pool_of(grouping.spec, self.guard)

    def run(self, index: int, calls: Calls, results: Results) -> Iterator[bool]:
        """As `GroupCaller._run_calls`."""
        is_pooled = self._pool is not None and index == FN and calls.fresh_view is not None
        yield from (self._pooled if is_pooled else self._in_turn)(index, calls, results)
        self._context.location = (
            partial(key_location, calls.keys, 0) if len(calls.keys) == 1 else lambda: None
        )

    def _in_turn(self, index: int, calls: Calls, results: Results) -> Iterator[bool]:
        context, grouping, guard = self._context, self._grouping, self.guard
        keys, view, first, on_slowest, group = (
            calls.keys,
            calls.view,
            calls.first,
            calls.on_slowest,
            0,
        )
        call = Marked(grouping.bind_key(index, keys, lambda: group), guard.mark, guard.id).at
        add, has_setbacks = results.add, bool(guard.setbacks)

        def location() -> object:
            return key_location(keys, group)

        subject, counts = Subject(location), calls.counts_groups
        context.location, timer = location, grouping.timer
        timer.start()
        context.leave_trace()
        for group, row_range in calls.row_ranges:
            if unsettled_counts:
                settle_counts()
            guard.seen += counts
            failure, yielded, is_due = None, None, has_setbacks
            if not has_setbacks:
                try:
                    yielded = add(call(first + group, view(*row_range), subject), group)
                except BaseException as error:
                    failure = error
                is_due = failure is not None or yielded is not None
            if is_due:
                tries = _Tries(guard, calls, results, group, subject)
                if (yield from tries.run(call, row_range, yielded, failure)) and len(keys) == 1:
                    break  # any further calls are on more slices of the rejected group
                context.location = location
            if on_slowest is not None:
                timer.lap(group, on_slowest)
            if results.load >= FULL_LOAD:
                yield True
                context.location = location
                timer.start()

    def _pooled(self, index: int, calls: Calls, results: Results) -> Iterator[bool]:
        assert self._pool is not None
        guard, keys, fresh_view = self.guard, calls.keys, calls.fresh_view
        assert fresh_view is not None
        function = self._grouping.bind_key(index, keys, _group.get)

        held_size, row_ranges = self._pool.held_size, dict[int, Sequence[Any]]()

        def run(group: int, row_range: Sequence[Any], rows: list[Any], tries: int) -> Any:
            _group.set(group)
            began_s = perf_counter()
            result = function(rows.pop() if rows else fresh_view(*row_range))
            if _is_generator(result):
                result = chain(first_copies(result, held_size)[0], result)
            return result, perf_counter() - began_s

        def planned() -> Iterator["concurrency.Call"]:
            for group, row_range in calls.row_ranges:
                location, row_ranges[group] = key_location(keys, group), row_range
                self._context.location = partial(key_location, keys, group)
                call = _viewed(run, group, row_range, calls.view)
                yield concurrency.Call(calls.first + group, location, call, location)

        for call, outcome in self._pool.results(planned()):
            guard.seen, group = guard.seen + calls.counts_groups, call.ordinal - calls.first
            row_range = row_ranges.pop(group)
            if not isinstance(outcome, Rejection) and _is_generator(outcome[0]):
                # This thread runs the rest of it, and any further try.
                _group.set(group)
                tries = _Tries(
                    guard, calls, results, group, Subject(partial(key_location, keys, group))
                )
                marked = Marked(function, guard.mark, guard.id).at
                yield from tries.run(marked, row_range, outcome[0], None)
            elif not isinstance(outcome, Rejection):
                outcome = self._added(outcome, calls, results, group)
            if isinstance(outcome, Rejection):
                calls.reject(guard, group, outcome)
            if results.load >= FULL_LOAD:
                yield True

    def _added(
        self, outcome: tuple[Any, float], calls: Calls, results: Results, group: int
    ) -> Rejection | None:
        result, seconds = outcome
        if calls.on_slowest is not None and self._grouping.timer.is_slowest(seconds):
            calls.on_slowest(group, seconds)
        try:
            results.add_yielded(result, group)
        except Exception as error:
            results.drop_group(group)
            return self.guard.judge(error, calls.first + group, None, 1 << 62, False, False)
        return None


class _Tries:
    """The rest of one call, once it is known to be more than a plain return."""

    def __init__(
        self, guard: StepGuard, calls: Calls, results: Results, group: int, subject: Subject
    ) -> None:
        self._guard, self._calls, self._results = guard, calls, results
        self._group, self._ordinal, self._subject = group, calls.first + group, subject
        self._has_output = calls.has_output

    def run(
        self,
        call: Callable[[int, Any, object], Any],
        row_range: Sequence[Any],
        yielded: Iterator[Any] | None,
        failure: BaseException | None,
    ) -> Generator[bool, None, bool]:
        """The first try has `yielded` or failed, or else is yet to be made. True is a reject."""
        guard, calls, results = self._guard, self._calls, self._results
        failures, view, fresh_view = 0, calls.view, calls.fresh_view or calls.view
        while True:
            before = results.count
            try:
                if failure is not None:
                    raise failure
                if yielded is None:
                    digest = digest_of(self._subject) if guard.setbacks else 0
                    failures = failures or guard.admit(self._ordinal, digest)
                    result = call(self._ordinal, view(*row_range), self._subject)
                    yielded = results.add(result, self._group)
                yield from self._drained(yielded or iter(()))
                return False
            except BaseException as error:
                failures, yielded, failure, view = failures + 1, None, None, fresh_view
                # A call that failed in an earlier attempt has given nothing in this one.
                has_output = self._has_output and not isinstance(error, CallLost)
                terms = self._ordinal, self._subject, failures, has_output, bool(calls.fresh_view)
                rejection = guard.judge(error, *terms)
            if rejection is not None:
                results.drop_group(self._group)
                calls.reject(guard, self._group, rejection)
                return True
            results.drop_from(before)

    def _drained(self, yielded: Iterator[Any]) -> Iterator[bool]:
        guard, results = self._guard, self._results
        for result in Yields(yielded, guard.mark, guard.id, self._ordinal, self._subject, reraise):
            results.add_yielded(result, self._group)
            if results.load >= FULL_LOAD:
                self._has_output = True
                yield False


def _is_generator(result: object) -> bool:
    return isinstance(result, Iterator) and not hasattr(result, "__arrow_c_stream__")


def _viewed(
    run: Callable[..., Any], group: int, row_range: Sequence[Any], view: Callable[..., Any]
) -> Callable[[int], Any]:
    """The task's own thread reads the rows. If they cannot be viewed, the call has failed."""
    try:
        return partial(run, group, row_range, [view(*row_range)])
    except RecordError as error:
        return partial(reraise, error)
