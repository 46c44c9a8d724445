"""Where the data decides a table's schema, its batches go through spools to get one schema.

One batch may have integers where the next has floats, or lack a column altogether. A later
function must see neither, or its results would depend on where the batches happened to end.
"""

from dataclasses import replace

from unskew.operators.base import SchemaOrigin
from unskew.operators.materialize import Materialize, Spooling
from unskew.plan.nodes import Plan, PlanNode, rewritten


def settle_schemas(plan: Plan) -> Plan:
    return rewritten(plan, _settled)


def _settled(_: PlanNode, node: PlanNode) -> PlanNode:
    operator, inputs = node.operator, node.inputs
    # A spool reads everything, which a `limit` must not.
    if operator.needs_one_schema and (node.limit is None or operator.ends_stage):
        inputs = tuple(
            source if source.has_one_schema else PlanNode.of(Materialize("schema"), source)
            for source in inputs
        )
    has_one_schema = not node.is_table or isinstance(operator, Spooling)
    if operator.schema_origin == SchemaOrigin.INPUTS:
        has_one_schema |= all(source.has_one_schema for source in inputs)
    has_one_schema |= operator.schema_origin == SchemaOrigin.DECLARATION
    return replace(node, inputs=inputs, has_one_schema=has_one_schema)
