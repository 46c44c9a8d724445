"""What is known of a function's results before it is called, and how they are made to fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from unskew.columns.categories import codes_of
from unskew.columns.dtypes import DtypeKind, dtype_of, kind_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import conformed
from unskew.frozen import frozen
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.tables.frames import Column
from unskew.operators.tables.round_trips import RoundTrip, restored


class Localiser(NamedTuple):
    """Converts a column whose naive times are not in UTC."""

    # What its values are read as, if they cannot be inferred.
    naive_type: pa.DataType | None
    apply: Callable[[pa.Array], pa.Array]


@frozen()
class Expectation:
    role: str  # how an error message names the function
    schema: pa.Schema | None = None  # that the results must have, if any
    # The function's input and its format, which may have lost something of a type.
    given: pa.Schema | None = None
    format: str = "arrow"
    keys: Sequence[str] = ()
    # The user's `schema`. It may lack the keys, and it describes what a `merge` gives.
    declared: pa.Schema | None = None
    is_last: bool = True  # or else the results go to a `merge`
    merges: bool = False  # whether the function is a `merge`
    # Whether the plan takes each result to have its group's key, so that another must be noticed.
    watches_keys: bool = False
    traits: ColumnTraits = frozenset()
    localisers: Mapping[str, Localiser] = field(default_factory=dict)

    @cached_property
    def types(self) -> dict[str, pa.DataType | None]:
        """What each column's values are converted to at once."""
        required = {column.name: column.type for column in self.schema or ()}
        return required | {
            name: localiser.naive_type for name, localiser in self.localisers.items()
        }

    @cached_property
    def objects(self) -> frozenset[str]:
        """A column that keeps its name stays one of objects, unless it is declared otherwise."""
        schemas = (self.given, self.declared, self.schema)
        kinds = {column.name: kind_of(column) for schema in schemas for column in schema or ()}
        return frozenset(name for name, kind in kinds.items() if kind == DtypeKind.OBJECT)

    @cached_property
    def given_objects(self) -> frozenset[str]:
        """The columns of objects in the function's input. For a `merge`, those that `fn` gives."""
        given = (column.name for column in self.given or () if kind_of(column) == DtypeKind.OBJECT)
        return self.objects if self.merges else frozenset(given)

    @cached_property
    def given_fields(self) -> dict[str, pa.Field]:
        return {column.name: column for column in self.given or ()}

    def require_names(self, names: Sequence[str]) -> None:
        for name in names if self.schema else ():
            if name not in self.types:
                raise RecordError(
                    f"{self.role} has the column {name!r}, which `schema` lacks; "
                    "add it there, or leave it out"
                )

    def settled(self, column: Column, states_dtype: bool) -> Column:
        """Localises a column's times, or gives back the type that the input's namesake had."""
        name = column.field.name
        if (localiser := self.localisers.get(name)) is not None:
            values = localiser.apply(column.values)
            return Column(column.field.with_type(values.type), values)
        if self.schema or name in self.objects or name not in self.given_fields:
            return column
        trip = RoundTrip(self.format, self.is_last, self.traits)
        return restored(column, self.given_fields[name], trip, states_dtype)

    def fitted(self, table: pa.Table) -> pa.Table:
        return table if self.schema is None else as_declared(table, self.schema)


def as_declared(table: pa.Table, schema: pa.Schema) -> pa.Table:
    table = conformed(table, schema)
    for declared, column in zip(schema, table.columns, strict=True):
        if (dtype := dtype_of(declared)) is not None and dtype.categories:
            codes_of(column, dtype, declared.name)
    return table
