"""A step that needs its records' ordinals reads them from spools, unless its source knows them."""

from dataclasses import replace

from unskew.operators.base import MapOperator
from unskew.operators.materialize import NumberRecords, Spooling
from unskew.operators.reads import Read
from unskew.plan.nodes import Plan, PlanNode, rewritten


def number_records(plan: Plan) -> Plan:
    return rewritten(plan, _with_numbered_input)


def _with_numbered_input(_: PlanNode, node: PlanNode) -> PlanNode:
    if not (isinstance(node.operator, MapOperator) and node.operator.needs_ordinals):
        return node
    source = node.inputs[0].operator
    if isinstance(source, Spooling) or (isinstance(source, Read) and source.has_ordinals):
        return node
    return replace(node, inputs=(PlanNode.of(NumberRecords(), *node.inputs),))
