"""What the plan knows of an operation on tables, beyond what it knows of any."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.column_names import caseless, find_column, match_name
from unskew.formats.arrow.schemas import unified
from unskew.operators.base import (
    MapOperator,
    Operator,
    RequiredColumns,
    WrittenColumns,
)
from unskew.shuffle.tables.keys import require_key_type

# Marks an *open* schema: that of a table with no rows, such as from a function that gave none.
# Nothing is known of its columns, so it is taken to have any column that a later operator names.
_OPEN = {b"unskew": b"open"}


class Ordering(NamedTuple):
    name: str
    descending: bool = False


class TableOperator(Operator):
    """An operator from tables to a table.

    A subclass lists the columns that it reads in `named_columns`, and works out its output's schema
    in `_resolved`. It should not need to override `bound`.
    """

    takes_tables = True
    gives_tables = True

    def named_columns(self, side: int) -> Iterable[str]:
        """Returns the columns of one input that the operator's arguments name.

        They are then never pruned, and an open schema is taken to have them.
        """
        return ()

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """By default, it needs the columns that it names, and passes the `required` ones on."""
        return None if required is None else required | caseless(self.named_columns(side))

    def bound(self, *schemas: pa.Schema) -> Self:
        inputs = tuple(
            _opened(schema, self.named_columns(side)) for side, schema in enumerate(schemas)
        )
        return replace(self, input_schemas=inputs)._resolved()

    def _resolved(self) -> Self:
        """Returns a copy with its `output_schema`. `bound` calls this after it sets the inputs'.

        The copy should also spell its columns as the inputs do, since a user's spelling may differ
        in case. Raise here if a column is missing or has the wrong type.
        """
        return replace(self, output_schema=self.input_schemas[0])

    def empty_schema(self) -> pa.Schema:
        return open_schema([])

    def _keys(self, names: Iterable[str], side: int = 0) -> tuple[str, ...]:
        """Returns key columns as an input spells them. Raises if one cannot be compared."""
        schema = self.input_schemas[side]
        found = tuple(find_column(name, schema.names, self.name) for name in names)
        for name in found:
            require_comparable(schema.field(name), self.name)
        return found

    def _orderings(self, orderings: Sequence[Ordering]) -> tuple[Ordering, ...]:
        names = self._keys(ordering.name for ordering in orderings)
        return tuple(Ordering(n, o.descending) for n, o in zip(names, orderings, strict=True))


def require_comparable(field: pa.Field, operation: str) -> None:
    if kind_of(field) == DtypeKind.OBJECT:
        raise RecordError(
            f"{operation} cannot compare the column {field.name!r}, which holds objects"
        )
    require_key_type(field.name, field.type, operation)


def kept_names(schema: pa.Schema, required: RequiredColumns) -> list[str]:
    """Returns the required columns, and always at least one, so that the rows can be counted."""
    names: list[str] = schema.names
    return [name for name in names if required is None or caseless([name]) <= required] or names[:1]


def open_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema(fields, _OPEN)


def is_open(schema: pa.Schema) -> bool:
    return bool(schema.metadata == _OPEN)


def open_if_any(schema: pa.Schema, *sources: pa.Schema) -> pa.Schema:
    """Makes `schema` open if any of the schemas that it was made from is open."""
    return open_schema(schema) if any(map(is_open, sources)) else schema


def united_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    return open_if_any(unified(schemas), *schemas)


def _opened(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """Adds the named columns to an open schema that lacks them."""
    for name in names if is_open(schema) else ():
        if match_name(name, schema.names) is None:
            schema = schema.append(pa.field(name, pa.null()))
    return schema


class TableMapOperator(TableOperator, MapOperator):
    """Its `apply` takes and gives the batches of a table."""


def written_keys(keys: Iterable[str], written: WrittenColumns) -> frozenset[str]:
    """Those of these key columns that end up in an output."""
    return frozenset(keys) if written is None else written.intersection(keys)


def all_written(keys: Iterable[str], written: WrittenColumns) -> bool:
    """Whether all these key columns end up in an output. With no keys, the whole row must."""
    names = frozenset(keys)
    return written is None or (bool(names) and written >= names)
