"""`distinct` on the rows of a table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from unskew.frozen import frozen
from unskew.operators.base import (
    GroupKeys,
    MapOperator,
    RequiredColumns,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.distinct.spec import DistinctSpec
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.base import all_written, written_keys
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.shuffling import TableShuffle, TableShuffleSpec, lone_text_key
from unskew.operators.without_shuffle import WithoutShuffle
from unskew.shuffle.tables.keys import KeyColumns


@frozen(eq=False)
class DistinctRows(TableShuffleSpec, DistinctSpec):
    # If this is empty, every column is a key.
    by: tuple[str, ...]

    def describe(self) -> str:
        return call_text(self.name, *map(repr, self.by))

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return self.by

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        return WithoutShuffle.of(self) if input_keys == self.by else None

    def writes_keys(self, written: WrittenColumns) -> bool:
        return all_written(self.by, written)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        if not self.by:
            return written
        return written_keys(self.by, written)

    def named_columns(self, side: int) -> Iterable[str]:
        return self.by

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return super().required_columns(required) if self.by else None

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        return replace(self, by=self._keys(self.by or schema.names), output_schema=schema)

    def coded_key(self, side: int) -> str | None:
        return lone_text_key(self.input_schemas[0], self.by)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        [schema] = self.input_schemas
        return _FirstRowOfEach(schema, KeyColumns.of(schema, self.by), context)


class _FirstRowOfEach(TableShuffle):
    combines = True
    reads_firsts_only = True

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, LongGroup):
                yield read.first[:1]
            elif len(read.table) < len(read.bounds):  # each group has one row
                yield read.table
            else:
                yield taken(read.table, np.array(read.bounds[:-1], np.int64))
