"""`explode`: a row for each item of a column of lists."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from unskew.columns.lazy_imports import pc
from unskew.errors import ConfigError
from unskew.formats.arrow.buffers import Numbers
from unskew.formats.arrow.column_names import find_column
from unskew.formats.arrow.schemas import is_list
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.filter_rows import among
from unskew.operators.tables.arrays import taken, validity_of
from unskew.operators.tables.base import TableMapOperator


@frozen(eq=False)
class Explode(TableMapOperator):
    """As in pandas, a row whose list is empty or null stays, with a null."""

    name = "explode"
    column: str

    def describe(self) -> str:
        return call_text(self.name, repr(self.column))

    def named_columns(self, side: int) -> Iterable[str]:
        return [self.column]

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        return replace(self, output_schema=schema.set(*self._item_field(schema)))

    def _item_field(self, schema: pa.Schema) -> tuple[int, pa.Field]:
        name = find_column(self.column, schema.names, self.name)
        index, kind = schema.get_field_index(name), schema.field(name).type
        if not is_list(kind) and not pa.types.is_null(kind):
            raise ConfigError(f"explode needs a column of lists, but {name!r} is {kind}")
        return index, pa.field(name, kind.value_type if is_list(kind) else kind)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        for table in filter(len, stream):
            index, field = self._item_field(table.schema)
            if not is_list(table.field(index).type):
                yield table
                continue
            location_of_row = context.location_of_row
            for exploded, rows in _exploded(table, index, field, context.batch_memory):
                context.location_of_row = among(rows, location_of_row)
                yield exploded


def _exploded(
    table: pa.Table, index: int, field: pa.Field, memory: int
) -> Iterator[tuple[pa.Table, Numbers]]:
    """In batches, since each item repeats the rest of its row. With the row that each came from."""
    lists = table.column(index).combine_chunks()
    items, others = (
        pc.list_flatten(lists),
        table.set_column(index, field.name, pa.nulls(len(table))),
    )
    lengths = np.zeros(len(table), np.int64)
    lengths[validity_of(lists)] = pc.list_value_length(lists).drop_null().to_numpy()
    counts = np.maximum(1, lengths)
    ends, first_items = counts.cumsum(), lengths.cumsum() - lengths
    step = max(1, memory // (others.nbytes // len(table) + 32))
    for start in range(0, ends[-1], step):
        places = np.arange(start, min(ends[-1], start + step))
        rows = ends.searchsorted(places, "right")
        chosen = first_items[rows] + places - (ends[rows] - counts[rows])
        values = taken(items, chosen, lengths[rows] > 0)
        yield taken(others, rows).set_column(index, field, values), rows
