"""Turns the reads of a stage into splits."""

from collections.abc import Mapping, Sequence

from unskew.driver.doors import tables
from unskew.driver.splitting import Splitter
from unskew.driver.spooling import with_schema
from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.driver.task_runner import TaskRunner
from unskew.formats.splits import whole
from unskew.operators.reader import Source
from unskew.operators.reads import Read, ReadFileTasks, ReadMemory, ReadTable, ReadText
from unskew.plan.nodes import PlanNode
from unskew.plan.stages import Stage
from unskew.shuffle.spools import Spool
from unskew.worker.tasks import Packed

# The data that came with the job, by its slot. Empty data has none.
ShippedData = Mapping[int, Spool]


def split_reads(stage: Stage, tasks: TaskRunner, data: ShippedData) -> dict[PlanNode, NodeOutput]:
    """The reads that feed one input of the stage's last node share the workers between them."""
    outputs = {}
    for source in stage.last.inputs:
        reads = _reads_behind(source)
        total = sum(_weight(node, data) for node in reads)
        for node in reads:
            outputs[node] = _split(node, tasks.splitter(total, node.limit), data)
    return outputs


def _reads_behind(last: PlanNode) -> list[PlanNode]:
    nodes = [last]
    for node in nodes:  # which grows. Inside a stage, no node has two consumers.
        nodes += () if node.operator.ends_stage else node.inputs
    return [node for node in nodes if isinstance(node.operator, Read)]


def _weight(node: PlanNode, data: ShippedData) -> float:
    match node.operator:
        case ReadText(files=files):
            return sum(whole(file).cost for file in files)
        case ReadFileTasks(ranges=ranges):
            return sum(file_range.cost for file_range in ranges)
        case ReadTable() as read:
            return tables.pruned_input(read, node.columns).cost
        case ReadMemory(data=slot):
            return data[slot].size if slot in data else 0
    raise AssertionError(f"{node.describe()} cannot be read")


def _split(node: PlanNode, splitter: Splitter, data: ShippedData) -> NodeOutput:
    may_unpack = node.limit is None
    match node.operator:
        case ReadText() as text:
            return NodeOutput(inputs=_inputs(splitter.of_text(text, may_unpack)))
        case ReadFileTasks() as file_tasks:
            return NodeOutput(inputs=_inputs(splitter.of_tasks(file_tasks)))
        case ReadTable() as read:
            table = tables.pruned_input(read, node.columns)
            inputs = _inputs(splitter.of_table(table, may_unpack))
            return NodeOutput(inputs=inputs, is_table=True, schema=table.schema)
        case ReadMemory(data=slot, output_schema=schema):
            spools = [data[slot]] if slot in data else []
            splits = splitter.of_spools(spools, node.is_table, is_items=True)
            return with_schema(NodeOutput(inputs=_inputs(splits)), schema)
    raise AssertionError(f"{node.describe()} cannot be read")


def _inputs(splits: Sequence[Source | Packed]) -> list[TaskInput]:
    return [TaskInput(source=split) for split in splits]
