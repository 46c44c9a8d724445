"""The same operators on a table's rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from unskew.formats.arrow.buffers import wrapped
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.filter_rows import among
from unskew.operators.random_draws.records import Sample, WithDraws
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.base import TableMapOperator

DRAW = pa.field("shuffle's draw", pa.uint64())


@frozen(eq=False, kw_only=True)
class SampleRows(TableMapOperator, Sample):
    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        flags = self.flags(context)
        for table in stream:
            rows = np.flatnonzero(flags(len(table)))
            context.location_of_row = among(rows, context.location_of_row)
            yield taken(table, rows)


@frozen(eq=False, kw_only=True)
class RowsWithDraws(TableMapOperator, WithDraws):
    def _resolved(self) -> Self:
        return replace(self, output_schema=self.input_schemas[0].append(DRAW))

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        draws = self.draws(context)
        return (table.append_column(DRAW, wrapped(draws(len(table)))) for table in stream)
