"""What the plan knows of an operation on tables, beyond what it knows of any."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import (
    find_column,
    folded,
    match_name,
    unified,
)
from unskew.operators.base import (
    MapOperator,
    Operator,
    RequiredColumns,
    WrittenColumns,
)
from unskew.shuffle.tables.keys import require_key_type

# A table with no rows, from a function that gave none, may be said to have any column.
_OPEN = {b"unskew": b"open"}


class Ordering(NamedTuple):
    name: str
    descending: bool = False


class TableOperator(Operator):
    """A subclass names the columns that it reads, and works out its output in `_resolved`."""

    takes_tables = True
    gives_tables = True

    def named_columns(self, side: int) -> Iterable[str]:
        """Those of one input that its arguments name."""
        return ()

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """By default, the columns that it does not name pass through."""
        return None if required is None else required | folded(self.named_columns(side))

    def bound(self, *schemas: pa.Schema) -> Self:
        """With its columns spelled as the inputs spell them. Refuses what it cannot do to them."""
        inputs = tuple(
            _opened(schema, self.named_columns(side)) for side, schema in enumerate(schemas)
        )
        return replace(self, input_schemas=inputs)._resolved()

    def _resolved(self) -> Self:
        """With its `output_schema`, now that it has its `input_schemas`."""
        return replace(self, output_schema=self.input_schemas[0])

    def empty_schema(self) -> pa.Schema:
        return open_schema([])

    def _keys(self, names: Iterable[str], side: int = 0) -> tuple[str, ...]:
        schema = self.input_schemas[side]
        found = tuple(find_column(name, schema.names, self.name) for name in names)
        for name in found:
            require_comparable(schema.field(name), self.name)
        return found

    def _orderings(self, orderings: Sequence[Ordering]) -> tuple[Ordering, ...]:
        names = self._keys(ordering.name for ordering in orderings)
        return tuple(Ordering(n, o.descending) for n, o in zip(names, orderings, strict=True))


def require_comparable(field: pa.Field, user: str) -> None:
    if kind_of(field) == DtypeKind.OBJECT:
        raise RecordError(f"{user} cannot compare the column {field.name!r}, which holds objects")
    require_key_type(field.name, field.type, user)


def kept_names(schema: pa.Schema, required: RequiredColumns) -> list[str]:
    """At least one, to count the rows by."""
    names: list[str] = schema.names
    return [name for name in names if required is None or folded([name]) <= required] or names[:1]


def open_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema(fields, _OPEN)


def is_open(schema: pa.Schema) -> bool:
    return bool(schema.metadata == _OPEN)


def like(schema: pa.Schema, *sources: pa.Schema) -> pa.Schema:
    """Open if any of the schemas that it was made from is."""
    return open_schema(schema) if any(map(is_open, sources)) else schema


def united_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    return like(unified(schemas), *schemas)


def _opened(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    for name in names if is_open(schema) else ():
        if match_name(name, schema.names) is None:
            schema = schema.append(pa.field(name, pa.null()))
    return schema


class TableMapOperator(TableOperator, MapOperator):
    """Its `apply` takes and gives the batches of a table."""


def all_written(keys: Iterable[str], written: WrittenColumns) -> bool:
    """With no keys, the key is the whole row."""
    names = frozenset(keys)
    return written is None or (bool(names) and written >= names)
