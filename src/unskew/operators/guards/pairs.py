"""Guarded calls of `reduce`, `merge`, `combine` and `op`, which reject a whole key once.

A key that fails in a map task or in one of its slices has other values elsewhere. So its
`Rejection` travels on as a value, and the task that finishes the key rejects it. Only a careful
task looks for such values. One that is not careful leaves the calls to the kernels, and at the
first failure sets itself back, which makes the whole job careful.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import chain, count, islice
from types import BuiltinFunctionType
from typing import Any

from unskew.operators.base import Operator
from unskew.operators.context import TaskContext
from unskew.operators.fault_tolerance import UNKNOWN_CALL, CallLost
from unskew.operators.guards.entry import guard_of
from unskew.operators.guards.marks import REJECTED, Marked, MarkedGenerator, Shape
from unskew.operators.guards.records import all_copies, calls_on, held, with_sort_keys
from unskew.operators.guards.rejections import Rejection
from unskew.operators.guards.steps import StepGuard, is_call_failure, reraise
from unskew.operators.instances import Function
from unskew.operators.locations import KeyLocation
from unskew.operators.reduce_by_key import Fold
from unskew.operators.reduce_groups import GroupReducer, ReduceGroups, yielding
from unskew.operators.shuffle_operator import SortBuffers, fill_with_pairs
from unskew.operators.slices import Slices
from unskew.shuffle.packing import Packer
from unskew.shuffle.stream import Groups
from unskew.shuffle.values import pack, unpack

# Values that are kept for another try. With more, the task runs again instead.
_HELD_VALUES, _HELD_SIZE = 1 << 16, 1 << 20


class GuardedGroupReducer(GroupReducer):
    def __init__(self, spec: Operator, context: TaskContext, *functions: Any) -> None:
        super().__init__(*functions)
        self._calls = _KeyCalls(guard_of(spec, context), has_combiner=self.combines)
        self._order_guard = self._calls.guard.task.step(f"order_by of {spec.step}")

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        if (order_by := self.order_by) is not None:
            given = order_by

            def order_of(pair: Any) -> Any:
                is_pair = isinstance(pair, tuple | list) and len(pair) == 2
                return given(pair[1]) if is_pair else None  # the kernel refuses any other

            records, order_by = with_sort_keys(order_of, records, self._order_guard)
        fill_with_pairs(records, buffers, order_by, ReduceGroups.name)

    def combine(self, packer: Packer, groups: Groups) -> None:
        assert self.combiner is not None
        with self._calls.on_fast_path():
            packer.combine(groups, self._calls.combining(yielding(self.combiner, "combine")))

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        reducer = yielding(self.reducer, "reduce")
        self._calls.begin_reducing()
        if self.merger is None:
            return self._calls.reduced(reducer, groups)
        return self._reduce_and_merge(groups, slices)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        """All the slices are looked at first, since `merge` may leave some unread."""
        assert self.merger is not None
        try:
            values = slices.hold(key, ((key, value) for value in _unless_rejected(results)))
        except CallLost as lost:
            return self._calls.reject(key, Rejection.of(lost))
        yield from self._calls.finished(yielding(self.merger, "merge"), key, values)

    def _reduce_and_merge(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        assert self.merger is not None
        reducer, merger = yielding(self.reducer, "reduce"), yielding(self.merger, "merge")

        def on_slice(key: Any, values: Iterator[Any]) -> Iterator[Any]:
            return slices.hold(key, iter(reducer(key, values)))

        for key, values in groups:
            results = self._calls.on_key(on_slice, key, values)
            if groups.seal():
                slices.keep(groups, [results] if isinstance(results, Rejection) else results)
            elif isinstance(results, Rejection):
                self._calls.reject(key, results)
            else:
                yield from self._calls.finished(merger, key, results)


class GuardedFold(Fold):
    def __init__(self, spec: Operator, context: TaskContext, op: Function) -> None:
        super().__init__(op)
        self._op, self._calls = op, _KeyCalls(guard_of(spec, context), has_combiner=True)

    def combine(self, packer: Packer, groups: Groups) -> None:
        if self._calls.is_careful:
            return packer.combine(groups, lambda key, values: [(key, self._folded(key, values))])
        with self._calls.on_fast_path():
            return packer.fold(groups, self._calls.marked_op(self._op))

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        self._calls.begin_reducing()
        if not self._calls.is_careful:
            return self._on_fast_path(groups, slices)
        return self._on_careful_path(groups, slices)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        self._calls.begin_reducing()
        yield from self._finished(key, self._folded(key, results))

    def _on_fast_path(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        guard = self._calls.guard
        with self._calls.on_fast_path():
            for pair in groups.folded(self._calls.marked_op(self._op), slices.keep):
                guard.seen += 1
                yield pair

    def _on_careful_path(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        for key, values in groups:
            result = self._folded(key, values)
            if groups.seal():
                slices.keep(groups, [result])
            else:
                yield from self._finished(key, result)

    def _folded(self, key: Any, values: Iterator[Any]) -> Any:
        def timed(first: Any, second: Any) -> Any:
            self._calls.guard.mark.restart()
            return self._op(first, second)

        return self._calls.on_key(lambda _, values: reduce(timed, values), key, values)

    def _finished(self, key: Any, result: Any) -> Iterator[Any]:
        if isinstance(result, Rejection):
            self._calls.reject(key, result)
        else:
            self._calls.guard.seen += 1
            yield key, result


class _KeyCalls:
    def __init__(self, guard: StepGuard, has_combiner: bool) -> None:
        self.guard, self.is_careful = guard, guard.task.is_careful
        self._has_combiner, self._may_meet_rejections = has_combiner, False
        self._ordinals = count()
        self._marks_calls = guard.task.tolerance.rejects or guard.task.tolerance.timeout_s

    def begin_reducing(self) -> None:
        self._may_meet_rejections = self._has_combiner and self.is_careful

    def on_key(self, function: Function, key: Any, values: Iterator[Any]) -> Any:
        """One call, all of whose work `function` does before it returns, or its `Rejection`."""
        return self._call(next(self._ordinals), function, key, values)

    def finished(self, function: Function, key: Any, values: Iterator[Any]) -> Iterable[Any]:
        """What the last function on a key yields, or nothing if the key is rejected."""
        self.guard.seen += 1
        records = self._yielded(function, next(self._ordinals), (key, values))
        return () if records is REJECTED else records

    def reject(self, key: Any, rejection: Rejection) -> None:
        self.guard.seen += 1
        self.guard.reject(rejection, KeyLocation(key))

    def reduced(self, reducer: Function, groups: Iterator[Any]) -> Iterator[Any]:
        careful = partial(self._yielded, reducer)
        return chain.from_iterable(
            calls_on(reducer, groups, self.guard, Shape.FLAT_MAP_PAIRS, careful)
        )

    def combining(self, combiner: Function) -> Function:
        """For the kernel, inside `on_fast_path`."""
        if not self.is_careful:
            return self._marked_generator(combiner)

        def combine(key: Any, values: Iterator[Any]) -> Any:
            pairs = self.on_key(lambda *group: all_copies(combiner(*group)), key, values)
            return [(key, pairs)] if isinstance(pairs, Rejection) else pairs

        return combine

    def marked_op(self, op: Function) -> Function:
        """The kernel knows `operator.add`, which can neither hang nor crash."""
        is_watched = self._marks_calls and type(op) is not BuiltinFunctionType
        return Marked(op, self.guard.mark, self.guard.id) if is_watched else op

    @contextmanager
    def on_fast_path(self) -> Iterator[None]:
        """Around a kernel that calls the user's function itself."""
        try:
            yield
        except BaseException as error:
            if self.is_careful or not is_call_failure(error):
                raise
            if not self.guard.task.tolerance.rejects:
                self.guard.fail(error)
            self.guard.set_back(error, UNKNOWN_CALL)

    def _marked_generator(self, function: Function) -> Function:
        if not self._marks_calls:
            return function
        return MarkedGenerator(function, self.guard.mark, self.guard.id, reraise)

    def _yielded(self, function: Function, ordinal: int, group: tuple[Any, Iterator[Any]]) -> Any:
        def run(key: Any, values: Iterator[Any]) -> Iterable[Any]:
            return held(self.guard, ordinal, key, function(key, values))

        if isinstance(records := self._call(ordinal, run, *group), Rejection):
            self.guard.reject(records, KeyLocation(group[0]))
            return REJECTED
        return records

    def _call(self, ordinal: int, function: Function, key: Any, values: Iterator[Any]) -> Any:
        packed, is_repeatable = b"", True
        if self._may_meet_rejections:
            # Combined values are few, and the function might catch an error or stop before it.
            combined = list(values)
            if rejections := [value for value in combined if type(value) is Rejection]:
                self.guard.reach(ordinal + 1)
                return rejections[0]
            values = iter(combined)
        if self.guard.task.tolerance.retries:
            packed, _ = pack(values, _HELD_VALUES, _HELD_SIZE)
            following = list(islice(values, 1))
            values, is_repeatable = chain(following, values), not following

        def run(tries: int) -> Any:
            given = chain(unpack(packed), values) if packed else values
            return function(key, given)

        return self.guard.call(ordinal, key, run, is_repeatable)


def _unless_rejected(values: Iterator[Any]) -> Iterator[Any]:
    for value in values:
        if type(value) is Rejection:
            raise CallLost(*value)
        yield value
