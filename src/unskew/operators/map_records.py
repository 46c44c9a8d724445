"""`map`, `flat_map` and `filter` on records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unskew.operators.base import MapOperator
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import Flattened
from unskew.shuffle.lazy_results import is_kept

# These use generators, since the built-in map and filter would take a StopIteration from the
# function for the end of the data.


@dataclass(frozen=True, eq=False)
class Map(MapOperator):
    name = "map"
    is_one_to_one = True

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        return (function(record) for record in stream)


@dataclass(frozen=True, eq=False)
class FlatMap(MapOperator):
    name = "flat_map"

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        return Flattened.of(function(record) for record in stream)


@dataclass(frozen=True, eq=False)
class FilterRecords(MapOperator):
    name = "filter"

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        return (r for r in stream if (kept := function(r)) and (kept is True or is_kept(kept)))
