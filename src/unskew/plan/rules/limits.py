"""Tells each node whether a `limit` stops reading it early and, if that is known, how early.

Such a node is read in small tasks, one wave at a time, each of which must stand alone. So its
files are not unpacked first, its keys are not stitched afterwards, and it waits for no schema.
"""

from collections.abc import Sequence
from dataclasses import replace

from unskew.operators.base import PushedLimit
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.plan.nodes import Plan, PlanNode, consumers_in, rewritten


def push_down_limits(plan: Plan) -> Plan:
    limits: dict[PlanNode, PushedLimit | None] = {}
    for node, consumers in reversed(consumers_in(plan).items()):
        asked = [consumer.operator.input_limit(limits[consumer]) for consumer, _ in consumers]
        limits[node] = asked[0] if len(asked) == 1 else _largest(asked)
    return rewritten(plan, lambda old, node: replace(node, limit=limits[old]))


def _largest(limits: Sequence[PushedLimit | None]) -> PushedLimit | None:
    """A shared node runs once, so it can stop early only if all its consumers say where."""
    rows = [limit.rows for limit in limits if limit is not None and limit.rows is not None]
    return PushedLimit(max(rows)) if rows and len(rows) == len(limits) else None


def take_top_k(plan: Plan) -> Plan:
    """A sort of which only the first rows are read need not shuffle the others."""

    def top(_: PlanNode, node: PlanNode) -> PlanNode:
        rows = node.limit and node.limit.rows
        if rows is None or not isinstance(node.operator, ShuffleSpec):
            return node
        return replace(node, operator=node.operator.top(rows))

    return rewritten(plan, top)
