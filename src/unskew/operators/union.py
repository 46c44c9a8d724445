"""`union`. It has no task-side code: its tasks are those of its inputs, in turn."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

from unskew.frozen import frozen
from unskew.operators.base import PassThrough, PushedLimit
from unskew.operators.lazy_imports import table_operators

if TYPE_CHECKING:
    import pyarrow as pa


@frozen(eq=False)
class Union(PassThrough):
    """The result is a table if all its inputs are tables, and records otherwise."""

    name = "union"

    def describe(self) -> str:
        return self.name

    def bound(self, *schemas: "pa.Schema | None") -> Self:
        if not schemas or any(schema is None for schema in schemas):
            return self
        schema = table_operators.united_schema(schemas)
        return replace(self, input_schemas=(schema,) * len(schemas), output_schema=schema)

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        return limit
