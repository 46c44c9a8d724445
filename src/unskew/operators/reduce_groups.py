"""`reduce_groups`: a function on each key's values, with an optional combiner and `merge`."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from unskew.errors import RecordError
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, function_name
from unskew.operators.instances import Function
from unskew.operators.lazy_imports import guarded_pairs
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers, fill_with_pairs
from unskew.operators.shuffle_spec import HotKeys, ShuffleSpec
from unskew.operators.slices import Slices
from unskew.shuffle.packing import Packer
from unskew.shuffle.stream import Groups


@frozen(eq=False)
class ReduceGroups(ShuffleSpec):
    """Its functions are `reduce`, `combine`, `merge` and `order_by`. The last three may be None."""

    name = "reduce_groups"

    @property
    def is_divisible(self) -> bool:
        return self.functions[2] is not None

    @property
    def has_contract(self) -> bool:
        return self.is_divisible or self.functions[1] is not None

    @property
    def hot_keys(self) -> HotKeys:
        remedy = "give a `merge` that joins the results of `reduce` on slices of a key"
        return HotKeys(remedy=remedy, are_combined=self.functions[1] is not None)

    def describe(self) -> str:
        reduce, combine, merge, order_by = map(function_name, self.functions)
        return call_text(self.name, reduce, combine=combine, merge=merge, order_by=order_by)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        reduce, *others = self.functions
        functions: list[Any] = [context.functions[reduce], *map(context.given_function, others)]
        if self.is_guarded:
            return guarded_pairs.GuardedGroupReducer(self, context, *functions)
        return GroupReducer(*functions)

    def kernel_functions(self, is_reduce: bool) -> tuple[int | None, ...]:
        reduce, combine, merge, order_by = self.functions
        return (reduce, merge) if is_reduce else (combine, order_by)


class GroupReducer(ShuffleOperator):
    def __init__(
        self,
        reducer: Function,
        combiner: Function | None,
        merger: Function | None,
        order_by: Function | None,
    ) -> None:
        self.reducer, self.combiner, self.merger = reducer, combiner, merger
        self.order_by = order_by
        self.combines = combiner is not None
        self.checks_order = order_by is not None

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        fill_with_pairs(records, buffers, self.order_by, ReduceGroups.name)

    def combine(self, packer: Packer, groups: Groups) -> None:
        assert self.combiner is not None
        packer.combine(groups, yielding(self.combiner, "combine"))

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        reducer = yielding(self.reducer, "reduce")
        if self.merger is None:
            return chain.from_iterable(reducer(key, values) for key, values in groups)
        return self._reduce_and_merge(groups, slices)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        assert self.merger is not None
        yield from yielding(self.merger, "merge")(key, results)

    def _reduce_and_merge(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        assert self.merger is not None
        reducer, merger = yielding(self.reducer, "reduce"), yielding(self.merger, "merge")
        for key, values in groups:
            results = slices.hold(key, iter(reducer(key, values)))
            if groups.seal():
                slices.keep(groups, results)
            else:
                yield from merger(key, results)


def yielding(function: Function, role: str) -> Function:
    """Wraps a function to refuse `return key, total`, which would pass for two records."""
    generator_flag = 0x20
    if hasattr(function, "__code__") and function.__code__.co_flags & generator_flag:
        return function

    def checked(key: Any, values: Iterator[Any]) -> Any:
        result = function(key, values)
        is_one_record = isinstance(result, tuple | str | bytes | dict) and result != ()
        if is_one_record or not hasattr(result, "__iter__"):
            raise RecordError(
                f"{role} returned {result!r:.80}; it must yield its records, or return a list"
            )
        return result

    return checked
