"""`sort` on records."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, function_name
from unskew.operators.instances import Function
from unskew.operators.lazy_imports import guarded_records, guards
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers
from unskew.operators.slices import Slices
from unskew.operators.sort.spec import SortSpec
from unskew.shuffle.stream import Groups

if TYPE_CHECKING:
    from unskew.operators.guards.steps import StepGuard


@frozen(eq=False)
class Sort(SortSpec):
    """Its one function gives a record's sort key, and is None if the record is its own key."""

    reverses: bool

    @property
    def descending(self) -> bool:
        return self.reverses

    def describe(self) -> str:
        key = function_name(self.functions[0])
        return call_text(self.name, key, descending="True" if self.reverses else "")

    def bound(self, *schemas: Any) -> Self:
        """Records that were the rows of a table keep its schema, to become that table again."""
        return replace(self, output_schema=schemas[0])

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        guard = guards.guard_of(self, context) if self.is_guarded else None
        return RecordSorter(context.given_function(self.functions[0]), guard)

    def kernel_functions(self, is_reduce: bool) -> tuple[int | None, ...]:
        return () if is_reduce else self.functions


class RecordSorter(ShuffleOperator):
    checks_order = True

    def __init__(self, key: Function | None, guard: "StepGuard | None" = None) -> None:
        self.key, self._guard = key, guard

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        key = self.key
        if self._guard is not None and key is not None:
            records, key = guarded_records.with_sort_keys(key, records, self._guard)
        while buffers.current.add_sorted(records, key):
            buffers.spill()

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return groups.flattened()
