"""The kinds of task. Every back end runs one by calling `run`."""

import contextlib
import heapq
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from unskew.errors import InputError, StorageError
from unskew.operators.context import Conditions, TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.joins import Probe
from unskew.operators.reader import Source
from unskew.operators.recipes import ListedShuffle, MapOperator, ShuffleSpec
from unskew.operators.shuffles import Fold, OfBlocks, ReduceGroups, Sort
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spans import merge_runs, narrowed
from unskew.shuffle.stream import Groups
from unskew.storage.durability import sync_on_node
from unskew.worker.shuffle_reader import Span, Stitch
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import Sink, Spooled
from unskew.worker.splits import PackedText, SampledSplit, SampleSummary, SpoolSplit, TextSplit
from unskew.worker.table_splits import PackedTable, TableSource

Split = TextSplit | SpoolSplit | TableSource
Packed = PackedText | PackedTable
_USUAL_DEPTH = 1000


class TaskResult(NamedTuple):
    read: Any  # the source's summary
    written: Any  # what the sink returned
    # Set if its records passed through an object that has `close` and no `flush`.
    holder: str | None = None


class Pipeline(NamedTuple):
    """A source's records, through row operations, into a sink."""

    source: Source
    rows: tuple[MapOperator, ...]
    sink: Sink

    def run(self, context: TaskContext) -> TaskResult:
        context.source_cost = self.source.cost
        probes = (row for row in self.rows if isinstance(row, Probe))
        context.instances.keep_broadcasts({probe.small[0].path for probe in probes})
        # Each row operation is a generator or two inside the next.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _USUAL_DEPTH + 2 * len(self.rows)))
        try:
            self._use_shuffles(context)
            reading = context.reading = self.source.open(context)
            records = reading.records
            for row in self.rows:
                records = row.apply(records, context)
            written = self.sink.drain(records, context)
            context.place = lambda: None
            holder = context.instances.flush()
        except (InputError, StorageError):
            raise
        except Exception:
            if isinstance(self.source, SampledSplit):
                # The job itself will meet the error, if it is a real one.
                return TaskResult(SampleSummary(sampled=0, total=0), [])
            raise
        finally:
            context.instances.abandon_task()
        if isinstance(written, Spooled):  # which may lie in the folder of a journal
            sync_on_node([written.spool.path])
        return TaskResult(reading.summary(), written, holder)

    def _use_shuffles(self, context: TaskContext) -> None:
        if isinstance(self.source, Span | Stitch):
            _use_functions(self.source.spec, context, is_reduce=True)
        if isinstance(self.sink, ToRuns):
            _use_functions(self.sink.spec, context, is_reduce=False)
            if self.sink.placement.function is not None:
                context.instances.use(context.functions[self.sink.placement.function])

    def __str__(self) -> str:
        return str(self.source)


def _use_functions(spec: ShuffleSpec, context: TaskContext, is_reduce: bool) -> None:
    """Kernels call these directly, so `Instances` would not learn of them."""
    functions: list[object] = []
    match spec.build(context) if isinstance(spec, ListedShuffle) else None:
        case Fold() as fold:
            functions = [fold.op]
        case Sort() as sort if not is_reduce and not isinstance(sort, OfBlocks):
            functions = [sort.key]
        case ReduceGroups() as own:
            functions = [own.reducer, own.merger] if is_reduce else [own.combiner, own.order_by]
    for function in functions:
        context.instances.use(function)


class Replay(NamedTuple):
    """Runs a finished task again, such that the same records give the same runs."""

    pipeline: Pipeline
    conditions: Conditions

    def run(self, context: TaskContext) -> TaskResult:
        context.conditions, context.is_replay = self.conditions, True
        context.table_memory = self.conditions.table_memory
        return self.pipeline.run(context)

    def __str__(self) -> str:
        return str(self.pipeline)


class Rehearsal(NamedTuple):
    """Reduces a span of the sample for nothing but its speed.

    Returns its largest clusters, each with the records that each node made of it.
    """

    span: Span
    most_keys: int
    makers: dict[str, int]  # the node of each run

    def run(self, context: TaskContext) -> dict[bytes, dict[int, int]]:
        _use_functions(self.span.spec, context, is_reduce=True)
        reading = context.reading = self.span.open(context)
        with contextlib.suppress(Exception):
            deque(reading.records, maxlen=0)
        context.instances.abandon_task()
        context.measured_s = context.clock_s()
        runs = self.span.runs + (self.span.other_side.runs if self.span.other_side else [])
        largest = heapq.nlargest(self.most_keys, self._sizes(runs, context))
        nodes = {self.makers[run.path] for run in runs}
        if len(nodes) == 1:
            return {key: dict.fromkeys(nodes, records) for records, key in largest}
        made: dict[bytes, dict[int, int]] = {key: {} for _, key in largest}
        for node in nodes:
            own = [run for run in runs if self.makers[run.path] == node]
            for records, key in self._sizes(own, context):
                if key in made:
                    made[key][node] = records
        return made

    def _sizes(self, runs: list[SortedRun], context: TaskContext) -> Iterator[tuple[int, bytes]]:
        new_path = partial(context.new_path, self.span.folder)
        merged = merge_runs(narrowed(runs, context.merge_memory, new_path), self.span.prefix_size)
        return Groups(merged).sizes()

    def __str__(self) -> str:
        return f"a rehearsal of {self.span}"


class Unpack(NamedTuple):
    """Goes through a file that cannot be entered midway, announcing each split with its number."""

    packed: Packed
    folder: str
    largest_piece: int
    workers: int

    def run(self, context: TaskContext) -> None:
        new_path = partial(context.new_path, self.folder)
        for numbered in enumerate(self.packed.divide(new_path, self.largest_piece, self.workers)):
            context.announce(numbered)

    def __str__(self) -> str:
        return f"the unpacking of {self.packed}"


class Closed(NamedTuple):
    holder: str
    # Returned, since a retry of this task would find nothing left to close.
    failure: Failure | None


class Close(NamedTuple):
    def run(self, context: TaskContext) -> Closed:
        try:
            context.instances.close()
        except BaseException as error:
            return Closed(context.instances.holder, describe_failure(error, context.place))
        return Closed(context.instances.holder, None)

    def __str__(self) -> str:
        return "the closing of the job's classes"


Work = Pipeline | Replay | Rehearsal | Unpack | Close
