"""`reduce_by_key`, which folds a key's values in the map tasks and again in the reduce tasks."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from unskew.frozen import frozen
from unskew.operators.base import WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.instances import Function
from unskew.operators.lazy_imports import guarded_pairs
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers, fill_with_pairs
from unskew.operators.shuffle_spec import HotKeys, ShuffleSpec
from unskew.operators.slices import Slices
from unskew.shuffle.packing import Packer
from unskew.shuffle.stream import Groups


@frozen(eq=False)
class ReduceByKey(ShuffleSpec):
    name = "reduce_by_key"
    is_divisible = True
    has_contract = True
    hot_keys = HotKeys(are_folded=True)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        op = context.functions[self.functions[0]]
        return guarded_pairs.GuardedFold(self, context, op) if self.is_guarded else Fold(op)

    def kernel_functions(self, is_reduce: bool) -> tuple[int | None, ...]:
        return self.functions

    def writes_keys(self, written: WrittenColumns) -> bool:
        return written is None


class Fold(ShuffleOperator):
    """Folds each key's values with `op`. With no `op`, it keeps each key's first value."""

    combines = True

    def __init__(self, op: Function | None) -> None:
        self.op = op

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        fill_with_pairs(records, buffers, None, ReduceByKey.name)

    def combine(self, packer: Packer, groups: Groups) -> None:
        packer.fold(groups, self.op)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return groups.folded(self.op, slices.keep)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        assert self.op is not None
        yield key, reduce(self.op, results)
