"""`map`, `flat_map` and `filter` on records."""

from collections.abc import Iterator
from typing import Any

from unskew.frozen import frozen
from unskew.operators.base import MapOperator
from unskew.operators.context import TaskContext
from unskew.operators.lazy_imports import guarded_records
from unskew.operators.shuffle_operator import Flattened
from unskew.shuffle.lazy_results import is_kept

# These use generators, since the built-in map and filter would take a StopIteration from the
# function for the end of the data.


@frozen(eq=False)
class Map(MapOperator):
    name = "map"

    @property
    def is_one_to_one(self) -> bool:
        return not self.step

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.is_guarded:
            return guarded_records.results(self, stream, context, guarded_records.Shape.MAP)
        function = context.function(self.functions[0])
        return (function(record) for record in stream)


@frozen(eq=False)
class FlatMap(MapOperator):
    name = "flat_map"

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.is_guarded:
            shape = guarded_records.Shape.FLAT_MAP
            return Flattened.of(guarded_records.results(self, stream, context, shape))
        function = context.function(self.functions[0])
        return Flattened.of(function(record) for record in stream)


@frozen(eq=False)
class FilterRecords(MapOperator):
    name = "filter"
    makes_records = False

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.is_guarded:
            return guarded_records.results(self, stream, context, guarded_records.Shape.FILTER)
        function = context.function(self.functions[0])
        return (r for r in stream if (kept := function(r)) and (kept is True or is_kept(kept)))
