"""Remembers a job's finished phases, so that its stages can run again at little cost.

When something is lost for good, the job runs all its stages anew. A phase that still stands then
gives its earlier results at once, so the stages plan as they did before, and only the phases that
have been made void run tasks. Recovery thus wraps the stage runner, which knows nothing of it.
"""

import heapq
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import basename

from unskew.driver.channel import Channel, Committed, Submission
from unskew.driver.closing import Closings, has_same_backlog, has_same_output, holder_of
from unskew.driver.coordinator import Coordinator
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.driver.phases import Finished, Hooks, Phase, reject_files
from unskew.driver.recovery import Lineage, replay_of
from unskew.driver.rejects import Rejects
from unskew.errors import StorageError
from unskew.frozen import frozen
from unskew.node.protocol import Done
from unskew.operators.fault_tolerance import Tally, add_tallies
from unskew.plan.stages import StageGraph
from unskew.reporting.phases import PhaseLog
from unskew.reporting.status import NEARLY_DONE, JobProgress, PhaseProgress, RunningCall
from unskew.scheduling.job_state import WorkerRates
from unskew.worker.tasks import Close, Unpacked

_SHORTEST_MEASURE_S = 0.25
_LISTED_CALLS = 10


@frozen(kw_only=True)
class _PastPhase:
    finished: list[Finished]
    announced: list[tuple[int, Unpacked]]
    side_finished: list[Finished]
    cluster_view: ClusterView  # at its end, which the next was planned from
    counts: bool  # or else it is a sample or a rehearsal


@dataclass
class _PastStage:
    cluster_view: ClusterView  # at its start
    phases: list[_PastPhase] = field(default_factory=list)
    # Also of the phases that failed, and of those that need not be remembered.
    logs: list[PhaseLog] = field(default_factory=list)

    def forget(self, first_phase: int) -> None:
        for log in self.logs[first_phase:]:
            log.is_void = True
        del self.phases[first_phase:], self.logs[first_phase:]


class JobHistory:
    def __init__(
        self,
        graph: StageGraph,
        coordinator: Coordinator,
        channel: Channel,
        files: ScratchFiles,
        retries: int,
    ) -> None:
        self._coordinator, self._channel, self._files = coordinator, channel, files
        self._inputs = {stage.number: stage.inputs for stage in graph.stages}
        self._consumers: dict[int, list[int]] = defaultdict(list)
        for stage in graph.stages:
            for number in stage.inputs:
                self._consumers[number].append(stage.number)
        self._lock = threading.Lock()
        self._stages: dict[int, _PastStage] = {}
        # By the number of a phase: its stage, and its index there.
        self._owners: dict[int, tuple[int, int]] = {}
        self._closings, self._lineage = Closings(retries), Lineage()
        self._reruns = 0
        self._shown: list[Callable[[], PhaseProgress]] = []
        self._begun: dict[int, StagePhases] = {}
        self._stage_count = 1
        self.side_files: list[tuple[str, str]] = []
        # The stages whose scratch files are gone.
        self.freed: set[int] = set()
        # Whether finished tasks may have to run again, because their objects are yet to be closed.
        self.keeps_inputs = False
        # Gets what each task's process has read of its caller's, before any hook gets the task.
        self.on_reads: Callable[[frozenset[str]], None] = lambda reads: None

    @property
    def rejects(self) -> Rejects | None:
        return self._channel.rejects

    @property
    def repeated_tasks(self) -> int:
        return self._lineage.replays + self._reruns

    @property
    def _may_repeat(self) -> bool:
        return self._files.can_be_lost or self._channel.job_spec.needs_closing

    def progress(self) -> JobProgress:
        """Safe to call from any thread."""
        stages = [stage for _, stage in sorted(self._begun.copy().items())]
        done = sum(stage.share() for stage in stages) / self._stage_count
        counters: Counter[str] = Counter()
        for stage in stages:
            counters.update(stage.counters_so_far())
        now_s, calls = time.monotonic(), list(self._channel.long_calls.values())
        longest = heapq.nsmallest(_LISTED_CALLS, calls, key=lambda call: call[1])
        return JobProgress(
            phases=[progress() for progress in list(self._shown)],
            done=min(NEARLY_DONE, done),
            counters=dict(counters),
            calls=[RunningCall(now_s - began_s, *place[:2]) for place, began_s in longest],
        )

    def begin_pass(self, stages: int) -> None:
        """So many stages are about to run, for the first time or anew."""
        self._shown, self.side_files, self._begun, self._stage_count = [], [], {}, stages

    def release(self) -> None:
        """At the job's end. A large job's tasks must not wait for a rare collection of cycles."""
        self._stages, self._lineage = {}, Lineage(replays=self._lineage.replays)

    def of_stage(self, number: int) -> "StagePhases":
        with self._lock:
            past = self._stages.setdefault(number, _PastStage(self._files.cluster_view()))
        self._begun[number] = phases = StagePhases(self, number, past)
        self._channel.later_stages = self._stage_count - len(self._begun)
        return phases

    def writer_of(self, path: str) -> tuple[int, int]:
        """The stage that wrote a scratch file, and the index of its phase."""
        attempt, phases = basename(path).partition("-")[0], self._channel.phase_of_attempt
        if not attempt.isdigit() or int(attempt) not in phases:
            raise StorageError(
                f"{path!r}, which held the job's in-memory input or a cache, is lost with all its "
                "copies; run the job on a new Engine"
            )
        return self._owners[phases[int(attempt)]]

    def void_all(self) -> None:
        for number in list(self._stages):
            self.void(number, 0)

    def void(self, stage: int, first_phase: int) -> None:
        """With all that was planned from it, and all that it needs and that has been freed."""
        waiting = [(stage, first_phase)]
        with self._lock:
            while waiting:
                number, index = waiting.pop()
                if (past := self._stages.get(number)) is None:
                    continue
                past.forget(index)
                if index == 0:
                    del self._stages[number]
                elif number in self.freed:
                    waiting.append((number, 0))
                    continue
                self.freed.discard(number)
                freed = (source for source in self._inputs[number] if source in self.freed)
                waiting += [(other, 0) for other in (*self._consumers[number], *freed)]

    def bad_files(self, checks: Sequence[Submission]) -> dict[str, str]:
        """What is wrong with each, as its first bad split tells it."""
        found: dict[str, str] = {}
        for task in self._run_phase("check files", checks, Hooks()).finished:
            assert isinstance(task.result, dict)
            for name, problem in task.result.items():
                found.setdefault(name, problem)
        return found

    def close_objects(self) -> Counter[str] | None:
        """The counters of their `close`, or None if some were lost and the stages must rerun."""
        if not self._channel.job_spec.needs_closing:
            return Counter()
        homes, self._channel.nodes_with_open_objects = self._channel.nodes_with_open_objects, []
        closes = [Submission(work=Close(), cost=1, homes=(node,), is_bound=True) for node in homes]
        closed = self._run_phase("close", closes, Hooks()).finished if closes else []
        self._closings.add(closings := [task.commit.done for task in closed])
        phases = [phase for stage in self._stages.values() for phase in stage.phases]
        self._closings.judge(closings, lost := sum(len(self._unclosed(past)) for past in phases))
        holders = (holder_of(task.commit.done) for past in phases for task in past.finished)
        return None if lost else self._closings.counters(holders)

    def _unclosed(self, past: _PastPhase) -> list[int]:
        """The indexes of the tasks that no closed object has seen, not even in a replay."""
        if not (past.counts and self._channel.job_spec.needs_closing):
            return []
        return [
            index
            for index, done in enumerate(task.commit.done for task in past.finished)
            if holder_of(done) is not None
            if not any(
                self._closings.is_closed(holder_of(run))
                for run in (done, *self._lineage.replayed.get(done.attempt, ()))
            )
        ]

    def phase(
        self,
        stage: int,
        index: int,
        name: str,
        tasks: Sequence[Submission],
        hooks: Hooks,
        counts: bool,
    ) -> _PastPhase:
        """Runs it, unless it still stands."""
        past = self._stages[stage]
        if index < len(past.phases) and (result := self._repaired(stage, index, name)):
            past.phases[index] = result
            for announced in result.announced:
                if hooks.follow_up:
                    hooks.follow_up(*announced)
            for task in result.side_finished:
                if hooks.side_tasks:
                    hooks.side_tasks.note(task, is_new=False)
            return result
        phase = self._run_phase(name, tasks, hooks, (stage, index), past.logs)
        result = _PastPhase(
            finished=phase.finished,
            announced=phase.announced,
            side_finished=phase.side_finished,
            cluster_view=self._files.cluster_view(),
            counts=counts,
        )
        if self._may_repeat:
            past.phases.append(result)
        return result

    def _repaired(self, stage: int, index: int, name: str) -> _PastPhase | None:
        """With new results for the tasks whose objects were lost, or None if it must run anew."""
        past = self._stages[stage].phases[index]
        if not (lost := self._unclosed(past)):
            return past
        finished = list(past.finished)
        replays = [replay_of(finished[n].submission, finished[n].commit) for n in lost]
        # The loser of a backup is killed, with its objects.
        replays = [replace(replay, may_back_up=False) for replay in replays]
        reruns = self._run_phase(name, replays, Hooks(), (stage, index)).finished
        self._reruns += len(reruns)
        for n, rerun in zip(lost, reruns, strict=True):
            first = finished[n]
            if not has_same_backlog(first.result, rerun.result):
                self.void(stage, index + 1)
                self._stages[stage].forget(index)
                return None
            if not has_same_output(first.result, rerun.result):
                self.void(stage, index + 1)
            # The first run's measures stay, since the later phases were planned from them.
            finished[n] = replace(first, commit=replace(first.commit, done=rerun.commit.done))
        return replace(past, finished=finished)

    def _run_phase(
        self,
        name: str,
        submissions: Sequence[Submission],
        hooks: Hooks,
        owner: tuple[int, int] | None = None,
        logs: list[PhaseLog] | None = None,
    ) -> Phase:
        phase = Phase(
            name, submissions, hooks, self._coordinator, self._channel, self._files, self._lineage
        )
        if owner is not None:
            self._owners[phase.number] = owner
        if logs is not None:
            logs.append(phase.log)
        if hooks.on_start is not None:
            hooks.on_start(phase)
        with self._lock:
            shown, slot = self._shown, len(self._shown)
            shown.append(phase.progress)
        phase.run(self._note)
        if owner is not None and phase.side_phase is not None:
            self._owners[phase.side_phase[0]] = owner
        # The phase itself holds its tasks' results, which may be large.
        last = phase.progress()
        shown[slot] = lambda: last
        return phase

    def _note(self, done: Done) -> None:
        if holder_of(done) is not None:
            self.keeps_inputs = True
        self.on_reads(done.reads)


class StagePhases:
    """Runs the phases of one stage in turn, and keeps the totals of what committed."""

    def __init__(self, history: JobHistory, stage: int, past: _PastStage) -> None:
        self._history, self._stage, self._logs, self._index = history, stage, past.logs, 0
        self.cluster_view = past.cluster_view
        self.counters: Counter[str] = Counter()
        self.tallies: dict[str, Tally] = {}  # by step
        self.reject_files: list[str] = []
        # The work per busy second of those workers that the last phase gave time to tell.
        self.rates: list[float] = []
        self.is_finished = False
        self._running: Phase | None = None
        self._share = 0.0

    @property
    def keeps_inputs(self) -> bool:
        return self._history.keeps_inputs

    @property
    def last_log(self) -> PhaseLog:
        return self._logs[self._index - 1]

    def share(self) -> float:
        """How much of the stage is done. It never goes back, though a further phase may begin."""
        if (phase := self._running) is not None and phase.log.name != "unpack":
            self._share = max(self._share, min(NEARLY_DONE, phase.progress().share))
        return 1 if self.is_finished else self._share

    def counters_so_far(self) -> Counter[str]:
        counters, phase = Counter(dict(self.counters)), self._running
        counters.update(dict(phase.counters) if phase else {})
        return counters

    def checkpoint(self) -> Callable[[], None]:
        """Returns what takes back the rejects and the counts of the phases that run after this."""
        kept = self.counters.copy(), dict(self.tallies), list(self.reject_files)

        def roll_back() -> None:
            self.counters, self.tallies, self.reject_files = kept

        return roll_back

    def reject_files_of(self, tasks: Iterable[Finished]) -> list[str]:
        return reject_files(self._history.rejects, (task.commit.done for task in tasks))

    def side_files(self) -> list[tuple[str, str]]:
        """Those of all the job's stages so far."""
        return self._history.side_files

    def run(
        self,
        name: str,
        submissions: Sequence[Submission],
        hooks: Hooks = Hooks(),  # noqa: B008 - it is immutable
        counts: bool = True,
    ) -> list[Finished]:
        """The results in the order of the submissions."""
        if counts:
            watch = partial(setattr, self, "_running")
            hooks = replace(hooks, is_first=not self.tallies, on_start=watch)
        phase = self._history.phase(self._stage, self._index, name, submissions, hooks, counts)
        self._index, self._running = self._index + 1, None
        for done in (task.commit.done for task in phase.finished) if counts else ():
            if done.counters:
                self.counters.update(done.counters)
            if done.tallies:
                add_tallies(self.tallies, done.tallies)
                self.reject_files += reject_files(self._history.rejects, [done])
            self._history.side_files += done.side_files
        self.rates = _rates([task.commit for task in phase.finished])
        self.cluster_view = phase.cluster_view
        return phase.finished


def _rates(commits: Sequence[Committed]) -> list[float]:
    rates = WorkerRates()
    for commit in commits:
        rates.add(commit.worker, commit.work, commit.busy_s)
    return list(rates.rates(_SHORTEST_MEASURE_S).values())
