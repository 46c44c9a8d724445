"""Works out a job's schemas before it runs, as far as the data does not decide them.

A column that is missing or of the wrong type is then refused before any work.
"""

import pyarrow as pa

from unskew.formats.arrow.column_names import find_column
from unskew.operators.conversions import Conform
from unskew.operators.tables.arrays import empty_table
from unskew.operators.tables.base import is_open
from unskew.operators.tables.declared_schemas import with_orders
from unskew.operators.writes import Destination, WriteDeclaredTable, WriteTable
from unskew.plan.nodes import Plan, PlanNode, in_order


def inferred_schemas(plan: Plan) -> list[pa.Schema | None]:
    """Those of the tables that reach the plan's ends."""
    schemas: dict[PlanNode, pa.Schema | None] = {}
    for node in in_order(plan):
        inputs = [schemas[source] for source in node.inputs]
        if isinstance(node.operator, Destination):
            schema = _written_schema(node.operator, inputs[0] if node.inputs[0].is_table else None)
        else:
            schema = node.schema(*inputs)
        # Blank files have any column, so they tell nothing.
        schemas[node] = None if schema is None or is_open(schema) else schema
    return [schemas[node] for node in plan]


def _written_schema(destination: Destination, schema: pa.Schema | None) -> pa.Schema | None:
    if isinstance(destination, WriteDeclaredTable):
        with_orders(destination.schema)
        if schema is not None:
            Conform(destination.schema, destination.name).renamed(empty_table(schema))
        schema = destination.schema
    if isinstance(destination, WriteTable) and schema is not None:
        partition_columns(destination, schema)
    return schema


def partition_columns(write: WriteTable, schema: pa.Schema) -> tuple[str, ...]:
    """As the table spells them. Refuses a table that the output's format cannot hold."""
    found = (find_column(name, schema.names, "partition_by") for name in write.partition_by)
    names = tuple(dict.fromkeys(found))
    write.form.check(schema, names)
    return names
