"""What tasks are told of an operation: plain data, which names the user's functions by place."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

if TYPE_CHECKING:
    from unskew.operators.context import TaskContext
    from unskew.operators.shuffles import ShuffleOperator


class MapOperator(Protocol):
    def apply(self, stream: Iterator[Any], context: "TaskContext") -> Iterator[Any]: ...


@dataclass(frozen=True)
class ListedRow:
    place: int

    def apply(self, stream: Iterator[Any], context: "TaskContext") -> Iterator[Any]:
        records: Iterator[Any] = context.functions[self.place].apply(stream, context.instances)
        return records


class OwnPlacement(NamedTuple):
    reducers: int | None  # None is one for each worker
    balances: bool  # buckets of keys by their sizes, or else it is Hadoop's


class ShuffleSpec:
    """Of a shuffle. Its traits are those of `ShuffleOperator`, for a job that may not load it."""

    name = ""
    is_sort = False
    descending = False
    is_divisible = False
    has_merge = False
    has_whole_tasks = False
    placement: OwnPlacement | None = None
    # Whether its reduce tasks give pieces of a table instead of records.
    gives_tables = False

    def build(self, context: "TaskContext", side: int = 0) -> "ShuffleOperator":
        """`side` is the input of a join that the task maps, or that drives it."""
        raise NotImplementedError

    def inspected(self, records: Iterator[Any], findings: set[Any]) -> Iterator[Any]:
        """A map task's records. What every reducer must know of them is added to `findings`."""
        return records

    def with_findings(self, findings: frozenset[Any]) -> Self:
        """For the reducers, with the findings of all the map tasks."""
        return self


class ListedShuffle(ShuffleSpec):
    def __init__(self, place: int, shuffle: "ShuffleOperator") -> None:
        self._place, self.name = place, shuffle.name
        self.is_sort, self.descending = shuffle.is_sort, shuffle.descending
        self.is_divisible, self.has_merge = shuffle.is_divisible, shuffle.has_merge
        self.has_whole_tasks, self.placement = shuffle.has_whole_tasks, shuffle.placement

    def build(self, context: "TaskContext", side: int = 0) -> "ShuffleOperator":
        shuffle: ShuffleOperator = context.functions[self._place]
        return shuffle
