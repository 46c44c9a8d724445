"""The logical plan: a graph of nodes, each of which applies an operator to its inputs.

A plan may be thousands of nodes deep, so nothing here follows it by recursion.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from unskew.frozen import frozen
from unskew.operators.base import Operator, PushedLimit, RequiredColumns

if TYPE_CHECKING:
    import pyarrow as pa


@frozen(eq=False, repr=False, kw_only=True)
class PlanNode:
    operator: Operator
    inputs: tuple["PlanNode", ...]
    is_table: bool
    # The rules work these out.
    columns: RequiredColumns = None  # that its consumers need
    limit: PushedLimit | None = None  # on how much of it they read
    has_one_schema: bool = True  # or else its batches' schemas may differ

    @classmethod
    def of(cls, operator: Operator, *inputs: "PlanNode") -> "PlanNode":
        is_table = operator.gives_tables
        if is_table is None:
            is_table = all(node.is_table for node in inputs)
        return cls(operator=operator, inputs=inputs, is_table=is_table)

    def schema(self, *input_schemas: "pa.Schema | None") -> "pa.Schema | None":
        """None for records, and for a table whose schema is not known before it runs."""
        if any(schema is None for schema in input_schemas):
            return None
        return self.operator.bound(*input_schemas).output_schema

    def required_columns(self, side: int) -> RequiredColumns:
        """Those that it needs of one input."""
        return self.operator.required_columns(self.columns, side)

    def describe(self) -> str:
        return self.operator.describe()


# The nodes at which a job ends.
Plan = tuple[PlanNode, ...]
# For each node, those that read it, each with the side on which it does.
Consumers = dict[PlanNode, list[tuple[PlanNode, int]]]


def in_order(ends: Iterable[PlanNode]) -> list[PlanNode]:
    """Every node once, after its inputs, and a first input before a second."""
    ordered: dict[PlanNode, None] = {}
    waiting = [(node, False) for node in reversed(list(ends))]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            ordered[node] = None
        elif node not in ordered:
            waiting += [(node, True), *((source, False) for source in reversed(node.inputs))]
    return list(ordered)


def consumers_in(plan: Plan) -> Consumers:
    """Its keys are `in_order`."""
    consumers: Consumers = {node: [] for node in in_order(plan)}
    for node in consumers:
        for side, source in enumerate(node.inputs):
            consumers[source].append((node, side))
    return consumers


def rewritten(plan: Plan, rewrite: Callable[[PlanNode, PlanNode], PlanNode]) -> Plan:
    """`rewrite` gets each node as it was, and a copy whose inputs have been rewritten."""
    new: dict[PlanNode, PlanNode] = {}
    for node in in_order(plan):
        inputs = tuple(new[source] for source in node.inputs)
        new[node] = rewrite(node, node if inputs == node.inputs else replace(node, inputs=inputs))
    return tuple(new[node] for node in plan)
