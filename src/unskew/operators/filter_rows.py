"""`filter` on a table, whose function gets each row as a dict."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from unskew.formats.arrow.buffers import Numbers
from unskew.frozen import frozen
from unskew.operators.base import GroupKeys, RequiredColumns
from unskew.operators.batch_pacing import BatchPacer
from unskew.operators.context import TaskContext
from unskew.operators.conversions import located_records
from unskew.operators.lazy_imports import guarded_records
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
        pacer = context.batch_pacers.get(self, BatchPacer.unbounded())
        # Those whose answers are not all in. With `concurrency`, calls go on across their ends.
        waiting: deque[tuple[pa.Table, Callable[[int], object]]] = deque()
        flags: list[bool] = []
        began_s = 0.0

        def records() -> Iterator[dict[str, Any]]:
            nonlocal began_s
            for table in filter(len, stream):
                began_s = began_s if waiting else context.clock_s()
                waiting.append((table, context.location_of_row))
                yield from located_records(table, context)

        def answered() -> Iterator[pa.Table]:
            location, latest = context.location, context.location_of_row
            table, context.location_of_row = waiting.popleft()
            pacer.note(len(table), context.clock_s() - began_s)
            context.location = lambda: None
            yield from kept_rows(table, flags, context)
            context.location, context.location_of_row = location, latest
            flags.clear()

        answers = self._answers(records(), context)
        while True:
            try:
                flags.append(next(answers))
                flags.extend(islice(answers, len(waiting[0][0]) - 1))
            except StopIteration:
                return
            except Exception:
                # The rows before an error come first, since `limit` may want no more.
                yield from answered() if waiting else ()
                raise
            yield from answered()

    def _answers(self, records: Iterator[Any], context: TaskContext) -> Iterator[bool]:
        if self.is_guarded:
            return guarded_records.results(self, records, context, guarded_records.Shape.ANSWER)
        function = context.function(self.functions[0])
        return (is_kept(function(record)) for record in records)


def among(rows: Numbers, location_of_row: Callable[[int], object]) -> Callable[[int], object]:
    """For a batch that was made from these rows of another."""
    return lambda row: location_of_row(int(rows[row]))


def kept_rows(table: pa.Table, flags: Iterable[Any], context: TaskContext) -> Iterator[pa.Table]:
    """Yields the rows whose flags are true, such that a later error still names the right line."""
    location_of_row = context.location_of_row
    kept, rows = chosen_rows(table, flags)
    context.location_of_row = among(rows, location_of_row)
    yield kept
    context.location_of_row = location_of_row
