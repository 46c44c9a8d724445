"""A table's rows become dicts for an operator that takes records, and dicts become a table."""

from dataclasses import replace

from unskew.operators.lazy_imports import conversions
from unskew.operators.union import Union
from unskew.plan.nodes import Plan, PlanNode, rewritten


def convert_inputs(plan: Plan) -> Plan:
    return rewritten(plan, _with_converted_inputs)


def _with_converted_inputs(_: PlanNode, node: PlanNode) -> PlanNode:
    operator = node.operator
    takes_tables = node.is_table if isinstance(operator, Union) else operator.takes_tables

    def converted(source: PlanNode) -> PlanNode:
        if takes_tables in (None, source.is_table):
            return source
        conversion = conversions.ToTable(operator.name) if takes_tables else conversions.ToRecords()
        return PlanNode.of(conversion, source)

    return replace(node, inputs=tuple(map(converted, node.inputs)))
