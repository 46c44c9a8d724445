"""`distinct` on records."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from unskew.frozen import frozen
from unskew.operators.base import (
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.distinct.spec import DistinctSpec
from unskew.operators.reduce_by_key import Fold
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers
from unskew.operators.slices import Slices
from unskew.shuffle.keys import encode
from unskew.shuffle.stream import Groups


@frozen(eq=False)
class Distinct(DistinctSpec):
    is_divisible = True

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _FirstOfEach()

    def writes_keys(self, written: WrittenColumns) -> bool:
        return written is None


class _FirstOfEach(Fold):
    def __init__(self) -> None:
        super().__init__(None)

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        pairs = ((_row_key(r), r) if isinstance(r, dict) else (r, None) for r in records)
        super().fill(pairs, buffers)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return (key if row is None else row for key, row in super().reduce(groups, slices))

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        row = next(results)
        yield key if row is None else row


class _Mark(Enum):
    ROW = "tells a dict's items from a set of pairs"


def _row_key(row: dict[Any, Any]) -> Any:
    return _Mark.ROW, frozenset((name, encode(value)) for name, value in row.items())
