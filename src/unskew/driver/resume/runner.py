"""Runs a stage such that a later run of the job can skip what this one has finished.

Each task input is a unit, whose output the journal keeps. The journal also repeats the decisions
that depend on measurements, so the inputs are the same in every run. Runs are never kept: a
shuffle's maps run again, and a digest shows that they gave the same records.

The decisions include the number of workers, the spans' bounds, BDCP's table and broadcasts. The
digest is a sum of the records' hashes, taken before any combiner, so it does not depend on cuts,
spills or memory. If it differs, the job drops the work that came after that shuffle.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import cast

from unskew.driver.files import ScratchFiles
from unskew.driver.history import StagePhases
from unskew.driver.phases import Finished
from unskew.driver.resume.journal import Journal, KeptOutput, Unit
from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import RunMaps, TaskOutput, TaskRunner, Value, result_of
from unskew.operators.fault_tolerance import Tally, add_tallies
from unskew.plan.job_plan import JobPlan
from unskew.worker.shuffle_reader import ReduceSummary
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import Sink, ToFirst, ToParts, ToSpool, ToText, Written
from unskew.worker.spills import Spill


class ResumableTaskRunner(TaskRunner):
    has_fixed_spans = True
    # Only whole splits and spans are kept, so they are small.
    tasks_per_worker = 16

    def __init__(
        self,
        plan: JobPlan,
        phases: StagePhases,
        files: ScratchFiles,
        folder: str,
        memory: int,
        journal: Journal,
    ) -> None:
        super().__init__(plan, phases, files, folder, memory)
        self._journal = journal
        self._workers = journal.decide("workers", lambda: len(phases.cluster_view.nodes))

    @property
    def workers(self) -> int:
        return self._workers

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        return self._journal.decide(name, make)

    def shuffled(self, inputs: Sequence[TaskInput], sink: ToRuns, run: RunMaps) -> list[Spill]:
        spills = run(sink._replace(digests_records=_may_vary(inputs, sink)))
        digests = [
            sum(s.records_digest for s in spills if s.run.file.side == side) for side in (0, 1)
        ]
        self._journal.confirm(sink.spec.name, [digest % 2**64 for digest in digests])
        return spills

    def run(
        self,
        name: str,
        inputs: Sequence[TaskInput],
        sink: Sink[Written],
    ) -> list[TaskOutput[Written]]:
        if not isinstance(sink, ToSpool | ToFirst | ToText | ToParts):
            return super().run(name, inputs, sink)
        units = self._units(name, self.unpacked(inputs), sink._replace(folder=self._journal.folder))
        return [
            TaskOutput(input=task_input, written=cast(Written, written))
            for task_input, unit in units
            for written in unit.written
        ]

    def _units(
        self, name: str, inputs: Sequence[TaskInput], sink: Sink[KeptOutput]
    ) -> list[tuple[TaskInput, Unit]]:
        phase, kept = self._journal.next_phase()
        units, left = dict(kept), [number for number in range(len(inputs)) if number not in kept]
        for unit in kept.values():
            self.phases.counters.update(unit.counters)
            add_tallies(self.phases.tallies, unit.tallies)
            self.phases.reject_files += unit.reject_files
        committed: dict[int, list[Finished]] = defaultdict(list)

        def keep(number: int, tasks: Sequence[Finished]) -> None:
            units[number] = _unit_of(tasks, self.phases.reject_files_of(tasks))
            if any(result_of(task).holder for task in tasks):  # whose buffer may yet be lost
                self._journal.close()
            self._journal.add(phase, number, units[number])

        def on_task(task: Finished, _: float) -> None:
            tasks = committed[number := left[task.rank[0]]]
            tasks.append(task)
            # One with a divided key is finished only by its stitch, at the end of the phase.
            if task.is_last and not any(map(_has_divided_key, tasks)):
                keep(number, sorted(tasks, key=lambda task: task.rank))

        stitched: dict[int, list[Finished]] = defaultdict(list)
        for index, task in self._tasks(name, [inputs[number] for number in left], sink, on_task):
            stitched[left[index]].append(task)
        for number in left:
            if number not in units:
                keep(number, stitched[number])
        return [(task_input, units[number]) for number, task_input in enumerate(inputs)]


def _unit_of(tasks: Sequence[Finished], reject_files: Sequence[str]) -> Unit:
    counters, tallies = Counter[str](), dict[str, Tally]()
    for task in tasks:
        counters.update(task.commit.done.counters)
        add_tallies(tallies, task.commit.done.tallies)
    written = [cast(KeptOutput, result_of(task).written) for task in tasks]
    return Unit(written=written, counters=counters, tallies=tallies, reject_files=reject_files)


def _has_divided_key(task: Finished) -> bool:
    summary = result_of(task).read
    return isinstance(summary, ReduceSummary) and bool(summary.slices)


def _may_vary(inputs: Sequence[TaskInput], sink: ToRuns) -> bool:
    """By a function of the user's, or by the rounding of an earlier shuffle's sums."""
    slots = sink.placement.function, *sink.spec.kernel_functions(is_reduce=False)
    return any(slot is not None for slot in slots) or any(
        task_input.step is not None
        or any(operator.functions for operator in task_input.operators)
        or task_input.is_parsed
        for task_input in inputs
    )
