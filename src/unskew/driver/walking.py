"""Walks a job's plan from its end, running each phase once a later step needs its result.

Only the tables' own steps import Arrow, which a text job should not wait for.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from unskew.driver.caches import CacheUse, StoredRecords
from unskew.driver.execution import Execution
from unskew.driver.partitioners import reduce_task_inputs
from unskew.driver.task_inputs import Flow, Splitter, TaskInput
from unskew.formats.splits import whole
from unskew.operators.joins import LEFT, RIGHT, JoinSpec, Probe
from unskew.operators.recipes import ListedRow, ShuffleSpec
from unskew.operators.whole_tasks import FileSplit, TaskRow, WholeTask
from unskew.plan.logical import FileTasks
from unskew.plan.program import (
    Files,
    First,
    Kept,
    Shipped,
    Step,
    Strand,
    TableFiles,
    Union,
)
from unskew.reporting.steps import StepLog
from unskew.shuffle.spools import Spool
from unskew.worker.sinks import Spooled, ToFirst, ToSpool
from unskew.worker.splits import SpoolSplit

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.operators.tables.shuffling import TableShuffleSpec
    from unskew.operators.tables.steps import RequiredColumns, TableOperator

_LARGEST_BROADCAST = 16 << 20
# Of a worker's memory, which holds a broadcast side with its index, and pairs as Python's objects.
_BROADCAST_SHARE = 1 / 16
_ALL_BROADCASTS_SHARE = 1 / 8
_GROWTH_OF_PAIRS = 4


class Walk:
    def __init__(self, execution: Execution, items: dict[int, Spool], cache: CacheUse) -> None:
        self._execution, self._items, self._cache = execution, items, cache
        self._origins = execution.program.origins
        # For each shuffle that ran, the place of its step among the origins.
        self.step_origins: dict[StepLog, int] = {}

    def flow(
        self, strands: Sequence[Strand], wanted: "RequiredColumns" = None, reads_all: bool = True
    ) -> Flow:
        """Runs all that must come before the strands can be read. Unwanted columns may be gone.

        Unless the caller `reads_all`, each input stands alone: none needs unpacking or a stitch.
        """
        needs = [_needs(strand, wanted) for strand in strands]
        total = sum(map(self._weight_of, strands, needs))
        splitter = self._execution.splitter(total, reads_all)
        flows = []
        for (place, rows), own in zip(strands, needs, strict=True):
            flow = _narrowed(self._origin(place, own, splitter, reads_all), own)
            for row in rows:
                if isinstance(row, TaskRow):
                    flow = self._whole(flow, row)
                elif isinstance(row, ListedRow):
                    flow = self.records(flow, reads_all).then(row)
                else:
                    flow = self._table_row(flow, row, reads_all)
            flows.append(_narrowed(flow, wanted))
        if len(flows) == 1:
            return flows[0]
        if any(flow.schema is None for flow in flows):
            return Flow(
                [
                    task_input
                    for flow in flows
                    for task_input in self.records(flow, reads_all).task_inputs
                ]
            )
        return self._united(flows, reads_all)

    def records(self, flow: Flow, reads_all: bool = True) -> Flow:
        if flow.schema is None:
            return flow
        from unskew.operators.tables.rows import ToRecords

        return (self.table(flow, "") if reads_all else flow).then(ToRecords())

    def pieces(self, flow: Flow, user: str) -> Flow:
        """As a table, whose schema may be unsettled. `user` is the operation that needs one."""
        if flow.schema is not None:
            return flow
        from unskew.operators.tables.rows import ToTable
        from unskew.operators.tables.steps import open_schema

        return flow.then(ToTable(user), open_schema([]), is_settled=False)

    def table(self, flow: Flow, user: str) -> Flow:
        """With a settled schema. Pieces whose types a function chose go through scratch for it."""
        flow = self.pieces(flow, user)
        return flow if flow.is_settled else self._reread(*self.stored(flow))

    def stored(
        self, flow: Flow, folder: str | None = None, is_for_driver: bool = False
    ) -> tuple[StoredRecords, str]:
        """Its records in spools, and the folder of those."""
        folder = self._execution.new_folder(folder)
        sink = ToSpool(folder, not is_for_driver, flow.schema is not None, is_for_driver)
        written = [own for _, own in self._execution.drain(flow.phase, flow.task_inputs, sink)]
        return _gathered(flow, written), folder

    def _whole(self, flow: Flow, row: TaskRow) -> Flow:
        """There is a task even for no records, since its function may give some."""
        task_inputs = flow.task_inputs or [TaskInput(SpoolSplit(Spool.empty(""), False))]
        folder, staging, numbered = self._execution.new_folder(), self._execution.staging, []
        for number, task_input in enumerate(task_inputs):
            is_first = isinstance(task_input.source, FileSplit) and not task_input.rows
            piece = cast(FileSplit, task_input.source).piece if is_first else None
            own = replace(row, task=WholeTask(number, len(task_inputs), folder, staging, piece))
            numbered.append(task_input._replace(rows=(*task_input.rows, own), is_whole=True))
        return Flow(numbered)

    def _reread(self, stored: StoredRecords, folder: str | None) -> Flow:
        splitter = self._execution.splitter(sum(spool.size for spool in stored.spools))
        splits = splitter.of_spools(stored.spools, is_table=stored.schema is not None)
        return _with_dtypes(
            Flow([TaskInput(split, folder=folder) for split in splits], stored.schema)
        )

    def _weight_of(self, strand: Strand, wanted: "RequiredColumns") -> float:
        match self._origins[strand.origin]:
            case Files(_, files):
                return sum(whole(file).weight for file in files)
            case FileTasks(pieces):
                return sum(piece.weight for piece in pieces)
            case TableFiles() as files:
                return _only(files, wanted).input.cost
        return self._items[strand.origin].size if strand.origin in self._items else 0

    def _origin(
        self, place: int, wanted: "RequiredColumns", splitter: Splitter, reads_all: bool
    ) -> Flow:
        match self._origins[place]:
            case Files(text, files):
                return Flow(list(map(TaskInput, splitter.of_text(text, files, reads_all))))
            case FileTasks() as tasks:
                return Flow(list(map(TaskInput, splitter.of_tasks(tasks))))
            case TableFiles() as files:
                read = _only(files, wanted).input
                return Flow(list(map(TaskInput, splitter.of_table(read, reads_all))), read.schema)
            case Shipped(schema):
                spools = [self._items[place]] if place in self._items else []
                splits = splitter.of_spools(spools, schema is not None, is_items=True)
                return _with_dtypes(Flow(list(map(TaskInput, splits)), schema))
            case Union(strands):
                return self.flow(strands, wanted, reads_all)
            case First() as first:
                return self._first(first, wanted)
            case Kept() as kept:
                return self._kept(kept)
            case Step() as step:
                flow = self._step(step, wanted, reads_all)
                for log in filter(None, (task_input.step for task_input in flow.task_inputs)):
                    self.step_origins.setdefault(log, place)  # a broadcast passes on its input's
                return flow

    def _table_row(self, flow: Flow, row: "TableOperator", reads_all: bool) -> Flow:
        from unskew.operators.tables.rows import TableRow

        assert isinstance(row, TableRow)
        # Settling reads everything, which a `limit` must not.
        flow = (self.table if reads_all else self.pieces)(flow, row.name)
        bound = row.bound(flow.schema)
        flow = _widened(flow, bound.inputs[0])
        if bound.output is None:
            return flow.then(bound, bound.fallback(), is_settled=False)
        return flow.then(bound, bound.output, flow.is_settled or bound.fixes_schema)

    def _united(self, flows: Sequence[Flow], reads_all: bool) -> Flow:
        from unskew.formats.arrow.schemas import unified
        from unskew.operators.tables.rows import Conform
        from unskew.operators.tables.steps import like

        flows = [self.table(flow, "union") for flow in flows] if reads_all else flows
        schemas = [flow.schema for flow in flows]
        schema = like(unified(schemas), *schemas)
        own = (flow.then(Conform(schema)) if flow.is_settled else flow for flow in flows)
        is_settled = all(flow.is_settled for flow in flows)
        return Flow(
            [task_input for flow in own for task_input in flow.task_inputs], schema, is_settled
        )

    def _first(self, limited: First, wanted: "RequiredColumns") -> Flow:
        """Reads in waves that double, so that it stops soon after it has enough."""
        execution, left = self._execution, limited.most
        if not left and not limited.is_table:
            return Flow([])
        flow = self.flow(limited.strands, wanted, reads_all=False)
        folder, written, read = execution.new_folder(), [], 0
        while left and read < len(flow.task_inputs):
            wave = flow.task_inputs[read : read + (max(execution.workers, read) if read else 1)]
            read += len(wave)
            for _, own in execution.pour("limit", wave, ToFirst(folder, left, limited.is_table)):
                if left:
                    written.append(own._replace(spool=own.spool.first(left)))
                    left -= written[-1].spool.length
                if left and own.failure is not None:
                    raise own.failure.error()
        execution.release(flow.task_inputs)
        return self._reread(_gathered(flow, written), folder)

    def _kept(self, kept: Kept) -> Flow:
        if kept.token not in self._cache.stored:
            assert kept.strands, "the caller was told that this cache is stored"
            flow, folder = self.flow(kept.strands), self._cache.folder_for(kept.token)
            self._cache.stored[kept.token], _ = self.stored(flow, folder)
        return self._reread(self._cache.stored[kept.token], None)

    def _step(self, step: Step, wanted: "RequiredColumns", reads_all: bool) -> Flow:
        spec, is_join = step.spec, len(step.sides) > 1
        # A side of a broadcast join is read only as far as the join is.
        reads_sides = reads_all or not is_join
        if not spec.gives_tables:
            flows = [self.flow(side, None, reads_sides) for side in step.sides]
            flows = [flow if flow.schema is None else self.table(flow, "") for flow in flows]
            shuffled = Flow(self._shuffled(spec, list(map(self.records, flows)), reads_all))
            if not spec.is_sort or flows[0].schema is None:
                return shuffled
            from unskew.operators.tables.rows import ToTable

            return shuffled.then(ToTable(spec.name, flows[0].schema), flows[0].schema)
        unbound = cast("TableShuffleSpec", spec)
        flows = [
            self.table(self.flow(strands, unbound.needs(wanted, side), reads_sides), spec.name)
            for side, strands in enumerate(step.sides)
        ]
        bound = unbound.bound(*(flow.schema for flow in flows))
        flows = list(map(_widened, flows, bound.inputs))
        if not flows[0].task_inputs and bound.has_row_for_nothing:
            flows = [self._nothing(flows[0])]
        task_inputs = self._shuffled(bound, flows, reads_all)
        is_settled = bound.output is not None
        return Flow(task_inputs, bound.output if is_settled else bound.fallback(), is_settled)

    def _nothing(self, flow: Flow) -> Flow:
        """One task that reads no rows."""
        from unskew.shuffle.tables.spools import SpooledRows
        from unskew.worker.table_splits import TableSource

        return flow._replace(
            task_inputs=[TaskInput(TableSource(SpooledRows(Spool.empty(""), False)))]
        )

    def _shuffled(self, spec: ShuffleSpec, flows: list[Flow], reads_all: bool) -> list[TaskInput]:
        if isinstance(spec, JoinSpec):
            if (probing := self._broadcast(spec, flows)) is not None:
                return probing.task_inputs
            if self._execution.journal is not None:
                # A row must fall in the same span when the job is resumed.
                spec = replace(cast(Any, spec), null_salts=1)
        task_inputs = [
            task_input._replace(side=side)
            for side, flow in enumerate(flows)
            for task_input in flow.task_inputs
        ]
        return reduce_task_inputs(self._execution, spec, task_inputs, reads_all)

    def _broadcast(self, spec: JoinSpec, flows: list[Flow]) -> Flow | None:
        """A side that proves too large is replaced in `flows` by what was stored of it."""
        decide = self._execution.decide
        if (side := decide("small side", lambda: self._small_side(spec, flows))) is None:
            return None
        stored, folder = self.stored(flows[side])
        size = sum(spool.size for spool in stored.spools)
        if decide("broadcast", lambda: size <= self._largest_broadcast(spec, flows[1 - side])):
            small = stored.spools or [Spool.empty(os.path.join(folder, "none"))]
            return flows[1 - side].then(Probe(spec, small, side))
        flows[side] = self._reread(stored, folder)
        return None

    def _small_side(self, spec: JoinSpec, flows: Sequence[Flow]) -> int | None:
        """One that looks small enough to broadcast. A job that says how to shuffle gets one."""
        options = self._execution.program.options
        costs = [sum(task_input.source.cost for task_input in flow.task_inputs) for flow in flows]
        side = min((RIGHT, LEFT), key=lambda side: (not spec.may_broadcast(side), costs[side]))
        is_free = options.partitioner == "auto" and options.reducers is None
        # A much smaller side that drives would leave too few tasks for the larger one's output.
        largest = self._largest_broadcast(spec, flows[1 - side])
        is_small = costs[side] <= min(2 * largest, 4 * costs[1 - side])
        return side if is_free and is_small and spec.may_broadcast(side) else None

    def _largest_broadcast(self, spec: JoinSpec, probing: Flow) -> float:
        """Joins in a row fuse into one task, which holds all their sides."""
        memory = self._execution.memory
        held = max((_held_by(task_input.rows) for task_input in probing.task_inputs), default=0)
        room = memory * _ALL_BROADCASTS_SHARE - held
        return min(_LARGEST_BROADCAST, memory * _BROADCAST_SHARE, room) / _growth(spec)


def _growth(spec: JoinSpec) -> int:
    return 1 if spec.gives_tables else _GROWTH_OF_PAIRS


def _held_by(rows: Sequence[object]) -> int:
    probes = (row for row in rows if isinstance(row, Probe))
    return sum(spool.size * _growth(probe.spec) for probe in probes for spool in probe.small)


def _needs(strand: Strand, wanted: "RequiredColumns") -> "RequiredColumns":
    for row in reversed(strand.rows):
        wanted = None if isinstance(row, ListedRow) else row.needs(wanted)
    return wanted


def _only(files: TableFiles, wanted: "RequiredColumns") -> TableFiles:
    from unskew.formats.arrow.schemas import folded
    from unskew.formats.delimited.inputs import DelimitedInput
    from unskew.operators.tables.steps import kept_names

    names = kept_names(files.input.schema, wanted)
    if (
        isinstance(files.input, DelimitedInput)
        and wanted is not None
        and not wanted & folded(names)
    ):
        files = TableFiles(files.input.for_counting())
    return files if len(names) == len(files.input.schema) else TableFiles(files.input.only(names))


def _with_dtypes(flow: Flow) -> Flow:
    """A spool's pieces are stored without them."""
    if flow.schema is None:
        return flow
    from unskew.operators.tables.rows import Conform

    return flow.then(Conform(flow.schema), flow.schema)


def _narrowed(flow: Flow, wanted: "RequiredColumns") -> Flow:
    if wanted is None or flow.schema is None or not flow.is_settled:
        return flow
    import pyarrow as pa

    from unskew.operators.tables.rows import Conform
    from unskew.operators.tables.steps import kept_names, like

    names = kept_names(flow.schema, wanted)
    schema = like(pa.schema(map(flow.schema.field, names)), flow.schema)
    return flow if len(schema) == len(flow.schema) else flow.then(Conform(schema), schema)


def _widened(flow: Flow, schema: "pa.Schema") -> Flow:
    """With the columns that an open schema was taken to have. A union or a join may have rows."""
    from unskew.operators.tables.rows import Conform

    return flow.then(Conform(schema), schema) if flow.is_settled and schema != flow.schema else flow


def _gathered(flow: Flow, written: Sequence[Spooled]) -> StoredRecords:
    schema = flow.schema
    if not flow.is_settled:
        from unskew.formats.arrow.schemas import settled_schema

        found = settled_schema(seen for own in written for seen in own.schemas)
        schema = schema if found is None else found
    return StoredRecords([own.spool for own in written if own.spool.length], schema)
