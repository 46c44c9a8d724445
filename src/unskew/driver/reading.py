"""Turns the reads of a stage into splits."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from unskew.driver.channel import Submission
from unskew.driver.lazy_imports import tables
from unskew.driver.splitting import Splitter
from unskew.driver.spooling import with_schema
from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.driver.task_runner import TaskRunner
from unskew.formats.splits import whole
from unskew.operators.base import Operator, PushedLimit
from unskew.operators.context import MERGE_PERCENT
from unskew.operators.read_dataset import ReadDataset
from unskew.operators.read_files import ReadWholeFiles
from unskew.operators.reader import Source
from unskew.operators.reads import Read, ReadFiles, ReadFileTasks, ReadMemory, ReadTable, ReadText
from unskew.plan.nodes import PlanNode
from unskew.plan.stages import Stage
from unskew.shuffle.spools import Spool
from unskew.worker.splits import TextSplit
from unskew.worker.table_splits import TableSource
from unskew.worker.tasks import CheckFiles, Unsplittable
from unskew.worker.whole_files import WholeFile

# The data that came with the job, by its slot. Empty data has none.
ShippedData = Mapping[int, Spool]


def split_reads(
    stage: Stage, tasks: TaskRunner, data: ShippedData, bad_files: Collection[str]
) -> dict[PlanNode, NodeOutput]:
    """The reads that feed one input of the stage's last node share the workers between them."""
    outputs = {}
    for source in stage.last.inputs:
        reads = _reads_behind(source)
        total = sum(_weight(node, data) for node in reads)
        for node in reads:
            without_bad_files = node
            if bad_files and isinstance(node.operator, ReadFiles):
                without_bad_files = replace(node, operator=node.operator.without(bad_files))
            splitter = tasks.splitter(total, node.limit)
            outputs[node] = _split(without_bad_files, splitter, data)
            if node.limit is None and _has_large_parse(without_bad_files.operator, splitter):
                outputs[node] = NodeOutput(inputs=tasks.parsed(outputs[node].inputs))
    return outputs


def _has_large_parse(read: Operator, splitter: Splitter) -> bool:
    return (
        isinstance(read, ReadWholeFiles) and bool(read.functions) and splitter.has_large_file(read)
    )


def file_checks(stages: Iterable[Stage], workers: int) -> Iterator[Submission]:
    """Tasks that together go through all the files that these stages read."""
    for node in (node for stage in stages for node in stage.nodes):
        # `read_files` rejects a file where it reads it.
        if isinstance(node.operator, ReadText | ReadTable | ReadDataset):
            splitter = Splitter(_weight(node, {}), workers, None, steals=False)
            for task_input in _split(replace(node, limit=PushedLimit(None)), splitter, {}).inputs:
                split = task_input.source
                assert isinstance(split, TextSplit | TableSource)
                yield Submission(work=CheckFiles(split), cost=split.cost, memory=MERGE_PERCENT)


def _reads_behind(last: PlanNode) -> list[PlanNode]:
    nodes = [last]
    for node in nodes:  # which grows. Inside a stage, no node has two consumers.
        nodes += () if node.operator.ends_stage else node.inputs
    return [node for node in nodes if isinstance(node.operator, Read)]


def _weight(node: PlanNode, data: ShippedData) -> float:
    match node.operator:
        case ReadText(files=files):
            return sum(whole(file).cost for file in files)
        case ReadWholeFiles(files=files):
            return sum(WholeFile(file).cost for file in files)
        case ReadFileTasks(ranges=ranges):
            return sum(file_range.cost for file_range in ranges)
        case ReadTable() | ReadDataset() as read:
            return tables.pruned_input(read, node.columns).cost
        case ReadMemory(data=slot):
            return data[slot].size if slot in data else 0
    raise AssertionError(f"{node.describe()} cannot be read")


def _split(node: PlanNode, splitter: Splitter, data: ShippedData) -> NodeOutput:
    may_unpack = node.limit is None
    match node.operator:
        case ReadText() as text:
            return NodeOutput(inputs=_inputs(splitter.of_text(text, may_unpack)))
        case ReadWholeFiles() as files:
            return NodeOutput(inputs=_inputs(splitter.of_files(files)))
        case ReadFileTasks() as file_tasks:
            return NodeOutput(inputs=_inputs(splitter.of_tasks(file_tasks)))
        case ReadTable() | ReadDataset() as read:
            table = tables.pruned_input(read, node.columns)
            inputs = _inputs(splitter.of_table(table, may_unpack, read.step))
            return NodeOutput(inputs=inputs, is_table=True, schema=table.schema)
        case ReadMemory(data=slot, output_schema=schema):
            spools = [data[slot]] if slot in data else []
            splits = splitter.of_spools(spools, node.is_table, is_items=True)
            return with_schema(NodeOutput(inputs=_inputs(splits)), schema)
    raise AssertionError(f"{node.describe()} cannot be read")


def _inputs(splits: Sequence[Source | Unsplittable]) -> list[TaskInput]:
    return [TaskInput(source=split) for split in splits]
