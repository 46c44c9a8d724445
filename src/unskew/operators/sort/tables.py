"""`sort` by the columns of a table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

from unskew.frozen import frozen
from unskew.operators.base import (
    RequiredColumns,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, orderings_text
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.sort.spec import SortSpec
from unskew.operators.tables.base import Ordering, all_written
from unskew.operators.tables.shuffling import (
    TableShuffle,
    TableShuffleSpec,
    lone_text_key,
    ordered_by,
)


@frozen(eq=False)
class SortRows(TableShuffleSpec, SortSpec):
    # If this is empty, every column is a key.
    by: tuple[Ordering, ...]
    reverses: bool

    def describe(self) -> str:
        reverses = "True" if self.reverses and not self.by else ""
        return call_text(self.name, orderings_text(self.by), descending=reverses)

    def writes_keys(self, written: WrittenColumns) -> bool:
        return all_written(self.named_columns(0), written)

    def named_columns(self, side: int) -> Iterable[str]:
        return (ordering.name for ordering in self.by)

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return super().required_columns(required) if self.by else None

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        by = self.by or [Ordering(name, self.reverses) for name in schema.names]
        return replace(self, by=self._orderings(by), output_schema=schema)

    def coded_key(self, side: int) -> str | None:
        return lone_text_key(self.input_schemas[0], [ordering.name for ordering in self.by])

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        [schema] = self.input_schemas
        return TableShuffle(schema, ordered_by(schema, self.by), context)
