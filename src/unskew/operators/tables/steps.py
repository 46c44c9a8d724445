"""What the operations on tables have in common as steps of a plan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import find_column, folded, match_name
from unskew.shuffle.tables.keys import require_key_type

# Some columns by their folded names, or None for all.
RequiredColumns = frozenset[str] | None
# A table with no rows, from a function that gave none, may be said to have any column.
_OPEN = {b"unskew": b"open"}


class Ordering(NamedTuple):
    name: str
    descending: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class TableOperator:
    """Plain data, but for `functions`, whose places take their stead when a job is compiled."""

    name = ""
    # Whether its `output` holds whatever the types of its input's pieces.
    fixes_schema = False
    functions: tuple[Any, ...] = ()
    # These two are set by `bound`. An output of None depends on what a function gives.
    inputs: tuple[pa.Schema, ...] = field(default=(), repr=False)
    output: pa.Schema | None = field(default=None, repr=False)

    def named_columns(self, side: int) -> Iterable[str]:
        return ()

    def needs(self, wanted: RequiredColumns, side: int = 0) -> RequiredColumns:
        """The columns of an input that it takes to give the `wanted` ones."""
        return None if wanted is None else wanted | folded(self.named_columns(side))

    def bound(self, *schemas: pa.Schema) -> Self:
        """With its columns spelled as the inputs spell them. Refuses what it cannot do to them."""
        inputs = tuple(
            _opened(schema, self.named_columns(side)) for side, schema in enumerate(schemas)
        )
        return replace(self, inputs=inputs)._resolved()

    def _resolved(self) -> Self:
        return replace(self, output=self.inputs[0])

    def fallback(self) -> pa.Schema:
        """The schema that its output is given if that is unknown and has no rows."""
        return open_schema([])

    def _keys(self, names: Iterable[str], side: int = 0) -> tuple[str, ...]:
        schema = self.inputs[side]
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


def kept_names(schema: pa.Schema, wanted: RequiredColumns) -> list[str]:
    """At least one, to count the rows by."""
    names: list[str] = schema.names
    return [name for name in names if wanted is None or folded([name]) <= wanted] or names[:1]


def open_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema(fields, _OPEN)


def is_open(schema: pa.Schema) -> bool:
    return bool(schema.metadata == _OPEN)


def like(schema: pa.Schema, *sources: pa.Schema) -> pa.Schema:
    """Open if any of the schemas that it was made from is."""
    return open_schema(schema) if any(map(is_open, sources)) else schema


def _opened(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    for name in names if is_open(schema) else ():
        if match_name(name, schema.names) is None:
            schema = schema.append(pa.field(name, pa.null()))
    return schema
