"""The operators that the plan adds to convert between tables and records, or to a schema."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from unskew.columns.values import python_values
from unskew.errors import RecordError
from unskew.formats.arrow.column_names import match_name
from unskew.formats.arrow.schemas import conformed
from unskew.frozen import frozen
from unskew.operators.base import (
    MapOperator,
    SchemaOrigin,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.tables.base import open_schema
from unskew.operators.tables.expectation import Expectation, as_declared
from unskew.operators.tables.objects import (
    with_declared_objects,
    with_portable_objects,
)
from unskew.operators.tables.result_buckets import FULL_LOAD
from unskew.operators.tables.results import Results
from unskew.operators.tables.source_schemas import DtypeRestorer, united_source_schema

_RECORDS_AT_ONCE = 1024
_MOST_RECORDS_HELD = 1 << 14


def records_of(table: pa.Table) -> list[dict[str, Any]]:
    names = table.column_names
    columns = map(python_values, table.columns, table.schema)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def located_records(table: pa.Table, context: TaskContext) -> Iterator[dict[str, Any]]:
    """Yields a batch's rows as dicts, and keeps `context.location` on the current one."""
    row, record, location_of_row = 0, dict[str, Any](), context.location_of_row
    context.location = lambda: location_of_row(row) or f"the record {record!r:.80}"
    for start in range(0, len(table), _RECORDS_AT_ONCE):
        records = records_of(table.slice(start, _RECORDS_AT_ONCE))
        for row, record in enumerate(records, start):  # noqa: B007 - the lambda reads it
            context.leave_trace()
            yield record
    context.location = lambda: None


class _ConversionOperator(MapOperator):
    is_one_to_one = True

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written


@frozen(eq=False)
class ToRecords(_ConversionOperator):
    name = "to_records"
    takes_tables = True

    def bound(self, *schemas: pa.Schema | None) -> Self:
        return replace(self, output_schema=schemas[0])

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.output_schema is None:
            context.source_schemas = []
            stream = _noting_schemas(stream, context.source_schemas)
        return chain.from_iterable(located_records(table, context) for table in stream)


def _noting_schemas(tables: Iterator[pa.Table], noted: list[pa.Schema]) -> Iterator[pa.Table]:
    for table in filter(len, tables):
        noted[:] = [united_source_schema([*noted, table.schema])]
        yield table


@frozen(eq=False)
class ToTable(_ConversionOperator):
    """Makes a table of dict records, for the `operation` that needs one."""

    name = "to_table"
    gives_tables = True
    operation: str
    # Whether the records are still the rows of a table, whose schema they get again.
    restores: bool = False
    # Or else, what the driver knows of their source schema: see `tables/source_schemas.py`.
    source_schema: pa.Schema | None = None

    @property
    def schema_origin(self) -> SchemaOrigin:
        return SchemaOrigin.INPUTS if self.restores else SchemaOrigin.DATA

    def bound(self, *schemas: pa.Schema | None) -> Self:
        if self.restores:
            return replace(self, output_schema=schemas[0])
        return replace(self, source_schema=schemas[0])

    def empty_schema(self) -> pa.Schema:
        return open_schema([])

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        noted, context.source_schemas = context.source_schemas, []
        if self.output_schema is not None:
            return self._batches(stream, context)
        restorer = DtypeRestorer(self.source_schema, noted)
        return map(restorer.restored, self._batches(restorer.watched(stream), context))

    def _batches(self, stream: Iterator[Any], context: TaskContext) -> Iterator[pa.Table]:
        results, count = Results(Expectation(self.operation, self.output_schema)), 1
        while True:
            try:
                for record in islice(stream, count):
                    results.add_record(record)
                    if results.load >= FULL_LOAD:
                        break
            except Exception:
                # The records before the error come first, since `limit` may want no more.
                location = context.location
                if results:
                    yield results.take()
                context.location = location
                raise
            if not results:
                return
            location, context.location_of_row = context.location, lambda row: None
            context.location = lambda: None
            yield (table := results.take())
            context.location = location
            fitting = len(table) * context.batch_memory // (4 * table.nbytes + 1)
            count = max(1, min(fitting, 8 * count, _MOST_RECORDS_HELD))


@frozen(eq=False)
class Conform(_ConversionOperator):
    """Casts each batch to `schema`.

    If there is an `operation`, the user declared the schema for it, and an undeclared column is an
    error. If there is a `table`, the rows are being added to that, and the schema is its own.
    """

    schema: pa.Schema
    operation: str | None = None
    table: str | None = None

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        if self.operation is None:
            return map(self._conformed, stream)
        tables = (with_declared_objects(self.renamed(table), self.schema) for table in stream)
        return (as_declared(table, self.schema) for table in tables)

    def _conformed(self, batch: pa.Table) -> pa.Table:
        try:
            return conformed(batch, self.schema)
        except RecordError as error:
            if self.table is None:
                raise
            raise RecordError(
                f"the rows do not fit the table {self.table!r}: {error}; convert the values, or "
                "write the table anew, with a `schema` that gives the column a wider type"
            ) from None

    def renamed(self, table: pa.Table) -> pa.Table:
        names = [match_name(name, self.schema.names) for name in table.column_names]
        for given, name in zip(table.column_names, names, strict=True):
            if name is None or (name != given and names.count(name) > 1):
                raise RecordError(
                    f"{self.operation} got the column {given!r}, which its `schema` lacks; "
                    "add it there, or drop it with `select`"
                )
        return table.rename_columns(names)


@frozen(eq=False)
class PortableObjects(_ConversionOperator):
    """Rewrites the pickles in columns of objects, so that they open outside the job too."""

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return map(with_portable_objects, stream)
