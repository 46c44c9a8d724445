"""Finds the shuffles whose keys all reach an output unchanged, so that naming one leaks nothing.

It follows the plan from that output, and knows at each node the columns that survive from there.
None survives a function, a filter, a limit or an inner join, which may change or drop any key.
"""

from collections.abc import Mapping

from unskew.operators.base import NO_COLUMNS, WrittenColumns
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.plan.nodes import PlanNode


def shuffles_with_written_keys(
    end: PlanNode, bound: Mapping[PlanNode, ShuffleSpec]
) -> set[PlanNode]:
    """`bound` has the shuffles as they ran, with their keys spelled as the tables spell them.

    A key that the user spelled otherwise might be taken for another column further on.
    """
    found: set[PlanNode] = set()
    seen: set[tuple[PlanNode, WrittenColumns]] = set()
    waiting: list[tuple[PlanNode, WrittenColumns]] = [(end, None)]
    while waiting:
        node, written = visit = waiting.pop()
        if written == NO_COLUMNS or visit in seen:
            continue
        seen.add(visit)
        if node in bound and bound[node].writes_keys(written):
            found.add(node)
        for side, source in enumerate(node.inputs):
            waiting.append((source, node.operator.written_columns(written, side)))
    return found
