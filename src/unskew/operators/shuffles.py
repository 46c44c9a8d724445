"""The operations that shuffle. Each says how to fill a table, write it out and reduce it."""

import operator
from array import array
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import reduce
from itertools import chain
from typing import Any, Protocol

from unskew.errors import RecordError
from unskew.operators.recipes import OwnPlacement
from unskew.operators.rows import Flattened, Function
from unskew.operators.slices import Slices
from unskew.shuffle.keys import encode
from unskew.shuffle.packing import Packer
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.stream import Groups, Stream
from unskew.shuffle.tokens import add_lines, add_words


class SortBuffers(Protocol):
    current: SortBuffer

    def spill(self) -> None:
        """Writes the current table out as a run, and starts an empty one."""

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        """Tells of the records behind those that an operation combines before it adds them."""


class ShuffleOperator:
    name: str
    # Whether the output is in the order of the keys, and whether that is reversed.
    is_sort = False
    descending = False
    # Whether neighbouring keys or order values must be checked for being comparable.
    checks_order = False
    combines = False
    # Whether a key's values may be reduced in slices.
    is_divisible = True
    has_merge = False
    # Whether the result must not depend on how a user's function meets a key's values.
    has_contract = False
    # Whether a key may cost so much more than its size that its entries must be small.
    divides_heavy_keys = False
    # As in `Stream`.
    decode: Callable[[bytes], Any] | None = None
    # Whether its reduce tasks are never cut.
    has_whole_tasks = False
    # If it starts each key with its reducer's number, whatever the job's partitioner.
    placement: OwnPlacement | None = None

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        """Adds all the records to the current table, spilling it whenever it is full."""
        raise NotImplementedError

    def combine(self, packer: Packer, groups: Groups) -> None:
        raise NotImplementedError

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        raise NotImplementedError

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        """A divided key's records, from the results that `reduce` kept for its slices."""
        raise NotImplementedError

    def placed(self, reducers: int, table: "array[int] | None") -> "ShuffleOperator":
        """With a `placement`: itself for so many reducers, or with the reducer of each bucket."""
        raise NotImplementedError

    def weigh(self, record: Any, loads: "array[int]") -> None:
        """With a `placement` that balances: adds the record's load to its keys' buckets."""
        raise NotImplementedError

    def groups(self, stream: Stream) -> Groups:
        stream.decode = self.decode
        return Groups(stream, self.checks_order)

    def shown_key(self, key: Any) -> Any:
        """The key as the user's partition function gets it."""
        return key

    def label(self, key: Any) -> str:
        """The key as a report shows it."""
        key = self.shown_key(key)
        try:
            return (str.__str__(key) if isinstance(key, str) else repr(key))[:200]
        except Exception:  # such as an int with more digits than Python will print
            return f"<{type(key).__name__}>"


def fill_with_pairs(
    pairs: Iterator[Any], tables: SortBuffers, order_by: Function | None, name: str
) -> None:
    batches = pairs.iterables if isinstance(pairs, Flattened) else iter([pairs])
    rest = tables.current.add_pairs(batches, order_by, name)
    while rest is not None:
        tables.spill()
        rest = tables.current.add_pairs(chain([rest], batches), order_by, name)


class Fold(ShuffleOperator):
    name = "reduce_by_key"
    combines = True
    has_contract = True

    def __init__(self, op: Function | None) -> None:
        self.op = op

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        fill_with_pairs(records, tables, None, self.name)

    def combine(self, packer: Packer, groups: Groups) -> None:
        packer.fold(groups, self.op)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return groups.folded(self.op, slices.keep)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        assert self.op is not None
        yield key, reduce(self.op, results)


class Distinct(Fold):
    name = "distinct"
    has_contract = False

    def __init__(self) -> None:
        super().__init__(None)

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        pairs = ((_row_key(r), r) if isinstance(r, dict) else (r, None) for r in records)
        super().fill(pairs, tables)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return (key if row is None else row for key, row in super().reduce(groups, slices))

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        row = next(results)
        yield key if row is None else row


class _Mark(Enum):
    ROW = "tells a dict's items from a set of pairs"


def _row_key(row: dict[Any, Any]) -> Any:
    return _Mark.ROW, frozenset((name, encode(value)) for name, value in row.items())


class ReduceGroups(ShuffleOperator):
    name = "reduce_groups"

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
        self.is_divisible = self.has_merge = merger is not None
        self.has_contract = self.combines or self.has_merge

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        fill_with_pairs(records, tables, self.order_by, self.name)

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
    """Refuses `return key, total`, which would otherwise pass for two records."""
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


class Sort(ShuffleOperator):
    name = "sort"
    is_sort = True
    checks_order = True

    def __init__(self, key: Function | None, descending: bool) -> None:
        self.key, self.descending = key, descending

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        while tables.current.add_sorted(records, self.key):
            tables.spill()

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        return groups.flattened()


class OfBlocks(ShuffleOperator):
    """One whose records are blocks of text that a kernel takes apart."""

    def add(self, table: SortBuffer, block: memoryview) -> int | None:
        raise NotImplementedError

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        for block in records:
            rest = memoryview(block)
            while rest and (stop := self.add(tables.current, rest)) is not None:
                tables.spill()
                rest = rest[stop:]

    def label(self, key: Any) -> str:
        return bytes(key[:200]).decode("utf-8", "backslashreplace")


class WordCount(OfBlocks, Fold):
    name = "wordcount"
    has_contract = False

    def __init__(self) -> None:
        super().__init__(operator.add)

    def add(self, table: SortBuffer, block: memoryview) -> int | None:
        return add_words(table, block)


class SortLines(OfBlocks, Sort):
    checks_order = False

    def __init__(self, field: int, separator: int, numeric: bool, descending: bool) -> None:
        self.field, self.separator, self.numeric = field, separator, numeric
        self.descending = descending

    def add(self, table: SortBuffer, block: memoryview) -> int | None:
        return add_lines(table, block, self.field, self.separator, self.numeric)
