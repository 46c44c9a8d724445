"""Nothing behind a cache is listed, pickled or run once the engine holds its records."""

from collections.abc import Container
from dataclasses import replace

from unskew.operators.materialize import Persist
from unskew.plan.nodes import Plan, PlanNode, rewritten


def skip_cached(plan: Plan, tokens: Container[str]) -> Plan:
    def skip(_: PlanNode, node: PlanNode) -> PlanNode:
        is_stored = isinstance(node.operator, Persist) and node.operator.token in tokens
        return replace(node, inputs=()) if is_stored else node

    return rewritten(plan, skip)
