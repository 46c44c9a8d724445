"""`select`, which keeps and renames columns, and `drop`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import caseless, find_column, repeated_name
from unskew.frozen import frozen
from unskew.operators.base import (
    GroupKeys,
    RequiredColumns,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.tables.base import TableMapOperator, is_open


@frozen(eq=False)
class Select(TableMapOperator):
    name = "select"
    is_one_to_one = passes_filters = True
    # Each column, with its new name if it gets one.
    columns: tuple[tuple[str, str | None], ...]

    def describe(self) -> str:
        columns = (repr(old) if new is None else f"{new}={old!r}" for old, new in self.columns)
        return call_text(self.name, *columns)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        names = {old: new or old for old, new in reversed(self.columns)}
        # Names that differ only in case might later be taken for each other.
        is_plain = len(caseless(new or old for old, new in self.columns)) == len(self.columns)
        if input_keys is None or not is_plain or not names.keys() >= set(input_keys):
            return None
        return tuple(names[key] for key in input_keys)

    def source_column(self, name: str) -> str | None:
        alike = [old for old, new in self.columns if caseless([new or old]) == caseless([name])]
        return alike[0] if len(alike) == 1 else None

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return frozenset(
            old for old, new in self.columns if written is None or (new or old) in written
        )

    def named_columns(self, side: int) -> Iterable[str]:
        return (name for name, _ in self.columns)

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return caseless(self.named_columns(side))

    def _resolved(self) -> Self:
        schema = self.input_schemas[0]
        fields = [schema.field(old).with_name(new) for old, new in self._pairs(schema.names)]
        return replace(self, output_schema=pa.schema(fields))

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


@frozen(eq=False)
class Drop(TableMapOperator):
    name = "drop"
    is_one_to_one = passes_filters = True
    columns: tuple[str, ...]

    def describe(self) -> str:
        return call_text(self.name, *map(repr, self.columns))

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return input_keys if caseless(self.columns).isdisjoint(caseless(input_keys or ())) else None

    def source_column(self, name: str) -> str | None:
        return None if caseless([name]) <= caseless(self.columns) else name

    def named_columns(self, side: int) -> Iterable[str]:
        return self.columns

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """If none is required, one that stays must still carry the rows."""
        return super().required_columns(required) if required else None

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        if not (kept := self._kept(schema.names)) and not is_open(schema):
            raise ConfigError("drop leaves no column")
        return replace(self, output_schema=pa.schema(map(schema.field, kept), schema.metadata))

    def _kept(self, names: list[str]) -> list[str]:
        dropped = {find_column(name, names, self.name) for name in self.columns}
        return [name for name in names if name not in dropped]

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return (table.select(self._kept(table.column_names)) for table in filter(len, stream))
