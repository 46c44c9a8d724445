"""Runs one stage's task inputs into a sink, with the unpacking before and the stitches after.

A compressed file cannot be entered midway. If one is more than a worker's share of the input, a
task unpacks it into scratch files. Each of those becomes a map task as soon as it is written.
"""

import itertools
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Generic, TypeVar, cast

from unskew.driver import locality
from unskew.driver.channel import Submission
from unskew.driver.files import ScratchFiles
from unskew.driver.history import StagePhases
from unskew.driver.merge_planner import MergePlanner
from unskew.driver.phases import Finished, Hooks
from unskew.driver.splitting import Splitter
from unskew.driver.task_inputs import TaskInput, cost_of_inputs
from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.operators.base import PushedLimit
from unskew.operators.context import BUFFER_PERCENT, MERGE_PERCENT
from unskew.plan.job_plan import JobPlan
from unskew.reporting.phases import PhaseLog
from unskew.reporting.steps import StepLog
from unskew.shuffle.keys import check_order
from unskew.shuffle.spools import Spool
from unskew.worker.backlogs import BacklogSplit
from unskew.worker.handover import Gates, gate_indexes
from unskew.worker.key_ranges import KeyRange
from unskew.worker.shuffle_reader import ReduceSummary, Span, Stitch
from unskew.worker.shuffle_writer import ShuffleSize, ToRuns
from unskew.worker.sinks import Sink, Spooled, ToFirst, ToParts, ToSpool, Written
from unskew.worker.spills import Spill
from unskew.worker.splits import TextSplit
from unskew.worker.table_splits import TableSource
from unskew.worker.tasks import (
    Pipeline,
    ReduceSource,
    Split,
    TaskResult,
    Unpack,
    Unpacked,
    Unsplittable,
)
from unskew.worker.whole_files import UnpackBlocks, WholeFiles

_LARGEST_UNPACKED = 32 << 20
_FEW_ROWS = 4096

Value = TypeVar("Value")
OnTask = Callable[[Finished, float], None]
RunMaps = Callable[[ToRuns], list[Spill]]


@frozen(kw_only=True)
class TaskOutput(Generic[Written]):
    input: TaskInput  # that the task is, or was cut from
    written: Written
    # Whether it begins a share of a divided key. Every run has that share, unlike a steal's.
    is_for_key: bool = False


class TaskRunner:
    """`resume` subclasses it, to repeat its decisions and skip its finished tasks."""

    # Whether the same records must fall into the same spans if the job is run again.
    has_fixed_spans = False
    tasks_per_worker = 1

    def __init__(
        self, plan: JobPlan, phases: StagePhases, files: ScratchFiles, folder: str, memory: int
    ) -> None:
        self.options, self.partition_function = plan.options, plan.partition_function
        self.phases, self.files, self.memory = phases, files, memory
        # For the report: each phase, with the shuffles that it has reduced.
        self.reduced: list[tuple[PhaseLog, set[StepLog]]] = []
        self._folders = (f"{folder}/{number}" for number in itertools.count())
        self._temporary: list[str] = []

    @property
    def workers(self) -> int:
        return len(self.phases.cluster_view.nodes)

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        """A choice that depends on measurements, as a value that JSON can hold."""
        return make()

    def new_folder(self, folder: str | None = None) -> str:
        """For what later stages read."""
        folder = folder or next(self._folders)
        with storage_errors(folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    def temporary_folder(self) -> str:
        """For what only this stage reads."""
        self._temporary.append(folder := self.new_folder())
        return folder

    def release_temporary_folders(self) -> None:
        for folder in () if self.phases.keeps_inputs else self._temporary:
            self.files.release(folder)

    def splitter(self, total: float, limit: PushedLimit | None = None) -> Splitter:
        is_auto, size = self.options.partitioner == "auto", self.options.split_size
        if is_auto and limit and (limit.rows or math.inf) <= _FEW_ROWS and not self.options.resume:
            # One task should get all these rows, and hand them over if they prove costly. Each of
            # several would have to make them all, in case those before it fell short.
            return Splitter(total, 1, size, steals=True)
        workers, steals = self.workers, is_auto and not limit
        if steals and not self.options.resume:
            # These get their work by steals, which count the link.
            workers -= self.phases.cluster_view.slowly_linked
        return Splitter(total, workers * self.tasks_per_worker, size, steals)

    def run(
        self,
        name: str,
        inputs: Sequence[TaskInput],
        sink: Sink[Written],
    ) -> list[TaskOutput[Written]]:
        """What the sink gave for each task, in the order of their records."""
        tasks = self._tasks(name, inputs, sink)
        return [
            TaskOutput(
                input=inputs[index],
                written=cast(Written, result_of(task).written),
                is_for_key=_is_for_key(task),
            )
            for index, task in tasks
        ]

    def spilled(
        self,
        name: str,
        inputs: Sequence[TaskInput],
        sink: ToRuns,
        on_task: OnTask | None,
        first_origin: int,
    ) -> list[Spill]:
        """The runs of a map phase, once merged if they are many. `on_task` gets the merges too."""
        view = self.phases.cluster_view
        spans = max(len(view.nodes), self.options.reducers or 0)
        unsplittable = cost_of_inputs(
            each for each in inputs if isinstance(each.source, Unsplittable)
        )
        count = len(inputs) + int(unsplittable / self._largest_unpacked)
        size = ShuffleSize(count, cost_of_inputs(inputs), spans, len(view.workers))
        merges = MergePlanner(self.files, self.memory, on_task, first_origin)
        tasks = self._run_inputs(name, inputs, sink._replace(size=size), on_task, merges)
        # Without a size, the tasks that finish divided keys leave no runs to be merged.
        tasks = self._finish_reduces(inputs, tasks, sink)
        return merges.numbered([task for _, task in tasks])

    def spooled(self, name: str, inputs: Sequence[TaskInput], sink: ToSpool) -> list[TaskInput]:
        """Splits of what the inputs give, which can be read again without running them."""
        spools = [output.written.spool for output in self.run(name, inputs, sink)]
        splitter = self.splitter(sum(spool.size for spool in spools))
        return [TaskInput(source=split) for split in splitter.of_spools(spools, sink.takes_tables)]

    def parsed(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """Runs the `parse` of inputs with equal operators, and gives splits of its records."""
        sources = (cast(WholeFiles, each.source)._replace(gives_blocks=True) for each in inputs)
        # Not a temporary folder, since a broadcast join leaves its other side to a later stage.
        sink = ToSpool(self.new_folder(), divisible=True)
        splits = self.spooled("unpack", [TaskInput(source=source) for source in sources], sink)
        operators = UnpackBlocks(), *inputs[0].operators
        return [replace(inputs[0], source=split.source, operators=operators) for split in splits]

    def shuffled(self, inputs: Sequence[TaskInput], sink: ToRuns, run: RunMaps) -> list[Spill]:
        """Wraps all the map phases of a shuffle, which `run` runs."""
        return run(sink)

    def unpacked(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """With splits in the stead of the files that cannot be entered midway."""
        unsplittable = {
            n: t.source for n, t in enumerate(inputs) if isinstance(t.source, Unsplittable)
        }
        if not unsplittable:
            return list(inputs)
        folder, indexes = self.temporary_folder(), list(unsplittable)
        splits: dict[int, dict[int, Split]] = {index: {} for index in indexes}

        def keep(submission: int, unpacked: Unpacked) -> None:
            splits[indexes[submission]].setdefault(unpacked.number, unpacked.split)

        submissions = [self._unpacking(file, folder) for file in unsplittable.values()]
        self.phases.run("unpack", submissions, Hooks(follow_up=keep))
        return [
            replace(task_input, source=source)
            for index, task_input in enumerate(inputs)
            for source in (splits[index].values() if index in splits else [task_input.source])
        ]

    def with_locality(self, submission: Submission, task_input: TaskInput) -> Submission:
        return locality.with_locality(submission, task_input, self.files, self.phases.cluster_view)

    def _tasks(
        self,
        name: str,
        inputs: Sequence[TaskInput],
        sink: Sink[object],
        on_task: OnTask | None = None,
    ) -> list[tuple[int, Finished]]:
        """Each with the index of its input."""
        return self._finish_reduces(inputs, self._run_inputs(name, inputs, sink, on_task), sink)

    def _run_inputs(
        self,
        name: str,
        inputs: Sequence[TaskInput],
        sink: Sink[object],
        on_task: OnTask | None,
        merges: MergePlanner | None = None,
    ) -> list[tuple[int, Finished]]:
        announced: set[tuple[int, int]] = set()

        def map_split(index: int, unpacked: Unpacked) -> Submission | None:
            if (index, unpacked.number) in announced:  # by an attempt that was lost since
                return None
            announced.add((index, unpacked.number))
            return self._submission(replace(inputs[index], source=unpacked.split), sink)

        def on_commit(task: Finished, share: float) -> None:
            if on_task is not None:
                on_task(task, share)
            if task.is_last:
                self._drop_unpacked(task.submission)

        placed = locality.with_homes(inputs, self.files, self.phases.cluster_view)
        submissions = [self._submission(task_input, sink) for task_input in placed]
        hooks = Hooks(follow_up=map_split, on_task=on_commit, side_tasks=merges)
        finished = self.phases.run(name, submissions, hooks)
        return [(task.rank[0], task) for task in finished if task.result is not None]

    def _finish_reduces(
        self, inputs: Sequence[TaskInput], tasks: list[tuple[int, Finished]], sink: Sink[object]
    ) -> list[tuple[int, Finished]]:
        """Stitches the divided keys of the phase that has just ended, and reports its reducing."""
        log = self.phases.last_log
        self.reduced.append((log, {t.step for t in inputs if t.step is not None}))
        tasks = self._stitched(inputs, tasks, sink)
        ended_s = time.monotonic()
        for index, task in tasks:
            if (step := inputs[index].step) is not None and not _reads_backlog(task):
                self._account(step, log, task, ended_s)
        return tasks

    def _stitched(
        self, inputs: Sequence[TaskInput], tasks: list[tuple[int, Finished]], sink: Sink[object]
    ) -> list[tuple[int, Finished]]:
        """Finishes each divided key, and puts its output after that of its first slice's span."""
        stitches: dict[tuple[StepLog | None, bytes], tuple[int, Stitch]] = {}
        for position, (index, task) in enumerate(tasks):
            if not isinstance(span := inputs[index].source, Span):
                continue
            if isinstance(summary := result_of(task).read, ReduceSummary):
                for key, spool in summary.slices:
                    first = position, Stitch(spec=span.spec, folder=span.folder, slices=[])
                    stitches.setdefault((inputs[index].step, key), first)[1].slices.append(spool)
        if not stitches:
            return tasks
        finishing = self._finishing([stitch for _, stitch in stitches.values()])
        sources = [
            (position, source)
            for (position, _), of_key in zip(stitches.values(), finishing, strict=True)
            for source in of_key
        ]
        submissions = [
            self._submission(replace(inputs[tasks[position][0]], source=source), sink)
            for position, source in sources
        ]
        positions = [_after_backlog(tasks, position) for position, _ in sources]
        stitched: dict[int, list[Finished]] = defaultdict(list)
        merges = all(isinstance(source, Stitch) for _, source in sources)
        for task in self.phases.run("merge" if merges else "reduce parts", submissions):
            stitched[positions[task.rank[0]]].append(task)
        return [
            (index, each)
            for position, (index, task) in enumerate(tasks)
            for each in (task, *stitched[position])
        ]

    def _finishing(self, stitches: Sequence[Stitch]) -> list[Sequence[Stitch | KeyRange]]:
        """For each of a phase's divided keys, the sources of the tasks that give its output."""
        keys = {n: KeyRange.of(each) for n, each in enumerate(stitches) if each.spec.key_passes}
        most_rows = -(-sum(key.stop for key in keys.values()) // self.workers)
        while early := {number: key for number, key in keys.items() if not key.is_last_pass}:
            shares = [(n, share) for n, key in early.items() for share in key.shares(most_rows)]
            submissions = [
                self._submission(TaskInput(source=share), ToSpool(share.folder, divisible=False))
                for _, share in shares
            ]
            spools: dict[int, list[Spool]] = defaultdict(list)
            for task in self.phases.run(shares[0][1].key_pass.name, submissions):
                spools[shares[task.rank[0]][0]].append(cast(Spooled, result_of(task).written).spool)
            keys |= {n: key._replace(earlier=(*key.earlier, spools[n])) for n, key in early.items()}
        return [
            keys[number].shares(most_rows) if number in keys else [stitch]
            for number, stitch in enumerate(stitches)
        ]

    def _submission(self, task_input: TaskInput, sink: Sink[object]) -> Submission:
        source = task_input.source
        if isinstance(source, Unsplittable):
            return self._unpacking(source, self.temporary_folder())
        gates = self._gates(task_input, sink)
        is_in_order = isinstance(source, KeyRange) and not source.key_pass.is_shared
        may_cut = gates is not None or not (
            task_input.is_whole
            or is_in_order
            or isinstance(sink, ToFirst)
            or isinstance(source, Stitch)
        )
        # A table's reader takes as much memory as a merge.
        merges = isinstance(source, Span | TableSource)
        # Tasks that share one sink share its pickle too.
        if isinstance(sink, ToRuns) and sink.side != task_input.side:
            sink = sink._replace(side=task_input.side)
        submission = Submission(
            work=Pipeline(source=source, operators=task_input.operators, sink=sink, gates=gates),
            cost=source.cost,
            worker=task_input.worker,
            may_cut=may_cut,
            may_steal=may_cut and self.options.partitioner == "auto",
            may_back_up=True,
            is_one_key=task_input.is_one_key,
            opening_s=task_input.opening_s if isinstance(source, Span) else 0,
            is_reduce=isinstance(source, Span | KeyRange),
            ends_with_sort=isinstance(sink, ToRuns),
            memory=MERGE_PERCENT * merges + BUFFER_PERCENT * isinstance(sink, ToRuns | ToParts),
        )
        return self.with_locality(submission, task_input)

    def _gates(self, task_input: TaskInput, sink: Sink[object]) -> Gates | None:
        most = sink.most if isinstance(sink, ToFirst) else None
        is_reduced = isinstance(task_input.source, ReduceSource)
        may_be_sparse = is_reduced or task_input.is_parsed
        indexes = gate_indexes(task_input.operators, may_be_sparse, is_limited=most is not None)
        if task_input.is_whole or not indexes:
            return None
        return Gates(indexes=indexes, folder=self._backlog_folder, is_reduced=is_reduced, most=most)

    @cached_property
    def _backlog_folder(self) -> str:
        return self.temporary_folder()

    @property
    def _largest_unpacked(self) -> int:
        return self.options.split_size or _LARGEST_UNPACKED

    def _unpacking(self, unsplittable: Unsplittable, folder: str) -> Submission:
        largest = self._largest_unpacked
        shares = self.workers * self.tasks_per_worker
        return Submission(
            work=Unpack(file=unsplittable, folder=folder, largest_split=largest, workers=shares),
            cost=unsplittable.cost,
        )

    def _drop_unpacked(self, submission: Submission) -> None:
        work = submission.work
        if self.phases.keeps_inputs or not isinstance(work, Pipeline):
            return
        if isinstance(work.source, (TextSplit, TableSource)):
            self.files.release_files(work.source.scratch_paths)

    def _account(self, step: StepLog, log: PhaseLog, task: Finished, ended_s: float) -> None:
        reduced, done = result_of(task).read, task.commit.done
        worker = task.commit.worker
        assert isinstance(reduced, ReduceSummary)
        step.add_reduce(worker, reduced.records, reduced.size, done.seconds, ended_s)
        if self.files.can_be_lost:
            step.add_fetch(worker, round(reduced.size * done.remote_share), done.fetch_s)
        step.divided_keys.update(key for key, _ in reduced.slices)
        step.drops_keys |= reduced.drops_keys
        if (slowest := reduced.slowest_key) is not None:
            seconds = min(slowest.seconds, done.seconds)  # its clock ran through pauses
            step.add_whole_key(seconds, slowest.records, slowest.label, slowest.calls)
            log.add_whole_key(seconds, slowest.label, worker)
        if reduced.ends is not None:
            if step.last_key is not None:
                check_order(step.last_key, reduced.ends[0], step.descending)
            step.last_key = reduced.ends[1]


def _is_for_key(task: Finished) -> bool:
    ran, is_tail = task.commit.ran, len(task.rank) > 1
    return not is_tail and isinstance(ran, Pipeline) and isinstance(ran.source, Stitch | KeyRange)


def _reads_backlog(task: Finished) -> bool:
    ran = task.commit.ran
    return isinstance(ran, Pipeline) and isinstance(ran.source, BacklogSplit)


def _after_backlog(tasks: Sequence[tuple[int, Finished]], position: int) -> int:
    """The position of the last task that came of this one's backlog, or else its own."""
    while position + 1 < len(tasks) and _reads_backlog(tasks[position + 1][1]):
        position += 1
    return position


def result_of(task: Finished) -> TaskResult[object]:
    assert isinstance(task.result, TaskResult)
    return task.result
