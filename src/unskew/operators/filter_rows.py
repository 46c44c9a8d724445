"""`filter` on a table, whose function gets each row as a dict."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from unskew.frozen import frozen
from unskew.operators.base import GroupKeys, RequiredColumns
from unskew.operators.batch_pacing import BatchPacer
from unskew.operators.context import TaskContext
from unskew.operators.conversions import located_records
from unskew.operators.tables.arrays import chosen_rows
from unskew.operators.tables.base import TableMapOperator
from unskew.shuffle.lazy_results import is_kept


@frozen(eq=False)
class FilterRows(TableMapOperator):
    name = "filter"
    makes_records = False

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return input_keys

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        pacer = context.batch_pacers.get(self, BatchPacer.unbounded())
        for table in stream:
            flags, failure, began_s = [], None, context.clock_s()
            try:
                for record in located_records(table, context):
                    flags.append(is_kept(function(record)))
            except Exception as error:
                failure, location = error, context.location
            pacer.note(len(table), context.clock_s() - began_s)
            # The rows before an error come first, since `limit` may want no more.
            yield from kept_rows(table, flags, context)
            if failure is not None:
                context.location = location
                raise failure


def kept_rows(table: pa.Table, flags: Iterable[Any], context: TaskContext) -> Iterator[pa.Table]:
    """Yields the rows whose flags are true, such that a later error still names the right line."""
    location_of_row = context.location_of_row
    kept, rows = chosen_rows(table, flags)
    context.location_of_row = lambda row: location_of_row(int(rows[row]))
    yield kept
    context.location_of_row = location_of_row
