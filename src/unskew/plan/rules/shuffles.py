"""An operator needs no shuffle if an earlier one has grouped the rows by the same keys."""

from dataclasses import replace

from unskew.operators.base import GroupKeys
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.plan.nodes import Plan, PlanNode, in_order, rewritten


def reuse_shuffles(plan: Plan) -> Plan:
    keys: dict[PlanNode, GroupKeys] = {}
    skipped: dict[PlanNode, tuple[str, ...]] = {}  # each with the keys that its input has
    relied_on: set[PlanNode] = set()
    for node in in_order(plan):
        operator, input_keys = node.operator, keys[node.inputs[0]] if node.inputs else None
        keys[node] = operator.group_keys(input_keys)
        if (
            input_keys
            and isinstance(operator, ShuffleSpec)
            and operator.without_shuffle(input_keys)
        ):
            skipped[node] = input_keys
            relied_on.add(_grouping_behind(node))

    def reuse(old: PlanNode, node: PlanNode) -> PlanNode:
        if not isinstance(spec := node.operator, ShuffleSpec):
            return node
        spec = spec.with_keys_kept() if old in relied_on else spec
        mapping = spec.without_shuffle(skipped[old]) if old in skipped else None
        return replace(node, operator=mapping or spec)

    return rewritten(plan, reuse)


def _grouping_behind(node: PlanNode) -> PlanNode:
    while not isinstance((node := node.inputs[0]).operator, ShuffleSpec):
        pass
    return node
