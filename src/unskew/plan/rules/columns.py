"""Works out, from the plan's ends backwards, the columns that each node's consumers need.

Readers then decode no others, and no others travel through a shuffle or a spool.
"""

from dataclasses import replace

from unskew.operators.base import NO_COLUMNS, RequiredColumns
from unskew.plan.nodes import Plan, PlanNode, consumers_in, rewritten


def prune_columns(plan: Plan) -> Plan:
    columns: dict[PlanNode, RequiredColumns] = {}
    for node, consumers in reversed(consumers_in(plan).items()):
        asked = [
            reader.operator.required_columns(columns[reader], side) for reader, side in consumers
        ]
        named = [names for names in asked if names is not None]
        is_pruned = node.is_table and asked and len(named) == len(asked)
        columns[node] = NO_COLUMNS.union(*named) if is_pruned else None
    return rewritten(plan, lambda old, node: replace(node, columns=columns[old]))
