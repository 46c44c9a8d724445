"""Where the data decides a table's schema, its batches go through spools to get one schema.

One batch may have integers where the next has floats, or lack a column altogether. A later
function must see neither, or its results would depend on where the batches happened to end.
So it waits for the last batch, and the earlier ones wait with it: in memory if they are few.
"""

from dataclasses import replace

from unskew.operators.base import SchemaOrigin
from unskew.operators.materialize import SettleSchema, Spooling
from unskew.plan.nodes import Plan, PlanNode, in_order, rewritten


def settle_schemas(plan: Plan) -> Plan:
    plan = rewritten(plan, _settled)
    count = sum(isinstance(node.operator, SettleSchema) for node in in_order(plan))

    def with_share(_: PlanNode, node: PlanNode) -> PlanNode:
        is_settling = isinstance(node.operator, SettleSchema)
        return replace(node, operator=SettleSchema(1 / count)) if is_settling else node

    return rewritten(plan, with_share) if count > 1 else plan


def _settled(_: PlanNode, node: PlanNode) -> PlanNode:
    operator, inputs = node.operator, node.inputs
    # A spool reads everything, which a `limit` must not.
    if operator.needs_one_schema and (node.limit is None or operator.ends_stage):
        inputs = tuple(
            source if source.has_one_schema else PlanNode.of(SettleSchema(1), source)
            for source in inputs
        )
    has_one_schema = not node.is_table or isinstance(operator, Spooling)
    if operator.schema_origin == SchemaOrigin.INPUTS:
        has_one_schema |= all(source.has_one_schema for source in inputs)
    has_one_schema |= operator.schema_origin == SchemaOrigin.DECLARATION
    return replace(node, inputs=inputs, has_one_schema=has_one_schema)
