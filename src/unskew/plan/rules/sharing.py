"""A node with several consumers runs once, into spools that each of them reads.

A read that is cheap to repeat is the exception. It calls no user code, and each consumer's copy
decodes only the columns that this consumer needs.
"""

from dataclasses import replace

from unskew.operators.materialize import Limit, Materialize, Spooling
from unskew.operators.reads import Read
from unskew.plan.nodes import Plan, PlanNode, consumers_in, rewritten


def repeat_cheap_reads(plan: Plan) -> Plan:
    def with_own_reads(_: PlanNode, node: PlanNode) -> PlanNode:
        inputs = (replace(source) if _is_cheap(source) else source for source in node.inputs)
        return replace(node, inputs=tuple(inputs))

    return rewritten(plan, with_own_reads)


def _is_cheap(node: PlanNode) -> bool:
    return isinstance(node.operator, Read) and node.operator.is_cheap_to_repeat


def materialize_shared_nodes(plan: Plan) -> Plan:
    consumers = consumers_in(plan)

    def materialize(old: PlanNode, node: PlanNode) -> PlanNode:
        if len(consumers[old]) < 2 or isinstance(node.operator, Spooling):
            return node
        rows = node.limit and node.limit.rows
        return PlanNode.of(Materialize() if rows is None else Limit(rows), node)

    return rewritten(plan, materialize)
