"""`filter` on a table, whose function gets each row as a dict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from unskew.formats.arrow.buffers import Numbers
from unskew.operators.base import GroupKeys, RequiredColumns
from unskew.operators.context import TaskContext
from unskew.operators.conversions import located_records
from unskew.operators.tables.arrays import chosen_rows
from unskew.operators.tables.base import TableMapOperator
from unskew.shuffle.lazy_results import is_kept


@dataclass(frozen=True, eq=False)
class FilterRows(TableMapOperator):
    name = "filter"

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return input_keys

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        function = context.function(self.functions[0])
        for table in stream:
            location_of_row = context.location_of_row
            flags, failure = [], None
            try:
                for record in located_records(table, context):
                    flags.append(is_kept(function(record)))
            except Exception as error:
                failure, location = error, context.location
            kept, rows = chosen_rows(table, flags)
            context.location_of_row = partial(_location_among, location_of_row, rows)
            # The rows before an error come first, since `limit` may want no more.
            yield kept
            context.location_of_row = location_of_row
            if failure is not None:
                context.location = location
                raise failure


def _location_among(location_of_row: Callable[[int], object], rows: Numbers, row: int) -> object:
    return location_of_row(int(rows[row]))
