"""A union of unions becomes one, so that a long chain of them costs no more than a wide one."""

from dataclasses import replace

from unskew.operators.union import Union
from unskew.plan.nodes import Plan, PlanNode, consumers_in, rewritten


def flatten_unions(plan: Plan) -> Plan:
    consumers = consumers_in(plan)

    def is_inner(node: PlanNode) -> bool:
        """A union of tables inside one of records stays, since it matches their columns."""
        both = [node, *(consumer for consumer, _ in consumers[node])]
        return len(both) == 2 and all(
            isinstance(each.operator, Union) and each.is_table == node.is_table for each in both
        )

    def flatten(old: PlanNode, node: PlanNode) -> PlanNode:
        if not isinstance(node.operator, Union) or is_inner(old):
            return node
        leaves, waiting = [], list(zip(old.inputs, node.inputs, strict=True))
        while waiting:
            old_source, source = waiting.pop()
            if is_inner(old_source):
                waiting += zip(old_source.inputs, source.inputs, strict=True)
            else:
                leaves.append(source)
        return replace(node, inputs=tuple(reversed(leaves)))

    return rewritten(plan, flatten)
