"""What the plan knows of `aggregate`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import caseless, find_column, repeated_name
from unskew.frozen import frozen
from unskew.operators.aggregate.functions import Aggregation, result_field
from unskew.operators.aggregate.tasks import Aggregator
from unskew.operators.base import GroupKeys, MapOperator, RequiredColumns, WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import HotKeys
from unskew.operators.tables.base import all_written, written_keys
from unskew.operators.tables.shuffling import (
    TableShuffleSpec,
    lone_text_key,
)
from unskew.operators.without_shuffle import WithoutShuffle


@frozen(eq=False)
class Aggregate(TableShuffleSpec):
    name = "aggregate"
    hot_keys = HotKeys(are_folded=True)
    by: tuple[str, ...]
    aggregations: tuple[Aggregation, ...]

    @property
    def has_row_for_empty_input(self) -> bool:
        return not self.by

    def describe(self) -> str:
        named = (
            f"{name}={function if column is None else (column, function)!r}"
            for name, column, function in self.aggregations
        )
        return call_text(self.name, columns_text(self.by), *named)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        # A result that is spelled nearly as a key is might later be taken for that key.
        return None if caseless(self.by) & caseless(a.name for a in self.aggregations) else self.by

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        return WithoutShuffle.of(self) if input_keys == self.by else None

    def writes_keys(self, written: WrittenColumns) -> bool:
        return all_written(self.by, written)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written_keys(self.by, written)

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, *(column for _, column, _ in self.aggregations if column is not None)]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return caseless(self.named_columns(side))

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        by = tuple(dict.fromkeys(self._keys(self.by)))
        aggregations = tuple(
            aggregation
            if aggregation.column is None
            else aggregation._replace(
                column=find_column(aggregation.column, schema.names, self.name)
            )
            for aggregation in self.aggregations
        )
        output = aggregate_schema(schema, by, (result_field(each, schema) for each in aggregations))
        return replace(self, by=by, aggregations=aggregations, output_schema=output)

    def coded_key(self, side: int) -> str | None:
        name = lone_text_key(self.input_schemas[0], self.by)
        return None if any(each.column == name for each in self.aggregations) else name

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        assert self.output_schema is not None
        [schema] = self.input_schemas
        return Aggregator(schema, self.output_schema, self.by, self.aggregations, context)


def aggregate_schema(given: pa.Schema, by: Iterable[str], results: Iterable[pa.Field]) -> pa.Schema:
    fields = [*map(given.field, by), *results]
    if (name := repeated_name(field.name for field in fields)) is not None:
        raise ConfigError(f"aggregate gives the column {name!r} twice; use another name")
    return pa.schema(fields)
