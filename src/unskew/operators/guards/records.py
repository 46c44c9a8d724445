"""Guarded calls of a function on each record, or on each key's values."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any

from unskew.operators.base import Operator
from unskew.operators.context import TaskContext
from unskew.operators.counters import settle_counts, unsettled_counts
from unskew.operators.guards.copies import is_constant, preserved
from unskew.operators.guards.entry import awaiting, concurrency, guard_of, pool_of
from unskew.operators.guards.marks import REJECTED, Calls, Yields
from unskew.operators.guards.marks import Shape as Shape
from unskew.operators.guards.rejections import NO_RECORD, Rejection
from unskew.operators.guards.steps import StepGuard
from unskew.operators.instances import Function
from unskew.shuffle.lazy_results import is_kept

# What a generator gives is held back up to this size, so that a failure can be undone in place.
_HELD_SIZE = 1 << 20
_RECORD_SIZE = 64


def results(
    operator: Operator, stream: Iterator[Any], context: TaskContext, shape: Shape
) -> Iterator[Any]:
    """Of the operator's one function, less those of the records that are rejected."""
    guard = guard_of(operator, context)
    function = awaiting(context.function(operator.functions[0]), operator, context)
    if (pool := pool_of(operator, guard)) is None:
        return calls_on(function, stream, guard, shape)
    return _pooled(pool, function, stream, guard, shape)


def calls_on(
    function: Function,
    stream: Iterator[Any],
    guard: StepGuard,
    shape: Shape,
    careful: Callable[[int, Any], Any] | None = None,
) -> Iterator[Any]:
    """`careful` makes each call once the task is careful, if the records are not the usual ones."""
    context = guard.task.context

    def on_failure(error: BaseException, ordinal: int, subject: Any, has_output: bool) -> None:
        is_group = shape == Shape.FLAT_MAP_PAIRS
        # The function may have changed its record, which only another attempt can show as it was.
        must_repeat = has_output or not (is_group or is_constant(subject))
        rejection = guard.judge(error, ordinal, subject, 1, must_repeat, is_repeatable=False)
        assert rejection is not None
        guard.reject(rejection, context.location(), NO_RECORD if is_group else subject)

    def call_with_care(ordinal: int, record: Any) -> Any:
        as_given, _ = preserved(record)
        run = partial(_run, function, record, as_given, shape, partial(held, guard, ordinal))
        if isinstance(result := guard.call(ordinal, record, run), Rejection):
            guard.reject(result, context.location(), as_given())
            return REJECTED
        return result

    careful = (careful or call_with_care) if guard.task.is_careful else None
    hooks = on_failure, careful, unsettled_counts, settle_counts
    calls = Calls(function, stream, shape, guard.mark, guard.id, *hooks)
    guard.also_seen = lambda: calls.seen
    return calls


def _run(
    function: Function,
    record: Any,
    as_given: Callable[[], Any],
    shape: Shape,
    hold: Callable[[Any, Iterable[Any]], Iterable[Any]],
    tries: int,
) -> Any:
    """A try after the first gets a copy, since the last one may have changed the record."""
    result = function(as_given() if tries else record)
    if shape == Shape.FLAT_MAP:
        return result if type(result) in (list, tuple) else hold(as_given(), result)
    return result if shape == Shape.MAP else is_kept(result)


def held(
    guard: StepGuard,
    ordinal: int,
    subject: Any,
    records: Iterable[Any],
    pooled_size: int | None = None,
) -> Iterable[Any]:
    """Runs a generator ahead, so that its failure can be undone in place and not by a setback.

    A later function may need a record before the generator goes on, as when it names a temporary
    file. Then only the first is taken, unless the user has asked for `concurrency`.
    """
    source, most_bytes = iter(records), _HELD_SIZE if guard.name == guard.task.last_step else 0
    first, has_more = first_copies(source, pooled_size or most_bytes)
    if not has_more:
        return first

    def on_failure(error: BaseException, ordinal: int, subject: Any, has_output: bool) -> None:
        failures = 1 + len(guard.suspicions(ordinal))
        guard.judge(error, ordinal, subject, failures, has_output=True, is_repeatable=False)

    used = guard.mark.end() if pooled_size is None else 0
    return chain(first, Yields(source, guard.mark, guard.id, ordinal, subject, on_failure, used))


def first_copies(records: Iterator[Any], most_bytes: int) -> tuple[list[Any], bool]:
    """A generator may change a record once it has yielded it. Returns whether more may follow."""
    copies, size = list[Any](), 0
    for record in records:
        copy, record_size = preserved(record) if most_bytes else (None, 0)
        if copy is None or (size := size + record_size + _RECORD_SIZE) >= most_bytes:
            return [*copies, record], True
        copies.append(copy())
    return copies, False


def all_copies(records: Iterable[Any]) -> list[Any]:
    return [preserved(record)[0]() for record in records]


def _pooled(
    pool: "concurrency.CallPool",
    function: Function,
    stream: Iterator[Any],
    guard: StepGuard,
    shape: Shape,
) -> Iterator[Any]:
    context, shown = guard.task.context, dict[int, Callable[[], Any]]()

    def call_on(ordinal: int, given: Any) -> "concurrency.Call":
        # The step before goes on meanwhile, and may use the same object for its next record.
        as_given = shown[ordinal] = preserved(given)[0]
        record = as_given()
        run = partial(
            _run,
            function,
            record,
            as_given,
            shape,
            partial(held, guard, ordinal, pooled_size=pool.held_size),
        )
        return concurrency.Call(ordinal, record, run, context.location())

    for call, result in pool.results(map(call_on, count(), stream)):
        as_given, guard.seen = shown.pop(call.ordinal), guard.seen + 1
        if isinstance(result, Rejection):
            guard.reject(result, call.location, as_given())
            yield from [False] if shape == Shape.ANSWER else []
        elif shape != Shape.FILTER:
            yield result
        elif result:
            yield call.subject


def with_sort_keys(
    key: Function, records: Iterator[Any], guard: StepGuard
) -> tuple[Iterator[Any], Function]:
    """The records whose key can be had, and a function that gives the latest one's key."""
    latest, guard.task.last_step = [None], guard.name

    def note_key(record: Any) -> bool:
        latest[0] = key(record)
        return True

    return calls_on(note_key, records, guard, Shape.FILTER), lambda _: latest[0]
