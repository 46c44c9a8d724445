"""Dtypes that outlast a table's trip through records.

A dict holds plain values, so records have a *source schema*: that of the tables that they were made
from. When they become a table again, a column gets the dtype of its namesake there, if all its
values suit that. Each batch is judged alone. If one loses the dtype, they all do when their schemas
are unified, so it does not matter where the batches end.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import dtype_of, field_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import common_field, common_type, converted
from unskew.operators.tables.frames import Column
from unskew.operators.tables.round_trips import suits


def united_source_schema(sources: Iterable[pa.Schema]) -> pa.Schema:
    """Keeps the dtypes that a union of the tables would. Types may conflict, as records allow."""
    fields: dict[str, pa.Field] = {}
    for field in (field for source in sources for field in source):
        try:
            fields[field.name] = common_field(fields.get(field.name, field), field)
        except RecordError:
            fields[field.name] = field.remove_metadata()
    return pa.schema(fields.values())


def joined_source_schema(sources: Iterable[pa.Schema]) -> pa.Schema:
    """As in a join of tables, a name that both sides have is the left one's."""
    fields = {field.name: field for source in reversed(list(sources)) for field in source}
    return pa.schema(fields.values())


class DtypeRestorer:
    """Gives the batches that one task makes of records their source schema's dtypes.

    No type is narrower than Python's values make it, since it could overflow in a later step.
    """

    def __init__(self, source_schema: pa.Schema | None, noted: list[pa.Schema]) -> None:
        """`noted` grows as the task runs: see `TaskContext.source_schemas`."""
        self._known, self._noted = [] if source_schema is None else [source_schema], noted
        self._lost: set[str] = set()

    def watched(self, records: Iterator[Any]) -> Iterator[Any]:
        """An integer ends categories of floats, even in a batch where floats would hide it."""
        fields = (field for source in self._known for field in source)
        names = [f.name for f in fields if types.is_floating(f.type) and _is_categorical(f)]
        return self._watching(records, names) if names else records

    def _watching(self, records: Iterator[Any], names: list[str]) -> Iterator[Any]:
        for record in records:
            if isinstance(record, Mapping):
                self._lost.update(n for n in names if isinstance(record.get(n), int | np.integer))
            yield record

    def restored(self, table: pa.Table) -> pa.Table:
        sources = [*self._known, *self._noted]
        if not any(field.metadata for source in sources for field in source):
            return table
        olds = {
            old.name: old for old in united_source_schema(sources) if old.name not in self._lost
        }
        columns = [
            _restored(column, olds[column.field.name]) if column.field.name in olds else column
            for column in map(Column, table.schema, table.columns)
        ]
        schema = pa.schema(column.field for column in columns)
        return pa.Table.from_arrays([column.values for column in columns], schema=schema)


def _restored(column: Column, old: pa.Field) -> Column:
    (field, values), dtype = column, dtype_of(old)
    if dtype is None or types.is_null(field.type) or types.is_nested(field.type):
        return column
    kinds = old.type, field.type
    wider = common_type(*kinds)
    if wider is None or (dtype.is_categorical and sum(map(types.is_floating, kinds)) == 1):
        return column
    if types.is_timestamp(wider):
        wider = pa.timestamp(wider.unit, field.type.tz)
    # A batch's own scale or unit may be too coarse for the categories that it lacks.
    for kind in field.type, wider:
        with contextlib.suppress(pa.ArrowInvalid, RecordError):
            cast = converted(values, kind, field.name)
            return Column(field_of(field.name, kind, dtype), cast) if suits(dtype, cast) else column
    return column


def _is_categorical(field: pa.Field) -> bool:
    return (dtype := dtype_of(field)) is not None and dtype.is_categorical
