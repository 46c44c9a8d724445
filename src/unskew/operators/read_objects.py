"""The `objects` of a reader: columns whose bytes are pickles."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from unskew.columns.dtypes import object_field
from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import caseless, find_column
from unskew.formats.arrow.schemas import converted, is_bytes, is_text
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.tables.base import TableMapOperator
from unskew.operators.tables.objects import (
    with_pickles,
)


@frozen(eq=False)
class ReadObjects(TableMapOperator):
    """Marks columns as holding objects. A text column, as from JSON, has its pickles in base 64."""

    name = "`objects`"
    is_one_to_one = passes_filters = True
    columns: tuple[str, ...]

    def describe(self) -> str:
        return call_text("unpickle", *map(repr, self.columns))

    def source_column(self, name: str) -> str | None:
        return None if caseless([name]) <= caseless(self.columns) else name

    def named_columns(self, side: int) -> Iterable[str]:
        return self.columns

    def _resolved(self) -> Self:
        [schema] = self.input_schemas
        found = tuple(find_column(name, schema.names, self.name) for name in self.columns)
        for name in found:
            kind = schema.field(name).type
            if not (is_bytes(kind) or is_text(kind) or kind == pa.null()):
                raise ConfigError(
                    f"`objects` names the column {name!r}, which is {kind} and holds no pickles; "
                    "name only columns that were written as `object`"
                )
            schema = schema.set(schema.get_field_index(name), object_field(name))
        return replace(self, columns=found, output_schema=schema)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        for table in stream:
            for name in self.columns:
                column = table[name]
                if is_text(column.type):
                    column = [
                        None if text is None else b64decode(text) for text in column.to_pylist()
                    ]
                else:
                    column = converted(column, pa.large_binary(), name)
                table = with_pickles(table, name, column)
            yield table
