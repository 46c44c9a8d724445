"""The aggregates that no fold can give: `nunique`, `median` and `quantile`.

The shuffle sorts each key's values of one column, with the nulls last. Then a quantile is a look at
two rows, and the distinct values are the changes from row to row. The workers share the sorting of
a hot key and the count of its changes, and one task then looks up the quantiles.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.buffers import Numbers, numbers_of, wrapped
from unskew.formats.arrow.column_names import caseless
from unskew.frozen import frozen
from unskew.operators.aggregate.functions import Aggregation, floats_of, result_field
from unskew.operators.aggregate.spec import aggregate_schema
from unskew.operators.base import RequiredColumns, WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text
from unskew.operators.shuffle_operator import KeyReducer, SortBuffers
from unskew.operators.shuffle_spec import SUMMARISE_PARTS, HotKeys, KeyPass
from unskew.operators.tables.arrays import taken, validity_of
from unskew.operators.tables.base import Ordering, all_written, written_keys
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups, group_starts
from unskew.operators.tables.multi_pass import (
    KERNEL_ROWS,
    MultiPassShuffle,
    even_bounds,
    kernel_slice,
)
from unskew.operators.tables.shuffling import TableShuffleSpec, lone_text_key, ordered_by
from unskew.shuffle.tables.keys import KeyColumns


class Statistic(NamedTuple):
    name: str
    quantile: float | None  # None counts the distinct values


@frozen(eq=False)
class OrderStatistics(TableShuffleSpec):
    name = "aggregate"
    hot_keys = HotKeys("the workers share the sorting of its values")
    is_divisible = True
    by: tuple[str, ...]
    column: str
    statistics: tuple[Statistic, ...]

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        last = KeyPass("merge", is_shared=False)
        counts_values = any(share is None for _, share in self.statistics)
        return (SUMMARISE_PARTS, last) if counts_values else (last,)

    @property
    def has_row_for_empty_input(self) -> bool:
        return not self.by

    def describe(self) -> str:
        named = (
            f"{name}={(self.column, *(['nunique'] if share is None else ['quantile', share]))!r}"
            for name, share in self.statistics
        )
        return call_text(self.name, columns_text(self.by), *named)

    def writes_keys(self, written: WrittenColumns) -> bool:
        return all_written(self.by, written)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written_keys(self.by, written)

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, self.column]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return caseless(self.named_columns(side))

    def _resolved(self) -> Self:
        [schema], [column] = self.input_schemas, self._keys([self.column])
        by = tuple(dict.fromkeys(self._keys(self.by)))
        fields = (
            pa.field(name, pa.int64() if share is None else _quantile_type(schema, column))
            for name, share in self.statistics
        )
        return replace(
            self, by=by, column=column, output_schema=aggregate_schema(schema, by, fields)
        )

    def coded_key(self, side: int) -> str | None:
        return lone_text_key(self.input_schemas[0], self.by, [Ordering(self.column)])

    def build(self, context: TaskContext, side: int = 0) -> "_SortedValuesShuffle":
        return _SortedValuesShuffle(self, context)


def _quantile_type(schema: pa.Schema, column: str) -> pa.DataType:
    field = schema.field(column)
    if kind_of(field) == DtypeKind.ORDERED:
        raise RecordError(f"the column {column!r} has ordered categories, which have no quantile")
    if types.is_timestamp(field.type):
        return field.type
    return result_field(Aggregation(column, column, "quantile"), schema).type


class _SortedValuesShuffle(MultiPassShuffle):
    longest_short = KERNEL_ROWS

    def __init__(self, spec: OrderStatistics, context: TaskContext) -> None:
        [given] = spec.input_schemas
        schema = pa.schema(given.field(name) for name in dict.fromkeys([*spec.by, spec.column]))
        super().__init__(schema, KeyColumns.of(schema, spec.by), context)
        self.spec, self.order = spec, ordered_by(schema, [Ordering(spec.column)])
        self.earlier_passes = len(spec.key_passes) - 1

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        tables = (table.select(self.schema.names) for table in records)
        # A null makes sure that a table with no keys and no rows has its one group.
        null = pa.table({self.spec.column: pa.nulls(1, self.schema.types[-1])})
        super().fill(tables if self.spec.by else chain(tables, [null]), buffers)

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        values, starts = read.table.select([self.spec.column]), np.array(read.bounds[:-1])
        valid, is_new = validity_of(values[0]), np.zeros(len(values), bool)
        is_new[starts] = is_new[group_starts(values)] = True
        yield self.results(
            taken(read.table, starts),
            np.add.reduceat(valid, starts, dtype=np.int64),
            lambda: np.add.reduceat(is_new & valid, starts, dtype=np.int64),
            lambda places: taken(values[0], starts + places).combine_chunks(),
        )

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> KeyReducer:
        if len(earlier) < self.earlier_passes:
            return _DistinctCounter(rows, self.spec.column)
        return _QuantileReducer(rows, self, earlier)

    def results(
        self,
        firsts: pa.Table,
        counts: Numbers,
        distinct: Callable[[], Numbers],
        values_at: Callable[[Numbers], pa.Array],
    ) -> pa.Table:
        """For each group: its first row, how many values it has, and those at a place in each."""
        columns = [firsts[name] for name in self.spec.by]
        for _, share in self.spec.statistics:
            if share is None:
                columns.append(wrapped(distinct()))
                continue
            places = np.maximum(0, counts - 1) * share
            below, above = (values_at(to(places).astype(np.int64)) for to in (np.floor, np.ceil))
            columns.append(_between(below, above, places % 1))
        return pa.Table.from_arrays(columns, schema=self.spec.output_schema)


def _between(below: pa.Array, above: pa.Array, shares: Numbers) -> pa.Array:
    valid = validity_of(below)
    if types.is_temporal(below.type):
        # Unsigned, since a signed difference could overflow.
        start, stop = (np.where(valid, numbers_of(end, np.uint64), 0) for end in (below, above))
        return wrapped(start + ((stop - start) * shares).round().astype("u8"), below.type, valid)
    low, high = floats_of(below), floats_of(above)
    with np.errstate(all="ignore"):
        return wrapped(np.where(low == high, low, low * (1 - shares) + high * shares), valid=valid)


class _DistinctCounter:
    """A `KeyReducer` that counts, for each slice, the values that differ from the one before."""

    drops_key = False

    def __init__(self, rows: GroupRows, column: str) -> None:
        self._rows, self._column = rows, column

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, kernel_slice(self._rows), len(self._rows))

    def reduce(self, bounds: Sequence[int]) -> Iterator[int]:
        for start, stop in pairwise(bounds):
            values = self._rows.table(max(0, start - 1), stop).select([self._column])
            yield int(validity_of(values[0])[group_starts(values)].sum())


class _QuantileReducer:
    """A `KeyReducer` whose one part is the whole key."""

    drops_key = False

    def __init__(
        self, rows: GroupRows, shuffle: _SortedValuesShuffle, earlier: Sequence[Sequence[Any]]
    ) -> None:
        self._rows, self._shuffle, self._column = rows, shuffle, shuffle.spec.column
        self._earlier = earlier

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, len(self._rows), len(self._rows))

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        count = bisect_left(range(len(self._rows)), 1, key=lambda row: self._value(row).null_count)
        yield self._shuffle.results(
            self._rows.table(0, 1),
            np.array([count]),
            lambda: np.array([sum(self._earlier[0]) + (count > 0)]),
            lambda places: self._value(int(places[0])),
        )

    def _value(self, row: int) -> pa.Array:
        return self._rows.table(row, row + 1)[self._column].combine_chunks()
