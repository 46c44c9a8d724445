"""An operator needs no shuffle if an earlier one has grouped the rows by the same keys."""

from dataclasses import replace

from unskew.operators.base import GroupKeys, ShuffleSpec
from unskew.plan.nodes import Plan, PlanNode, rewritten


def reuse_shuffles(plan: Plan) -> Plan:
    keys: dict[PlanNode, GroupKeys] = {}

    def reuse(old: PlanNode, node: PlanNode) -> PlanNode:
        operator, input_keys = node.operator, keys[old.inputs[0]] if old.inputs else None
        keys[old] = operator.group_keys(input_keys)
        if not input_keys or not isinstance(operator, ShuffleSpec):
            return node
        return replace(node, operator=operator.without_shuffle(input_keys) or operator)

    return rewritten(plan, reuse)
