"""What the plan knows of `window`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import pyarrow as pa

from unskew.formats.arrow.column_names import caseless, find_column
from unskew.frozen import frozen
from unskew.operators.base import WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text, orderings_text
from unskew.operators.shuffle_spec import REDUCE_PARTS, SUMMARISE_PARTS, HotKeys, KeyPass
from unskew.operators.tables.base import Ordering, all_written, open_if_any
from unskew.operators.tables.shuffling import TableShuffleSpec, lone_text_key
from unskew.operators.window.functions import WHOLE, WindowCall, WindowFunction
from unskew.operators.window.tasks import WindowShuffle


@frozen(eq=False)
class Window(TableShuffleSpec):
    """If a call is of `WHOLE`, each group's input ends with a row that has only its aggregates."""

    name = "window"
    hot_keys = HotKeys("each slice gets its margins, and the running values before it")
    is_divisible = True
    by: tuple[str, ...]
    order_by: tuple[Ordering, ...]
    calls: tuple[WindowCall, ...]

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        has_scans = any(call.scan for call in self.calls)
        return (SUMMARISE_PARTS, REDUCE_PARTS) if has_scans else (REDUCE_PARTS,)

    def describe(self) -> str:
        order = orderings_text(self.order_by)
        names = columns_text([call.name for call in self.calls])
        return call_text(self.name, columns_text(self.by), order_by=order, adding=names)

    def writes_keys(self, written: WrittenColumns) -> bool:
        replaced = caseless(call.name for call in self.calls)
        return all_written(self.by, written) and not replaced & caseless(self.by)

    def named_columns(self, side: int) -> Iterable[str]:
        columns = (call.column for call in self.calls if call.column is not None)
        return [*self.by, *(ordering.name for ordering in self.order_by), *columns]

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        calls = tuple(
            call._replace(column=find_column(call.column, schema.names, self.name))
            if call.column is not None
            else call
            for call in self.calls
        )
        by, order_by = tuple(dict.fromkeys(self._keys(self.by))), self._orderings(self.order_by)
        bound = replace(self, by=by, order_by=order_by, calls=calls)
        aggregates = {call.column for call in calls if call.function == WHOLE}
        fields = {field.name: field for field in schema if field.name not in aggregates}
        fields |= {function.field.name: function.field for function in bound._functions()}
        return replace(bound, output_schema=open_if_any(pa.schema(fields.values()), schema))

    def _functions(self) -> list[WindowFunction]:
        order = [ordering.name for ordering in self.order_by]
        return [WindowFunction(call, self.input_schemas[0], order) for call in self.calls]

    def coded_key(self, side: int) -> str | None:
        return lone_text_key(self.input_schemas[0], self.by, self.order_by)

    def build(self, context: TaskContext, side: int = 0) -> WindowShuffle:
        schemas = self.input_schemas[0], self.output_schema
        return WindowShuffle(*schemas, self.by, self.order_by, self._functions(), context)
