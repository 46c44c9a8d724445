"""`map_batches`: a function on batches of a table."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa

from unskew.frozen import frozen
from unskew.operators.base import (
    RequiredColumns,
    SchemaOrigin,
)
from unskew.operators.batch_pacing import BatchPacer
from unskew.operators.context import TaskContext
from unskew.operators.lazy_imports import guarded_batches, guards
from unskew.operators.libraries import of_format
from unskew.operators.tables.arrays import concatenated
from unskew.operators.tables.base import TableMapOperator
from unskew.operators.tables.declared_schemas import with_orders
from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.integer_nulls import traits_of
from unskew.operators.tables.results import Results
from unskew.operators.tables.views import whole_view

# A task aims for about this many calls, since a call may be slow however few its rows.
_BATCHES_PER_TASK = 16


@frozen(eq=False)
class MapBatches(TableMapOperator):
    name = "map_batches"
    format: str
    batch_size: int | None
    schema: pa.Schema | None

    @property
    def schema_origin(self) -> SchemaOrigin:
        return SchemaOrigin.DATA if self.schema is None else SchemaOrigin.DECLARATION

    @property
    def libraries(self) -> tuple[str, ...]:
        return of_format(self.format)

    @property
    def largest_batch(self) -> int | None:
        return self.batch_size

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def _resolved(self) -> Self:
        schema = None if self.schema is None else with_orders(self.schema, self.input_schemas[0])
        return replace(self, output_schema=schema)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        call = partial(self._results, context.function(self.functions[0]))
        pacer = context.batch_pacers.get(self, BatchPacer.unbounded())
        guard = guards.guard_of(self, context) if self.is_guarded else None
        guarded = guard and guarded_batches.BatchCalls(guard, call)
        for batch, origins in self._batches(stream, pacer, context):
            began_s, location = (
                context.clock_s(),
                partial(_BatchLocation, len(batch), origins.first),
            )
            context.location, context.location_of_row = location, lambda row: None
            context.leave_trace()
            for table in guarded.results(batch, origins.of_row) if guarded else call(batch):
                paused_s = context.clock_s()
                yield table
                context.location, began_s = location, began_s + context.clock_s() - paused_s
            pacer.note(len(batch), context.clock_s() - began_s)

    def _results(self, function: Callable[[Any], Any], batch: pa.Table) -> Iterator[pa.Table]:
        known = self.output_schema, batch.schema, self.format
        traits = frozenset(traits_of(batch) if self.format == "pandas" else ())
        results = Results(Expectation(self.name, *known, declared=self.schema, traits=traits))
        for result in results.add(function(whole_view(batch, self.format))) or ():
            results.add_yielded(result)
            if results:
                yield results.take()
        if results:
            yield results.take()

    def _batches(
        self, stream: Iterator[pa.Table], pacer: BatchPacer, context: TaskContext
    ) -> Iterator[tuple[pa.Table, "_Origins"]]:
        """Regroups the stream into the function's batches."""
        assert context.reading is not None
        done, most = context.reading.done, self.batch_size
        held: list[pa.Table] = []
        rows, size, began, origins = 0, 0, 0.0, _Origins()
        for table in filter(len, stream):
            location_of_row, start = context.location_of_row, 0
            while start < len(table):
                origins.add(rows, location_of_row, start)
                held.append(table.slice(start, most and most - rows))
                start, rows, size = start + len(held[-1]), rows + len(held[-1]), size + table.nbytes
                is_share = (done() - began) * _BATCHES_PER_TASK >= context.source_cost
                is_full = rows >= pacer.most or 2 * size >= context.batch_memory
                if rows == most if most else is_share or is_full:
                    yield concatenated(held), origins
                    held, rows, size, began, origins = [], 0, 0, done(), _Origins()
        if held:
            yield concatenated(held), origins


class _Origins:
    """Where the rows of a batch came from, which may be several of the stream's."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._parts: list[tuple[Callable[[int], object], int]] = []

    @property
    def first(self) -> object:
        return self.of_row(0)

    def add(self, start: int, location_of_row: Callable[[int], object], first_row: int) -> None:
        self._starts.append(start)
        self._parts.append((location_of_row, first_row - start))

    def of_row(self, row: int) -> object:
        location_of_row, shift = self._parts[bisect_right(self._starts, row) - 1]
        return location_of_row(row + shift)


@frozen()
class _BatchLocation:
    rows: int
    first: object

    def __str__(self) -> str:
        return f"a batch of {self.rows:,} rows" + (f" from {self.first}" if self.first else "")
