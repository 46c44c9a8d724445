"""Columns of Python objects, which hold a pickle for each row."""

from typing import Any

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, kind_of, object_field
from unskew.columns.values import python_values
from unskew.operators.tables.cells import pickled
from unskew.shuffle.pickling import self_contained


def object_names(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if kind_of(field) == DtypeKind.OBJECT]


def with_pickles(table: pa.Table, name: str, pickles: list[Any] | pa.ChunkedArray) -> pa.Table:
    column = pa.array(pickles, pa.large_binary()) if isinstance(pickles, list) else pickles
    return table.set_column(table.schema.get_field_index(name), object_field(name), column)


def with_declared_objects(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Pickles the plain columns that `schema` declares as objects, even columns of bytes."""
    for name in set(object_names(schema)) & set(table.column_names):
        if kind_of(field := table.field(name)) != DtypeKind.OBJECT:
            values = python_values(table[name], field)
            table = with_pickles(table, name, [pickled(value, False) for value in values])
    return table


def with_portable_objects(table: pa.Table) -> pa.Table:
    """Inside a job, a pickle may name a class of the script by a token."""
    for name in object_names(table.schema):
        pickles = table[name].to_pylist()
        table = with_pickles(table, name, [cell and self_contained(cell) for cell in pickles])
    return table
