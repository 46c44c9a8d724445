"""The kinds of task. Every back end runs one by calling `run`."""

import contextlib
import heapq
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, takewhile
from typing import Any, Generic, NamedTuple

from unskew.errors import InputError, StorageError
from unskew.frozen import frozen
from unskew.operators.base import MapOperator
from unskew.operators.context import SpillConditions, TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.join.spec import BroadcastJoin
from unskew.operators.reader import ReadSummary, Source
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spans import RunMerger, indexes_of, merge_runs
from unskew.shuffle.stream import Groups
from unskew.storage.durability import sync_on_node
from unskew.worker import contention
from unskew.worker.backlogs import Backlog
from unskew.worker.handover import GatedReader, Gates
from unskew.worker.key_ranges import KeyRange
from unskew.worker.run_merging import MergeRuns
from unskew.worker.shuffle_reader import Span, Stitch
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import Sink, Spooled, Written
from unskew.worker.spills import Spill
from unskew.worker.splits import (
    SampledSplit,
    SampleSummary,
    SpoolSplit,
    TextSplit,
    UnsplittableText,
)
from unskew.worker.table_splits import TableSource, UnsplittableTable
from unskew.worker.whole_files import WholeFiles

Split = TextSplit | SpoolSplit | TableSource | WholeFiles
Unsplittable = UnsplittableText | UnsplittableTable
ReduceSource = Span | Stitch | KeyRange
_USUAL_DEPTH = 1000


@frozen(kw_only=True)
class TaskResult(Generic[Written]):
    read: ReadSummary | None
    written: Written
    # Set if its records passed through an object that has `close` and no `flush`.
    holder: str | None = None
    backlog: Backlog | None = None


class Pipeline(NamedTuple):
    """One task of a stage: a source's records, through map operators, into a sink."""

    source: Source
    operators: tuple[MapOperator, ...]
    sink: Sink[object]
    gates: Gates | None = None

    def run(self, context: TaskContext) -> TaskResult[object]:
        context.source_cost = self.source.cost
        probes = (operator for operator in self.operators if isinstance(operator, BroadcastJoin))
        context.instances.keep_broadcasts({probe.small[0].path for probe in probes})
        # Each operator is a generator or two inside the next.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _USUAL_DEPTH + 2 * len(self.operators)))
        gated = None
        try:
            self._use_shuffles(context)
            if context.guard is not None:
                context.guard.first_step = self._first_step()
                context.guard.last_step = self._last_step()
            reading = self.source.open(context)
            if self.gates is not None:
                reading = gated = GatedReader(reading, self.gates, context)
            context.reading, records = reading, reading.records
            for index, operator in enumerate(self.operators):
                records = gated.gated(records, index, operator) if gated else records
                records = operator.apply(records, context)
            with _ending_calls(context):
                written = self.sink.consume(records, context)
            context.location = lambda: None
            holder = context.instances.flush()
        except (InputError, StorageError):
            raise
        except Exception:
            if isinstance(self.source, SampledSplit):
                # The job itself will meet the error, if it is a real one.
                return TaskResult(read=SampleSummary(sampled=0, total=0), written=[])
            raise
        finally:
            context.instances.abandon_task()
            if gated:
                gated.close()
        if isinstance(written, Spooled):  # which may lie in the folder of a journal
            sync_on_node([written.spool.path])
        backlog = gated.backlog if gated else None
        return TaskResult(read=reading.summary(), written=written, holder=holder, backlog=backlog)

    def follow_ups(self, backlog: Backlog, most: int) -> list["Pipeline"]:
        """The tasks that finish what this one handed over, in their order."""
        assert self.gates is not None
        first = backlog.first_operator
        indexes = tuple(index - first for index in self.gates.indexes if index >= first)
        # A limit needs all of a backlog, so that may be cut.
        gates = Gates(indexes=indexes, folder=self.gates.folder)
        return [
            Pipeline(source=split, operators=self.operators[first:], sink=self.sink, gates=gates)
            for split in backlog.splits(most)
        ]

    def _first_step(self) -> str:
        if isinstance(self.source, WholeFiles) and self.source.step:
            return self.source.step
        spec = [self.source.spec] if isinstance(self.source, ReduceSource) else []
        sink = [self.sink.spec] if isinstance(self.sink, ToRuns) else []
        return next((each.step for each in (*spec, *self.operators, *sink) if each.step), "")

    def _last_step(self) -> str:
        spec = [self.source.spec] if isinstance(self.source, ReduceSource) else []
        return next((each.step for each in (*self.operators[::-1], *spec) if each.functions), "")

    def _use_shuffles(self, context: TaskContext) -> None:
        if isinstance(self.source, ReduceSource):
            _use_functions(self.source.spec, context, is_reduce=True)
        if isinstance(self.sink, ToRuns):
            _use_functions(self.sink.spec, context, is_reduce=False)
            if self.sink.placement.function is not None:
                context.instances.use(context.functions[self.sink.placement.function])

    def __str__(self) -> str:
        return str(self.source)


@contextlib.contextmanager
def _ending_calls(context: TaskContext) -> Iterator[None]:
    """Calls in flight end before the task does. A step may make its guard only when it begins."""
    try:
        yield
    finally:
        if context.guard is not None:
            context.guard.cleanup.__exit__(*sys.exc_info())


def _use_functions(spec: ShuffleSpec, context: TaskContext, is_reduce: bool) -> None:
    """Kernels call these directly, so `Instances` would not learn of them."""
    for slot in spec.kernel_functions(is_reduce):
        context.instances.use(context.given_function(slot))


class Replay(NamedTuple):
    """Runs a finished task again, such that the same records give the same runs."""

    pipeline: Pipeline
    conditions: SpillConditions

    def run(self, context: TaskContext) -> TaskResult[object]:
        # The driver has added any setbacks of this replay to those of the first run.
        guarding = {name: getattr(context.conditions, name) for name in ("setbacks", "is_careful")}
        context.conditions, context.is_replay = self.conditions._replace(**guarding), True
        context.buffer_memory = self.conditions.buffer_memory
        return self.pipeline.run(context)

    def __str__(self) -> str:
        return str(self.pipeline)


class Rehearsal(NamedTuple):
    """Reduces a span of the sample, to measure its worker's speed and its largest keys."""

    span: Span
    most_keys: int
    makers: dict[str, int]  # the node of each run
    most_work: float | None = None  # after which it stops

    def run(self, context: TaskContext) -> "Rehearsed":
        waited_s = contention.waited_s()
        _use_functions(self.span.spec, context, is_reduce=True)
        reading = context.reading = self.span.open(context)
        with contextlib.suppress(Exception):
            records, most = reading.records, self.most_work
            if most is not None:
                records = takewhile(lambda _: reading.done() < most, records)
            deque(records, maxlen=0)
        context.instances.abandon_task()
        context.measured_s = context.clock_s()
        waited_s = contention.waited_s() - waited_s
        return Rehearsed(
            key_sizes=self._largest_keys(context) if self.most_keys else {},
            waited_s=waited_s,
            claim_to_cores=contention.claim_to_cores(),
        )

    def _largest_keys(self, context: TaskContext) -> dict[bytes, dict[int, int]]:
        runs = indexes_of(chain(*self.span.slices()))
        largest = heapq.nlargest(self.most_keys, self._sizes(runs, context))
        nodes = {self.makers[run.path] for run in runs}
        if len(nodes) == 1:
            return {key: dict.fromkeys(nodes, size) for size, key in largest}
        made: dict[bytes, dict[int, int]] = {key: {} for _, key in largest}
        for node in nodes:
            its_runs = [run for run in runs if self.makers[run.path] == node]
            for records, key in self._sizes(its_runs, context):
                if key in made:
                    made[key][node] = records
        return made

    def _sizes(self, runs: list[SortedRun], context: TaskContext) -> Iterator[tuple[int, bytes]]:
        new_path = partial(context.new_path, self.span.folder)
        few = RunMerger().narrowed(runs, self.span.bounds, context.merge_memory, new_path)
        return Groups(merge_runs(few, self.span.bounds, self.span.prefix_size)).sizes()

    def __str__(self) -> str:
        return f"a rehearsal of {self.span}"


@frozen(kw_only=True)
class Rehearsed:
    key_sizes: dict[bytes, dict[int, int]]  # for each key, the records that each node made of it
    waited_s: float
    claim_to_cores: str


@frozen(kw_only=True)
class Unpacked:
    number: int  # among the splits of its file
    split: TextSplit | TableSource


class Unpack(NamedTuple):
    """Goes through a file that cannot be entered midway, announcing each split as it is ready."""

    file: Unsplittable
    folder: str
    largest_split: int
    workers: int

    def run(self, context: TaskContext) -> None:
        new_path = partial(context.new_path, self.folder)
        splits = self.file.divide(new_path, self.largest_split, self.workers)
        for number, split in enumerate[TextSplit | TableSource](splits):
            context.announce(Unpacked(number=number, split=split))

    def __str__(self) -> str:
        return f"the unpacking of {self.file}"


class CheckFiles(NamedTuple):
    """Reads a split for nothing but to find its bad files. It returns what is wrong with each."""

    source: TextSplit | TableSource

    def run(self, context: TaskContext) -> dict[str, str]:
        bad = {}
        for source in self._one_for_each_file():
            try:
                deque(source.open(context).records, maxlen=0)
            except InputError as error:
                if not error.blames_file or error.path is None:
                    raise
                bad[error.path] = str(error)
        return bad

    def _one_for_each_file(self) -> Iterator[TextSplit | TableSource]:
        if isinstance(source := self.source, TextSplit):
            return (source._replace(ranges=[each]) for each in source.ranges)
        split: Any = source.split  # every format's has `ranges`
        return (source._replace(split=split._replace(ranges=(each,))) for each in split.ranges)

    def __str__(self) -> str:
        return f"the check of {self.source}"


@frozen(kw_only=True)
class Closed:
    holder: str
    # Returned, since a retry of this task would find nothing left to close.
    failure: Failure | None


class Close(NamedTuple):
    """Closes the job's objects in one worker, once its other tasks are done."""

    def run(self, context: TaskContext) -> Closed:
        try:
            context.instances.close()
        except BaseException as error:
            return Closed(
                holder=context.instances.holder, failure=describe_failure(error, context.location)
            )
        return Closed(holder=context.instances.holder, failure=None)

    def __str__(self) -> str:
        return "the closing of the job's classes"


Work = Pipeline | Replay | MergeRuns | Rehearsal | Unpack | CheckFiles | Close
WorkResult = TaskResult[object] | Spill | Rehearsed | Closed | dict[str, str] | None


def is_replay(work: Work) -> bool:
    return isinstance(work, Replay) or (isinstance(work, MergeRuns) and work.is_replay)


def backlog_of(result: WorkResult) -> Backlog | None:
    return result.backlog if isinstance(result, TaskResult) else None
