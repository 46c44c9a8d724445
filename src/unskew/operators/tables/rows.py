"""The row operations on tables, and those between tables and records."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from unskew.columns.dtypes import object_field
from unskew.columns.values import python_values
from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.buffers import Numbers
from unskew.formats.arrow.schemas import (
    conformed,
    converted,
    find_column,
    folded,
    is_bytes,
    is_text,
    match_name,
    repeated_name,
)
from unskew.operators.context import TaskContext
from unskew.operators.tables.arrays import chosen_rows, concatenated
from unskew.operators.tables.buckets import FULL_LOAD
from unskew.operators.tables.declared import with_orders
from unskew.operators.tables.expectation import Expectation, as_declared
from unskew.operators.tables.nulls import findings_in
from unskew.operators.tables.objects import (
    with_declared_objects,
    with_pickles,
    with_portable_objects,
)
from unskew.operators.tables.results import Results
from unskew.operators.tables.steps import RequiredColumns, TableOperator
from unskew.operators.tables.views import whole_view
from unskew.shuffle.lazy_results import is_kept

_RECORDS_AT_ONCE = 1024
_MOST_RECORDS_HELD = 1 << 14
# Pieces are gathered up to this share of a task, since a call may cost much whatever its rows.
_BATCHES_PER_TASK = 16


class TableRow(TableOperator):
    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        raise NotImplementedError


def records_of(table: pa.Table) -> list[dict[str, Any]]:
    names = table.column_names
    columns = map(python_values, table.columns, table.schema)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _placed_records(table: pa.Table, context: TaskContext) -> Iterator[dict[str, Any]]:
    row, record, place_of_row = 0, dict[str, Any](), context.place_of_row
    context.place = lambda: place_of_row(row) or f"the record {record!r:.80}"
    for start in range(0, len(table), _RECORDS_AT_ONCE):
        records = records_of(table.slice(start, _RECORDS_AT_ONCE))
        for row, record in enumerate(records, start):  # noqa: B007 - the place reads it
            context.leave_trace()
            yield record
    context.place = lambda: None


class ToRecords:
    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return chain.from_iterable(_placed_records(table, context) for table in stream)


@dataclass(frozen=True, eq=False)
class ToTable:
    """Of dict records, for the operation `user`."""

    user: str
    schema: pa.Schema | None = None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        results, count = Results(Expectation(self.user, self.schema)), 1
        while True:
            try:
                for record in islice(stream, count):
                    results.add_record(record)
                    if results.load >= FULL_LOAD:
                        break
            except Exception:
                # The records before the error come first, since `limit` may want no more.
                place = context.place
                if results:
                    yield results.take()
                context.place = place
                raise
            if not results:
                return
            place, context.place_of_row = context.place, lambda row: None
            context.place = lambda: None
            yield (table := results.take())
            context.place = place
            fitting = len(table) * context.batch_memory // (4 * table.nbytes + 1)
            count = max(1, min(fitting, 8 * count, _MOST_RECORDS_HELD))


@dataclass(frozen=True, eq=False)
class Conform:
    """With a `user`, the schema is the user's own, and must name every column."""

    schema: pa.Schema
    user: str | None = None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.user is None:
            return (conformed(table, self.schema) for table in stream)
        tables = (with_declared_objects(self.renamed(table), self.schema) for table in stream)
        return (as_declared(table, self.schema) for table in tables)

    def renamed(self, table: pa.Table) -> pa.Table:
        names = [match_name(name, self.schema.names) for name in table.column_names]
        for own, name in zip(table.column_names, names, strict=True):
            if name is None or (name != own and names.count(name) > 1):
                raise RecordError(
                    f"{self.user} got the column {own!r}, which its `schema` lacks; "
                    "add it there, or drop it with `select`"
                )
        return table.rename_columns(names)


class PortableObjects:
    """For an output, whose pickles are opened outside the job."""

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return map(with_portable_objects, stream)


@dataclass(frozen=True, eq=False)
class Select(TableRow):
    name = "select"
    # Each column, with its new name if it gets one.
    columns: tuple[tuple[str, str | None], ...]

    def named_columns(self, side: int) -> Iterable[str]:
        return (name for name, _ in self.columns)

    def needs(self, wanted: RequiredColumns, side: int = 0) -> RequiredColumns:
        return folded(self.named_columns(side))

    def _resolved(self) -> Self:
        schema = self.inputs[0]
        fields = [schema.field(old).with_name(new) for old, new in self._pairs(schema.names)]
        return replace(self, output=pa.schema(fields))

    def _pairs(self, names: list[str]) -> list[tuple[str, str]]:
        found = [(find_column(name, names, self.name), new) for name, new in self.columns]
        pairs = [(old, old if new is None else new) for old, new in found]
        if (name := repeated_name(new for _, new in pairs)) is not None:
            raise ConfigError(f"select gives the column {name!r} twice; rename one")
        return pairs

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        for table in stream:
            old, new = zip(*self._pairs(table.column_names), strict=True)
            yield table.select(old).rename_columns(new)


@dataclass(frozen=True, eq=False)
class ReadObjects(TableRow):
    """The `objects` of a reader. JSON has bytes in base 64."""

    name = "`objects`"
    columns: tuple[str, ...]

    def named_columns(self, side: int) -> Iterable[str]:
        return self.columns

    def _resolved(self) -> Self:
        [schema] = self.inputs
        found = tuple(find_column(name, schema.names, self.name) for name in self.columns)
        for name in found:
            kind = schema.field(name).type
            if not (is_bytes(kind) or is_text(kind) or kind == pa.null()):
                raise ConfigError(
                    f"`objects` names the column {name!r}, which is {kind} and holds no pickles; "
                    "name only columns that were written as `object`"
                )
            schema = schema.set(schema.get_field_index(name), object_field(name))
        return replace(self, columns=found, output=schema)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        for table in stream:
            for name in self.columns:
                column = table[name]
                if is_text(column.type):
                    column = [
                        None if text is None else b64decode(text) for text in column.to_pylist()
                    ]
                else:
                    column = converted(column, pa.large_binary(), name)
                table = with_pickles(table, name, column)
            yield table


@dataclass(frozen=True, eq=False)
class FilterRows(TableRow):
    name = "filter"

    def needs(self, wanted: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        for table in stream:
            place_of_row = context.place_of_row
            flags, failure = [], None
            try:
                for record in _placed_records(table, context):
                    flags.append(is_kept(function(record)))
            except Exception as error:
                failure, place = error, context.place
            kept, rows = chosen_rows(table, flags)
            context.place_of_row = partial(_place_among, place_of_row, rows)
            # The rows before an error come first, since `limit` may want no more.
            yield kept
            context.place_of_row = place_of_row
            if failure is not None:
                context.place = place
                raise failure


def _place_among(place_of_row: Any, rows: Numbers, row: int) -> object:
    return place_of_row(int(rows[row]))


@dataclass(frozen=True, eq=False)
class MapBatches(TableRow):
    name = "map_batches"
    fixes_schema = True
    format: str
    batch_size: int | None
    schema: pa.Schema | None

    def needs(self, wanted: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def _resolved(self) -> Self:
        schema = None if self.schema is None else with_orders(self.schema, self.inputs[0])
        return replace(self, output=schema)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        for batch, first in self._batches(stream, context):
            known = self.output, batch.schema, self.format
            findings = frozenset(findings_in(batch) if self.format == "pandas" else ())
            expected = Expectation(self.name, *known, declared=self.schema, findings=findings)
            results = Results(expected)
            place = partial(_BatchPlace, len(batch), first)
            context.place, context.place_of_row = place, lambda row: None
            context.leave_trace()
            for result in results.add(function(whole_view(batch, self.format))) or ():
                results.add_yielded(result)
                if results:
                    yield results.take()
                    context.place = place
            if results:
                yield results.take()

    def _batches(
        self, stream: Iterator[pa.Table], context: TaskContext
    ) -> Iterator[tuple[pa.Table, object]]:
        """Each with the place of its first row."""
        assert context.reading is not None
        done, most = context.reading.done, self.batch_size
        held: list[pa.Table] = []
        rows, size, began, first = 0, 0, 0.0, None
        for table in filter(len, stream):
            place_of_row, start = context.place_of_row, 0
            while start < len(table):
                first = first if held else place_of_row(start)
                held.append(table.slice(start, most and most - rows))
                start, rows, size = start + len(held[-1]), rows + len(held[-1]), size + table.nbytes
                is_share = (done() - began) * _BATCHES_PER_TASK >= context.source_cost
                if rows == most if most else is_share or 2 * size >= context.batch_memory:
                    yield concatenated(held), first
                    held, rows, size, began = [], 0, 0, done()
        if held:
            yield concatenated(held), first


@dataclass(frozen=True)
class _BatchPlace:
    rows: int
    first: object

    def __str__(self) -> str:
        return f"a batch of {self.rows:,} rows" + (f" from {self.first}" if self.first else "")
