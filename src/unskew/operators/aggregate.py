"""`aggregate`. Map tasks fold their rows into *partials*, so a hot key reaches no reducer whole."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.buffers import Numbers, numbers_of, wrapped
from unskew.formats.arrow.schemas import find_column, folded, repeated_name
from unskew.operators.base import (
    GroupKeys,
    HotKeys,
    MapOperator,
    RequiredColumns,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers
from unskew.operators.slices import Slices
from unskew.operators.tables.arrays import empty_table, taken, validity_of
from unskew.operators.tables.base import all_written, require_comparable
from unskew.operators.tables.grouped import LongGroup, ShortGroups, numbered_keys
from unskew.operators.tables.shuffling import (
    GroupReader,
    TableShuffle,
    TableShuffleSpec,
    add_batches,
)
from unskew.operators.without_shuffle import WithoutShuffle
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.folds import add_exactly, add_reals, first_rows, least_rows
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.layouts import columns_of

_STATES = {
    "count": ["count"],
    "sum": ["sum"],
    "mean": ["sum", "count"],
    "min": ["min"],
    "max": ["max"],
}
FUNCTIONS = tuple(_STATES)
# Folding takes about this many bytes for each row, besides the row.
_ROW_OVERHEAD = 64
_LARGEST_FOLD = 64 << 20
_HEAVY_KEYS = 32
_EXACT_FLOATS = 2**52


class Aggregation(NamedTuple):
    name: str
    column: str | None  # None counts rows
    function: str


class _State(NamedTuple):
    """A column of the partials."""

    column: str | None
    fold: str


@dataclass(frozen=True, eq=False)
class Aggregate(TableShuffleSpec):
    name = "aggregate"
    hot_keys = HotKeys(are_folded=True)
    by: tuple[str, ...]
    aggregations: tuple[Aggregation, ...]

    @property
    def has_row_for_nothing(self) -> bool:
        return not self.by

    def describe(self) -> str:
        named = (
            f"{name}={function if column is None else (column, function)!r}"
            for name, column, function in self.aggregations
        )
        return call_text(self.name, columns_text(self.by), *named)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        # A result that is spelled nearly as a key is might later be taken for that key.
        return None if folded(self.by) & folded(a.name for a in self.aggregations) else self.by

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        return WithoutShuffle.of(self) if input_keys == self.by else None

    def writes_keys(self, written: WrittenColumns) -> bool:
        return all_written(self.by, written)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return frozenset(self.by) if written is None else written & frozenset(self.by)

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, *(own.column for own in self.aggregations if own.column is not None)]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return folded(self.named_columns(side))

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        by = tuple(dict.fromkeys(self._keys(self.by)))
        aggregations = tuple(
            own
            if own.column is None
            else own._replace(column=find_column(own.column, schema.names, self.name))
            for own in self.aggregations
        )
        fields = [*map(schema.field, by)]
        fields += [_result_field(own, schema) for own in aggregations]
        if (name := repeated_name(field.name for field in fields)) is not None:
            raise ConfigError(f"aggregate gives the column {name!r} twice; use another name")
        return replace(self, by=by, aggregations=aggregations, output_schema=pa.schema(fields))

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _Aggregating(self, context)


def _result_field(aggregation: Aggregation, schema: pa.Schema) -> pa.Field:
    name, column, function = aggregation
    if function not in ("min", "max"):
        return pa.field(name, _result_type(aggregation, schema))
    require_comparable(schema.field(column), function)
    return schema.field(column).with_name(name)


def _result_type(aggregation: Aggregation, schema: pa.Schema) -> pa.DataType:
    _, column, function = aggregation
    if column is None or function == "count":
        return pa.int64()
    kind = schema.field(column).type
    is_whole = types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind)
    if types.is_duration(kind):
        return kind
    if not (is_whole or types.is_floating(kind) or types.is_decimal(kind)):
        raise RecordError(
            f"the column {column!r} is {kind}, which has no {function}; if a text file gave it, "
            "name its type with `types`, and what stands for a null with `nulls`"
        )
    if function == "mean" or types.is_floating(kind):
        return pa.float64()
    if is_whole:
        return pa.uint64() if kind == pa.uint64() else pa.int64()
    return pa.decimal256(76, kind.scale) if kind.precision > 38 else pa.decimal128(38, kind.scale)


class _Aggregating(TableShuffle):
    folds_early = True

    def __init__(self, spec: Aggregate, context: TaskContext) -> None:
        self._spec, self._input = spec, spec.input_schemas[0]
        self.input_keys = input_keys = KeyColumns.of(self._input, spec.by)
        states = (
            _State(own.column, fold) for own in spec.aggregations for fold in _STATES[own.function]
        )
        self._states = list(dict.fromkeys(states))
        # The partials' columns are numbered, so that no name can clash.
        self._names = [str(place) for place in range(len(spec.by) + len(self._states))]
        partials = self._partials(empty_table(self._input))[0].schema
        super().__init__(spec, KeyColumns.of(partials, self._names[: len(spec.by)]), context)
        self.schema, self.input_keys = partials, input_keys

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        def partials() -> Iterator[pa.Table]:
            for rows in self._gathered(records):
                folded, heavy_keys = self._partials(rows)
                buffers.count_combined(len(rows), heavy_keys)
                yield folded

        add_batches(buffers, partials(), self.keys)

    def _gathered(self, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """At least once. The more rows are folded at a time, the fewer partials there are."""
        held, size, folds = [empty_table(self._input)], 0, self.context.conditions.folds
        if self.context.is_replay:  # whose pieces are others, as they depend on the pace
            yield from _in_counts(pieces, folds, held[0])
            return
        # Folding text makes several copies of it.
        most = min(_LARGEST_FOLD, self.context.merge_memory // 4)
        for piece in chain(pieces, [None]):
            if size >= most or piece is None:
                folds.append(sum(map(len, held)))
                yield pa.concat_tables(held)
                held, size = held[:1], 0
            if piece is not None:
                held.append(piece)
                size += piece.nbytes + _ROW_OVERHEAD * len(piece)

    def _partials(self, table: pa.Table) -> tuple[pa.Table, dict[bytes, int]]:
        """With the rows of the heaviest keys. A total has its one partial even without rows."""
        keys, groups = numbered_keys(table, self.input_keys)
        count = keys.count if self._spec.by else 1
        sizes = np.bincount(groups, minlength=count)
        grouping = _Groups(groups, count)
        columns = [grouping.firsts(table[name]) for name in self._spec.by]
        for column, fold in self._states:
            if fold != "count":
                columns.append(grouping.folded(table[column], fold, self._input.field(column)))
            elif column is None or not table[column].null_count:
                columns.append(wrapped(sizes))
            else:
                valid = validity_of(table[column])
                columns.append(wrapped(np.bincount(groups[valid], minlength=count)))
        heaviest = np.argpartition(-sizes, min(_HEAVY_KEYS, count - 1)) if keys.count else sizes[:0]
        heavy_keys = {keys.key(group): int(sizes[group]) for group in heaviest[:_HEAVY_KEYS]}
        return pa.Table.from_arrays(columns, self._names), heavy_keys

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        groups.times_keys = False
        for read in GroupReader(groups, self.schema, self.context).read(sys.maxsize):
            if isinstance(read, ShortGroups):
                yield self._finished(self._merged(*read))
            else:
                yield self._finished(self._merged_into_one(chain([read.first], read.rest)))

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, ShortGroups):
                yield self._finished(self._partials(read.table)[0])
            else:
                partials = (self._partials(rows)[0] for rows in chain([read.first], read.rest))
                yield self._finished(self._merged_into_one(partials))

    def _merged_into_one(self, batches: Iterable[pa.Table]) -> pa.Table:
        merged = empty_table(self.schema)
        for partials in batches:
            both = pa.concat_tables([merged, partials])
            merged = self._merged(both, [0, len(both)])
        return merged

    def _merged(self, partials: pa.Table, bounds: Sequence[int]) -> pa.Table:
        count, keys = len(bounds) - 1, len(self._spec.by)
        if count == len(partials):
            return partials
        grouping = _Groups(np.arange(count).repeat(np.diff(bounds)), count)
        columns = list(map(grouping.firsts, partials.columns[:keys]))
        for (name, fold), column in zip(self._states, partials.columns[keys:], strict=True):
            if fold == "count":
                counts = numbers_of(column.combine_chunks(), np.int64)
                columns.append(wrapped(np.add.reduceat(counts, bounds[:-1])))
            else:
                columns.append(grouping.folded(column, fold, self._input.field(name)))
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _finished(self, partials: pa.Table) -> pa.Table:
        self.context.location = lambda: None
        keys, output = len(self._spec.by), self._spec.output_schema
        assert output is not None
        states = dict(zip(self._states, partials.columns[keys:], strict=True))
        columns = partials.columns[:keys]
        for (name, column, function), kind in zip(
            self._spec.aggregations, output.types[keys:], strict=True
        ):
            own = [states[_State(column, fold)].combine_chunks() for fold in _STATES[function]]
            try:
                columns.append(_RESULTS.get(function, lambda _, state: state)(kind, *own))
            except pa.ArrowInvalid:
                raise RecordError(
                    f"{name!r}, the {function} of {column!r}, is too large for {kind}; "
                    "make the column a wider decimal or a float first"
                ) from None
        return pa.Table.from_arrays(columns, schema=output)


def _in_counts(
    pieces: Iterator[pa.Table], counts: Sequence[int], empty: pa.Table
) -> Iterator[pa.Table]:
    """Rows beyond the counts follow, so that a replay that has too many is found out."""
    rest = empty
    for count in counts:
        while len(rest) < count and (piece := next(pieces, None)) is not None:
            rest = pa.concat_tables([rest, piece])
        yield rest[:count]
        rest = rest[count:]
    yield from filter(len, chain([rest], pieces))


class _Groups:
    """Each row's group, from 0 up to `count`."""

    def __init__(self, groups: Numbers, count: int) -> None:
        self._groups, self._count = groups, count
        self._firsts = np.zeros(count, np.int64)
        first_rows(groups, self._firsts)

    def firsts(self, column: pa.ChunkedArray) -> Any:
        return taken(column, self._firsts)

    def folded(self, column: pa.ChunkedArray, fold: str, field: pa.Field) -> Any:
        name = field.name
        if fold == "sum":
            return self._sums(column, name)
        if not len(column):
            return pa.nulls(self._count, column.type)
        whole, rows = pa.record_batch([column.combine_chunks()], [name]), self._firsts.copy()
        order = KeyColumns.in_order([field], [fold == "max"])
        least_rows(order.view(whole), self._groups, rows)
        return taken(whole[0], rows)

    def _sums(self, column: pa.ChunkedArray, name: str) -> pa.Array:
        """Exact but for floats, so that no order of adding can overflow where another would not."""
        is_real = types.is_floating(column.type)
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        sums = np.zeros(self._count) if is_real else np.zeros((self._count, 4), np.uint64)
        has_any, start = np.full(self._count, len(column) > 0 and not column.null_count), 0
        for chunk in column.chunks:
            groups = self._groups[start : (start := start + len(chunk))]
            if (add_reals if is_real else add_exactly)(
                columns_of([chunk], len(chunk)), groups, sums
            ):
                raise RecordError(f"the sum of {name!r} has over 76 digits")
            if column.null_count:
                has_any[groups[validity_of(chunk)]] = True
        scale = column.type.scale if types.is_decimal(column.type) else 0
        return wrapped(sums, pa.float64() if is_real else pa.decimal256(76, scale), has_any)


def _sum(kind: pa.DataType, sums: pa.Array) -> pa.Array:
    if sums.type == kind:  # no cast would count the digits
        sums.validate(full=True)
    return sums.cast(pa.int64()).view(kind) if types.is_duration(kind) else sums.cast(kind)


def _mean(kind: pa.DataType, sums: pa.Array, counts: pa.Array) -> pa.Array:
    divisors = np.maximum(1, numbers_of(counts, np.int64))
    means = numbers_of(sums.cast(pa.float64()), np.float64) / divisors
    valid = validity_of(sums)
    if not types.is_duration(kind):
        return wrapped(means, kind, valid)
    is_rough = valid & (np.abs(means) * divisors >= _EXACT_FLOATS)
    units = np.where(valid & ~is_rough, means, 0).round().astype(np.int64)
    for row in np.flatnonzero(is_rough).tolist():
        units[row] = round(Fraction(int(sums[row].as_py()), int(divisors[row])))
    return wrapped(units, kind, valid)


_RESULTS: dict[str, Any] = {"sum": _sum, "mean": _mean}
