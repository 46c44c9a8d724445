"""Runs one stage of the plan.

It goes through the stage's nodes in order. A read gives splits, an earlier stage gives splits or
spans, and a map operator is added to each of those. Tasks run only at the last node, which decides
their sink: the runs of a shuffle, spools, or the parts of an output.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from unskew.driver.broadcast import try_broadcast
from unskew.driver.caches import CacheUse
from unskew.driver.lazy_imports import tables
from unskew.driver.outputs import Delivery, count, delivery, publication
from unskew.driver.partitioners.auto import AutoPartitioner
from unskew.driver.partitioners.fixed import FixedPartitioner
from unskew.driver.reading import ShippedData, split_reads
from unskew.driver.spooling import StoredRecords, reread, store, store_first, store_or_hold
from unskew.driver.staging import Publication, StagedOutput
from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.driver.task_runner import TaskRunner
from unskew.frozen import frozen
from unskew.operators.base import MapOperator, Operator
from unskew.operators.join.spec import JoinSpec
from unskew.operators.materialize import Limit, Materialize, Persist, SettleSchema
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.operators.union import Union
from unskew.operators.whole_tasks import FileSplit, MapWholeTask, WholeTask
from unskew.operators.writes import Collect, Count, Write
from unskew.plan.nodes import PlanNode
from unskew.plan.stages import Stage
from unskew.reporting.steps import StepLog
from unskew.shuffle.spools import Spool
from unskew.worker.splits import SpoolSplit

if TYPE_CHECKING:
    import pyarrow as pa


@frozen(kw_only=True)
class JobResources:
    """What all the stages of a job share."""

    folder: str  # in scratch, for what must last as long as the job
    data: ShippedData
    cache: CacheUse
    outputs: Mapping[PlanNode, StagedOutput]  # by the node that writes each
    bad_files: Collection[str]  # the names of those that the job has found so far


@frozen(kw_only=True)
class StageResult:
    tasks: TaskRunner  # which has the stage's counters and logs
    output: NodeOutput | Delivery | Publication
    # These two are set if it shuffled.
    step: StepLog | None = None
    spec: ShuffleSpec | None = None
    # Whether reading its output, or making that again, reads the outputs of earlier stages.
    holds_inputs: bool = False


def reads_inputs(stage: Stage, cache: CacheUse) -> bool:
    operator = stage.last.operator
    if isinstance(operator, Persist):
        return operator.token not in cache.stored
    # An empty table still needs its columns.
    return not isinstance(operator, Limit) or operator.rows > 0 or stage.last.is_table


class StageRunner:
    def __init__(self, stage: Stage, tasks: TaskRunner, job: JobResources) -> None:
        self._stage, self._tasks, self._job = stage, tasks, job

    def run(self, earlier: Mapping[PlanNode, NodeOutput]) -> StageResult:
        """`earlier` has the outputs of the stages that it reads, by their last nodes."""
        last = self._stage.last
        if not reads_inputs(self._stage, self._job.cache):
            return self._rereading(self._stored_already(last.operator))
        outputs = {
            **earlier,
            **split_reads(self._stage, self._tasks, self._job.data, self._job.bad_files),
        }
        for node in self._stage.nodes[:-1]:
            if node.inputs:
                outputs[node] = self._fuse(node, *_bound(node, outputs))
        result = self._run_last_node(last, *_bound(last, outputs))
        self._tasks.release_temporary_folders()
        return result

    def _fuse(self, node: PlanNode, operator: Operator, inputs: list[NodeOutput]) -> NodeOutput:
        if isinstance(operator, Union):
            united = list(chain.from_iterable(given.inputs for given in inputs))
            return _output(node, operator, inputs, united)
        if isinstance(operator, MapWholeTask):
            return NodeOutput(inputs=self._whole_tasks(operator, inputs[0].inputs))
        assert isinstance(operator, MapOperator), f"{node.describe()} cannot run inside a task"
        if operator.needs_ordinals:
            return _output(node, operator, inputs, list(_numbered(operator, inputs[0].inputs)))
        return _output(node, operator, inputs, inputs[0].then(operator).inputs)

    def _whole_tasks(self, operator: MapWholeTask, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """There is a task even for no records, since its function may give some."""
        inputs = inputs or [TaskInput(source=SpoolSplit(Spool.empty(""), False))]
        # A worker keeps the files that it unpacks there for the tasks of later stages.
        folder, numbered = self._tasks.new_folder(f"{self._job.folder}/tasks"), []
        staging = next((output.local_staging for output in self._job.outputs.values()), None)
        for number, task_input in enumerate(inputs):
            source = task_input.source
            is_first = not task_input.operators
            file_range = source.file_range if isinstance(source, FileSplit) and is_first else None
            task = WholeTask(number, len(inputs), folder, staging, file_range)
            numbered.append(replace(task_input.then(replace(operator, task=task)), is_whole=True))
        return numbered

    def _run_last_node(
        self, node: PlanNode, operator: Operator, inputs: list[NodeOutput]
    ) -> StageResult:
        tasks = self._tasks
        match operator:
            case ShuffleSpec():
                return self._shuffle(node, operator, inputs)
            case Limit(rows=rows):
                return self._rereading(store_first(tasks, inputs[0], rows))
            case Persist(token=token):
                return self._rereading(self._fill_cache(token, inputs[0]))
            case SettleSchema(memory_share=share):
                return self._rereading(store_or_hold(tasks, inputs[0], share))
            case Materialize():
                return self._rereading(store(tasks, inputs[0], tasks.new_folder()))
            case Count():
                return StageResult(tasks=tasks, output=count(tasks, inputs[0]))
            case Collect():
                return StageResult(tasks=tasks, output=delivery(tasks, operator, inputs[0]))
            case Write():
                written = publication(tasks, operator, inputs[0], self._job.outputs[node])
                return StageResult(tasks=tasks, output=written)
        raise AssertionError(f"{node.describe()} cannot end a stage")

    def _shuffle(self, node: PlanNode, spec: ShuffleSpec, sides: list[NodeOutput]) -> StageResult:
        tasks = self._tasks
        if isinstance(spec, JoinSpec):
            if (joined := try_broadcast(tasks, spec, sides)) is not None:
                return StageResult(
                    tasks=tasks, output=_output(node, spec, sides, joined), holds_inputs=True
                )
            if tasks.has_fixed_spans:
                spec = spec.without_null_salts()
            sides = list(map(self._with_known_source_schema, sides))
        inputs = [replace(t, side=side) for side, output in enumerate(sides) for t in output.inputs]
        if not inputs and spec.has_row_for_empty_input:
            inputs = [tables.empty_input()]
        is_auto = spec.placement is None and tasks.options.partitioner == "auto"
        kind = AutoPartitioner if is_auto else FixedPartitioner
        partitioner = kind(tasks, spec, is_limited=node.limit is not None)
        return StageResult(
            tasks=tasks,
            output=_output(node, spec, sides, partitioner.shuffle(inputs)),
            step=partitioner.step,
            spec=spec,
            holds_inputs=tasks.files.can_be_lost,  # a lost run is replayed from them
        )

    def _with_known_source_schema(self, side: NodeOutput) -> NodeOutput:
        """A spool reports the source schema that tasks find out, but a shuffle's runs do not."""
        if side.has_one_schema:
            return side
        return reread(self._tasks, store(self._tasks, side, self._tasks.new_folder()))

    def _fill_cache(self, token: str, output: NodeOutput) -> StoredRecords:
        cache = self._job.cache
        stored = store(self._tasks, output, self._tasks.new_folder(cache.folder_for(token)))
        cache.add(token, stored, is_final=not self._tasks.phases.keeps_inputs)
        return stored

    def _stored_already(self, operator: Operator) -> StoredRecords:
        if isinstance(operator, Persist):
            return self._job.cache.stored[operator.token]
        return StoredRecords(spools=[], schema=None)

    def _rereading(self, stored: StoredRecords) -> StageResult:
        return StageResult(tasks=self._tasks, output=reread(self._tasks, stored))


def _numbered(operator: MapOperator, inputs: Sequence[TaskInput]) -> Iterator[TaskInput]:
    before = 0
    for task_input in inputs:
        ordinals = task_input.ordinals
        assert ordinals is not None, "a rule puts such an input in spools"
        yield task_input.then(operator.numbered_from(before - ordinals.start))
        before += len(ordinals)


def _bound(
    node: PlanNode, outputs: Mapping[PlanNode, NodeOutput]
) -> tuple[Operator, list[NodeOutput]]:
    """The operator for its inputs' schemas, and those inputs with just the columns that it uses."""
    inputs = [outputs[source] for source in node.inputs]
    for side, given in enumerate(inputs):
        if given.is_table and given.has_one_schema:
            inputs[side] = tables.narrowed(given, node.required_columns(side))
    if not node.is_table and not node.operator.takes_tables:
        return node.operator, inputs
    operator = node.operator.bound(*(_bound_schema(node, given) for given in inputs))
    # Binding adds the columns that an open schema was taken to have, or that a union needs.
    for side, (given, schema) in enumerate(zip(inputs, operator.input_schemas, strict=False)):
        if given.has_one_schema and schema is not given.schema:
            inputs[side] = tables.conformed_output(given, schema)
    return operator, inputs


def _bound_schema(node: PlanNode, given: NodeOutput) -> "pa.Schema | None":
    """Rows that become records have no schema for the driver to pass on if their batches differ."""
    return given.schema if node.is_table or given.has_one_schema else None


def _output(
    node: PlanNode, operator: Operator, sides: Sequence[NodeOutput], inputs: Sequence[TaskInput]
) -> NodeOutput:
    """`sides` are the outputs of the nodes that it reads."""
    if not node.is_table:
        is_known = all(side.has_one_schema for side in sides)
        return NodeOutput(
            inputs=inputs, schema=_source_schema(operator, sides), has_one_schema=is_known
        )
    schema = operator.empty_schema() if operator.output_schema is None else operator.output_schema
    return NodeOutput(
        inputs=inputs, is_table=True, schema=schema, has_one_schema=node.has_one_schema
    )


def _source_schema(operator: Operator, sides: Sequence[NodeOutput]) -> "pa.Schema | None":
    """The schema of the tables that an operator's records were made from, if any."""
    if operator.takes_tables:
        return operator.output_schema
    source_schemas = [side.schema for side in sides if side.schema is not None]
    if len(source_schemas) < 2:
        return next(iter(source_schemas), None)
    if isinstance(operator, Union):
        return tables.united_source_schema(source_schemas)
    return tables.joined_source_schema(source_schemas)
