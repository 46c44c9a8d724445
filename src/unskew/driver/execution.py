"""Runs a job's inputs into a sink, with the unpacking before and the stitches after."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from unskew.driver.channel import Submission
from unskew.driver.files import ScratchFiles
from unskew.driver.phases import Finished, Hooks, Phases
from unskew.driver.task_inputs import Splitter, TaskInput
from unskew.errors import storage_errors
from unskew.operators.context import MERGE_PERCENT, TABLE_PERCENT
from unskew.plan.program import Program
from unskew.planning import placing
from unskew.reporting.phases import PhaseLog
from unskew.reporting.steps import StepLog
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.keys import check_order
from unskew.worker.scratch_files import source_extents
from unskew.worker.shuffle_reader import ReduceSummary, Span, Stitch
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import Sink, ToFirst, ToParts, ToSpool
from unskew.worker.splits import TextSplit
from unskew.worker.table_splits import TableSource
from unskew.worker.tasks import Packed, Pipeline, Split, Unpack

if TYPE_CHECKING:
    from unskew.driver.resume.journal import Journal

_LARGEST_PIECE = 32 << 20
# A job that may be resumed keeps whole splits and spans, so it has this many for each worker.
_RESUMABLE_UNITS = 16

Value = TypeVar("Value")
OnTask = Callable[[Finished, float], None]


class Execution:
    def __init__(
        self,
        program: Program,
        phases: Phases,
        files: ScratchFiles,
        folder: str,
        memory: int,
        journal: "Journal | None",
        staging: str | None,
    ) -> None:
        self.program, self.phases, self.files, self.memory = program, phases, files, memory
        self.journal, self.staging = journal, staging  # that of an output on a disk
        # The plan of a job that may be resumed must not change with the engine.
        self._planned_workers = journal and journal.decide(
            "workers", lambda: len(phases.cluster_view.nodes)
        )
        self.steps: list[StepLog] = []
        self._folders = (f"{folder}/{number}" for number in itertools.count())

    @property
    def workers(self) -> int:
        return self._planned_workers or len(self.phases.cluster_view.nodes)

    @property
    def units_per_worker(self) -> int:
        return 1 if self.journal is None else _RESUMABLE_UNITS

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        return make() if self.journal is None else self.journal.decide(name, make)

    def new_folder(self, folder: str | None = None) -> str:
        folder = folder or next(self._folders)
        with storage_errors(folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    def release(self, task_inputs: Sequence[TaskInput]) -> None:
        if self.phases.keeps_inputs:
            return
        for folder in {
            task_input.folder for task_input in task_inputs if task_input.folder is not None
        }:
            self.files.release(folder)

    def drain(
        self, name: str, task_inputs: Sequence[TaskInput], sink: Sink, on_task: OnTask | None = None
    ) -> list[tuple[TaskInput, Any]]:
        """Reads the inputs for the last time. Returns what the sink gave for each, in order."""
        written = self.pour(name, task_inputs, sink, on_task)
        self.release(task_inputs)
        return written

    def rereadable(self, task_inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """The same records as splits, so that sampling them repeats no reducer and no unpacking."""
        splits: list[TaskInput] = []
        for stretch in _alike(self._unpacked(task_inputs)):
            task_input, spans = stretch[0], [own._replace(rows=()) for own in stretch]
            if isinstance(task_input.source, Span):
                folder, is_table = self.new_folder(), task_input.source.spec.gives_tables
                written = self.pour("reduce", spans, ToSpool(folder, True, is_table))
                spools = [own.spool for _, own in written]
                splitter = self.splitter(sum(spool.size for spool in spools))
                sources = splitter.of_spools(spools, is_table)
                stretch = [
                    TaskInput(own, task_input.rows, folder=folder, side=task_input.side)
                    for own in sources
                ]
            splits += stretch
        self.release(
            [task_input for task_input in task_inputs if isinstance(task_input.source, Span)]
        )
        return splits

    def spooled(self, name: str, task_inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """What the inputs give after their row operations, which thus run only once."""
        folder = self.new_folder()
        spools = [own.spool for _, own in self.drain(name, task_inputs, ToSpool(folder, True))]
        splits = self.splitter(sum(spool.size for spool in spools)).of_spools(spools, False)
        return [TaskInput(split, folder=folder) for split in splits]

    def pour(
        self, name: str, task_inputs: Sequence[TaskInput], sink: Sink, on_task: OnTask | None = None
    ) -> list[tuple[TaskInput, Any]]:
        if self.journal is None or isinstance(sink, ToRuns):
            outputs = self.tasks(name, task_inputs, sink, on_task)
            return [(task_input, task.result.written) for task_input, task in outputs]
        from unskew.driver.resume.runner import pour_resumably

        return pour_resumably(self, self.journal, name, self._unpacked(task_inputs), sink)

    def tasks(
        self, name: str, task_inputs: Sequence[TaskInput], sink: Sink, on_task: OnTask | None
    ) -> list[tuple[TaskInput, Finished]]:
        announced: set[tuple[int, int]] = set()

        def map_piece(place: int, numbered: tuple[int, Split]) -> Submission | None:
            number, split = numbered
            if (place, number) in announced:  # by an attempt that was lost since
                return None
            announced.add((place, number))
            return self._submission(task_inputs[place]._replace(source=split), sink)

        submissions = [
            self._submission(task_input, sink) for task_input in self._placed(task_inputs)
        ]
        tasks = self.phases.run(name, submissions, Hooks(map_piece, on_task, self._drop_pieces))
        outputs = [(task_inputs[task.rank[0]], task) for task in tasks if task.result is not None]
        log, steps = self.phases.last_log, {task_input.step for task_input in task_inputs}
        log.steps = {number for number, step in enumerate(self.steps, 1) if step in steps}
        outputs = self._stitched(outputs, sink)
        ended_s = time.monotonic()
        for task_input, task in outputs:
            if task_input.step is not None:
                self._account(task_input.step, log, task, ended_s)
        return outputs

    def _stitched(
        self, outputs: list[tuple[TaskInput, Finished]], sink: Sink
    ) -> list[tuple[TaskInput, Finished]]:
        """Finishes each divided key, and puts its output after that of its first slice's span."""
        stitches: dict[tuple[StepLog, bytes], tuple[int, Stitch]] = {}
        for place, (task_input, task) in enumerate(outputs):
            if task_input.step is not None and isinstance(task_input.source, Span):
                for key, spool in task.result.read.slices:
                    first = place, Stitch(task_input.source.spec, task_input.source.folder, [])
                    stitches.setdefault((task_input.step, key), first)[1].slices.append(spool)
        if not stitches:
            return outputs
        submissions = [
            self._submission(outputs[place][0]._replace(source=stitch), sink)
            for place, stitch in stitches.values()
        ]
        places = [place for place, _ in stitches.values()]
        stitched = dict(zip(places, self.phases.run("merge", submissions), strict=True))
        return [
            (task_input, own)
            for place, (task_input, task) in enumerate(outputs)
            for own in ([task, stitched[place]] if place in stitched else [task])
        ]

    def _submission(self, task_input: TaskInput, sink: Sink) -> Submission:
        if isinstance(task_input.source, Packed):
            return self._unpacking(task_input.source, self.new_folder())
        may_cut = not (
            task_input.is_whole
            or isinstance(sink, ToFirst)
            or isinstance(task_input.source, Stitch)
        )
        is_span = isinstance(task_input.source, Span)
        merges = is_span or isinstance(task_input.source, TableSource)
        sink = sink._replace(side=task_input.side) if isinstance(sink, ToRuns) else sink
        submission = Submission(
            Pipeline(task_input.source, task_input.rows, sink),
            task_input.source.cost,
            task_input.worker,
            may_cut=may_cut,
            may_steal=may_cut and self.program.options.partitioner == "auto",
            may_back_up=True,
            is_one_key=task_input.is_one_key,
            is_reduce=is_span,
            memory=MERGE_PERCENT * merges + TABLE_PERCENT * isinstance(sink, ToRuns | ToParts),
        )
        return self.near(submission, task_input)

    def near(self, submission: Submission, task_input: TaskInput) -> Submission:
        """With the input's home or, failing that, the node that holds most of it."""
        held = self._held(task_input)
        home, size = task_input.home, sum(held.values())
        if home is None and held and 2 * max(held.values()) > size:
            home = max(held, key=held.__getitem__)
        if home is None or home not in self.phases.cluster_view.nodes.values():
            return submission._replace(size=size, to_fetch=size)
        return submission._replace(homes=(home,), size=size, to_fetch=size - held.get(home, 0))

    def _held(self, task_input: TaskInput) -> dict[int, float]:
        if not self.files.can_be_lost or isinstance(task_input.source, Packed):
            return {}
        return self.files.held(source_extents(task_input.source))

    def _placed(self, task_inputs: Sequence[TaskInput]) -> Sequence[TaskInput]:
        """Gives spans homes near their bytes, such that all nodes end together."""
        nodes, bytes_per_s = self.phases.cluster_view
        workers = Counter(nodes.values())
        free = [f for f in task_inputs if isinstance(f.source, Span) and f.home is f.worker is None]
        if len(workers) < 2 or not free:
            return task_inputs
        costs = [task_input.source.cost for task_input in free]
        homes = placing.place(list(map(self._held, free)), costs, workers, bytes_per_s, COST_PER_S)
        by_task_input = dict(zip(map(id, free), homes, strict=True))
        return [
            task_input._replace(home=by_task_input.get(id(task_input), task_input.home))
            for task_input in task_inputs
        ]

    def _unpacking(self, packed: Packed, folder: str) -> Submission:
        largest = self.program.options.split_size or _LARGEST_PIECE
        shares = self.workers * self.units_per_worker
        return Submission(Unpack(packed, folder, largest, shares), packed.cost)

    def _unpacked(self, task_inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """With splits in the stead of the files that cannot be entered midway."""
        packed = {
            n: task_input.source
            for n, task_input in enumerate(task_inputs)
            if isinstance(task_input.source, Packed)
        }
        if not packed:
            return list(task_inputs)
        folder, places = self.new_folder(), list(packed)
        splits: dict[int, dict[int, Split]] = {place: {} for place in places}

        def keep(place: int, numbered: tuple[int, Split]) -> None:
            splits[places[place]].setdefault(*numbered)

        self.phases.run(
            "unpack", [self._unpacking(f, folder) for f in packed.values()], Hooks(keep)
        )
        return [
            own
            for place, task_input in enumerate(task_inputs)
            for own in (
                [
                    task_input._replace(source=split, folder=folder)
                    for split in splits[place].values()
                ]
                if place in splits
                else [task_input]
            )
        ]

    def _account(self, step: StepLog, log: PhaseLog, task: Finished, ended_s: float) -> None:
        reduced: ReduceSummary = task.result.read
        busy_s = task.commit.done.seconds
        worker, ran = task.commit.worker, task.commit.ran
        assert isinstance(ran, Pipeline)
        step.add_reduce(worker, reduced.records, reduced.size, busy_s, ended_s)
        if self.files.can_be_lost:
            remote_share = self.files.remote_share(source_extents(ran.source), worker)
            step.add_fetch(worker, round(reduced.size * remote_share), task.commit.done.fetch_s)
        step.divided_keys.update(key for key, _ in reduced.slices)
        step.drops_keys |= reduced.drops_keys
        if reduced.slowest_key is not None:
            seconds, records, label = reduced.slowest_key
            step.add_whole_key(min(seconds, busy_s), records, label)  # its clock ran through pauses
            log.add_whole_key(min(seconds, busy_s), label, worker)
        if reduced.ends is not None:
            if step.last_key is not None:
                check_order(step.last_key, reduced.ends[0], step.descending)
            step.last_key = reduced.ends[1]

    def _drop_pieces(self, submission: Submission) -> None:
        if self.phases.keeps_inputs:
            return
        work = submission.work
        if isinstance(work, Pipeline) and isinstance(work.source, TextSplit | TableSource):
            self.files.release_files(work.source.scratch_paths)

    def splitter(self, total: float, reads_all: bool = True) -> Splitter:
        options = self.program.options
        steals = reads_all and options.partitioner == "auto"
        return Splitter(total, self.workers * self.units_per_worker, options.split_size, steals)


def _alike(task_inputs: Sequence[TaskInput]) -> list[list[TaskInput]]:
    """The stretches of task_inputs that differ only in what they read."""
    stretches = itertools.groupby(task_inputs, lambda f: (type(f.source), f.step, f.rows, f.side))
    return [list(stretch) for _, stretch in stretches]
