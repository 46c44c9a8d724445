"""A graph of stages as text. It opens no file and calls no user code, not even `repr`."""

import textwrap
from collections.abc import Iterator, Sequence

from unskew.operators.reads import Read, ReadTable
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.plan.hot_keys import hot_key_remark
from unskew.plan.nodes import PlanNode
from unskew.plan.options import JobOptions
from unskew.plan.stages import StageGraph
from unskew.reporting.terminal import printable
from unskew.reporting.wording import skipped_text

_WIDTH = 88


class PlanText(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def plan_text(graph: StageGraph, options: JobOptions) -> PlanText:
    return PlanText("\n".join(map(printable, _lines(graph, options))))


def _lines(graph: StageGraph, options: JobOptions) -> Iterator[str]:
    nodes = (node for stage in graph.stages for node in stage.nodes)
    numbers = {node: number for number, node in enumerate(nodes, 1)}
    width = len(str(len(numbers))) + 2
    indent = " " * (width + 4)
    for stage in graph.stages:
        after = f", after {_listed('stage', stage.inputs)}" if stage.inputs else ""
        yield f"Stage {stage.number}{after}"
        for node in stage.nodes:
            inputs = [numbers[source] for source in node.inputs]
            of = "" if inputs in ([], [numbers[node] - 1]) else f" of {_listed('step', inputs)}"
            yield f"{numbers[node]:>{width}}. {node.describe()}{of}"
            for remark in _remarks(node, options):
                yield from textwrap.wrap(
                    remark, _WIDTH, initial_indent=indent, subsequent_indent=indent
                )
    if not any(isinstance(node.operator, ShuffleSpec) for node in numbers):
        yield "No step groups by key, so no key can hold this job up."


def _remarks(node: PlanNode, options: JobOptions) -> Iterator[str]:
    if remark := node.operator.remark():
        yield remark
    if isinstance(node.operator, Read):
        if node.columns is not None:
            names = ", ".join(map(repr, sorted(node.columns)))
            yield f"It keeps only {names}." if names else "Its rows are only counted."
        if isinstance(node.operator, ReadTable) and node.operator.filters:
            yield "It skips what it can of the rows that the filter drops."
        if isinstance(node.operator, ReadTable) and node.operator.skipped is not None:
            yield f"For the filter, it {skipped_text(**node.operator.skipped._asdict())}."
        if node.limit is not None:
            yield "Reading stops soon after the limit has enough."
    if isinstance(node.operator, ShuffleSpec):
        yield hot_key_remark(node.operator, options, is_limited=node.limit is not None)


def _listed(noun: str, numbers: Sequence[int]) -> str:
    *others, last = map(str, numbers)
    return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
