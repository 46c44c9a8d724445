"""Runs a job's tasks one phase at a time, and keeps the totals of what committed."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from unskew.driver.channel import Announced, Blocked, Channel, Committed, Divided, Submission
from unskew.driver.closing import Closings, feeds_the_same, holder_of
from unskew.driver.coordinator import Coordinator
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.driver.recovery import Recovery, replay_of
from unskew.errors import Error
from unskew.node.protocol import Done
from unskew.reporting.phases import PhaseLog
from unskew.reporting.progress import PhaseProgress
from unskew.scheduling.job_state import WorkerRates
from unskew.worker.tasks import Close

_SHORTEST_MEASURE_S = 0.25


class Finished(NamedTuple):
    # The place of its submission, then of the announcement and of the cuts that led to it.
    rank: tuple[int, ...]
    commit: Committed
    submission: Submission
    # Whether its submission has no other task left.
    is_last: bool = False

    @property
    def result(self) -> Any:
        return self.commit.done.result


class Hooks(NamedTuple):
    # Gets a submission's place and what its task announced, and may add a task.
    follow_up: Callable[[int, Any], Submission | None] | None = None
    # Gets each task as it commits, with the share of the phase that is done.
    on_task: Callable[[Finished, float], None] | None = None
    # Gets a submission once its task and all tails cut from it have committed.
    on_whole: Callable[[Submission], None] | None = None


class _Past(NamedTuple):
    """A phase that has ended, and what the next was planned from."""

    finished: list[Finished]
    announced: list[tuple[int, Any]]
    cluster_view: ClusterView
    counts: bool  # or else it is a sample or a rehearsal


class Phases:
    def __init__(
        self, coordinator: Coordinator, channel: Channel, files: ScratchFiles, retries: int
    ) -> None:
        self._coordinator, self._channel, self._files = coordinator, channel, files
        self.recovery = Recovery(files, lambda one: coordinator.submit(channel, [one])[0])
        self._first_cluster_view = files.cluster_view()
        self._past: list[_Past] = []
        self._logs: list[PhaseLog] = []
        self._closings = Closings(retries)
        self.reruns = 0
        # Gets what each task's process has read of its caller's, before any hook gets the task.
        self.on_reads: Callable[[frozenset[str]], None] = lambda reads: None
        # Whether finished tasks may have to run again, because their objects are yet to be closed.
        self.keeps_inputs = False
        self.rewind(0)

    def rewind(self, phase: int) -> None:
        """The plan is walked again. The phases before this one give what they gave before."""
        self._void_from(phase)
        self._number, self.cluster_view = 0, self._first_cluster_view
        self.counters: Counter[str] = Counter()
        self.side_files: list[tuple[str, str]] = []
        # The work per busy second of those workers that the last phase gave time to tell.
        self.rates: list[float] = []
        self._progress: list[PhaseProgress] = []

    def _void_from(self, phase: int) -> None:
        for log in self._logs[phase:]:
            log.is_void = True
        del self._past[phase:], self._logs[phase:]

    def progress(self) -> list[PhaseProgress]:
        """Safe to call from any thread."""
        phases = list(self._progress)
        if phases:
            name, done, total = phases[-1]
            done += sum(self._channel.standing.running_work.values())
            phases[-1] = PhaseProgress(name, min(total, done), total)
        return phases

    @property
    def last_log(self) -> PhaseLog:
        return self._logs[self._number - 1]

    def run(
        self,
        name: str,
        submissions: Sequence[Submission],
        hooks: Hooks = Hooks(),  # noqa: B008 - it is immutable
        counts: bool = True,
    ) -> list[Finished]:
        """The results in the order of the submissions."""
        if self._number < len(self._past):
            past = self._past[self._number] = self._made_good(name, self._past[self._number])
            for announced in past.announced if hooks.follow_up else ():
                hooks.follow_up(*announced)  # type: ignore[misc]
        else:
            self._logs.append(log := self._new_log(name, submissions))
            phase = self._run_tasks(name, submissions, hooks, log)
            past = _Past(phase.finished, phase.announced, self._files.cluster_view(), counts)
            if self._files.can_be_lost or self._channel.job_spec.needs_closing:
                self._past.append(past)
        self._number += 1
        for task in past.finished if counts else ():
            self.counters.update(task.commit.done.counters)
            self.side_files += task.commit.done.side_files
        self.rates, self.cluster_view = (
            _rates([task.commit for task in past.finished]),
            past.cluster_view,
        )
        return past.finished

    def close_objects(self) -> bool:
        """Ends the plan. If some were lost, it rewinds, so that their tasks run again."""
        if not self._channel.job_spec.needs_closing:
            return True
        homes, self._channel.homes_of_classes = self._channel.homes_of_classes, []
        closes = [Submission(Close(), 1, homes=(node,), is_bound=True) for node in homes]
        closings = [task.commit.done for task in self._run_aside("close", closes)]
        self._closings.add(closings)
        lost = sum(len(self._unclosed(past)) for past in self._past)
        self._closings.judge(closings, lost)
        if lost:
            self.rewind(self._number)
            return False
        holders = (holder_of(task.commit.done) for past in self._past for task in past.finished)
        self.counters.update(self._closings.counters(holders))
        return True

    def _unclosed(self, past: _Past) -> list[int]:
        """The places of the tasks that no closed object has seen, not even in a replay."""
        if not (past.counts and self._channel.job_spec.needs_closing):
            return []
        return [
            place
            for place, done in enumerate(task.commit.done for task in past.finished)
            if holder_of(done) is not None
            if not any(
                self._closings.is_closed(holder_of(own))
                for own in (done, *self.recovery.replays_of(done.attempt))
            )
        ]

    def _made_good(self, name: str, past: _Past) -> _Past:
        """With new results for the tasks whose objects were lost."""
        places, finished = self._unclosed(past), list(past.finished)
        replays = [replay_of(finished[n].submission, finished[n].commit) for n in places]
        # The loser of a backup is killed, with its objects.
        reruns = self._run_aside(name, [own._replace(may_back_up=False) for own in replays])
        self.reruns += len(reruns)
        for place, rerun in zip(places, reruns, strict=True):
            first = finished[place]
            if not feeds_the_same(first.result, rerun.result):
                self._void_from(self._number + 1)
            # The first run's measures stay, since the later phases were planned from them.
            finished[place] = first._replace(commit=first.commit._replace(done=rerun.commit.done))
        return past._replace(finished=finished)

    def _run_aside(self, name: str, submissions: Sequence[Submission]) -> list[Finished]:
        """Tasks that are no phase of the plan."""
        if not submissions:
            return []
        log = self._new_log(name, submissions)
        return self._run_tasks(name, submissions, Hooks(), log).finished

    def _new_log(self, name: str, submissions: Sequence[Submission]) -> PhaseLog:
        cuts = any(own.may_cut for own in submissions), any(own.may_steal for own in submissions)
        return self._channel.recorder.begin_phase(name, *cuts)

    def _run_tasks(
        self, name: str, submissions: Sequence[Submission], hooks: Hooks, log: PhaseLog
    ) -> "_Phase":
        self._progress.append(PhaseProgress(name, 0, 0))
        self.recovery.begin_phase(self._number, self._channel.last_attempt)
        submit = partial(self._coordinator.submit, self._channel)
        phase = _Phase(submit, self.recovery, hooks, self._advance)
        log.workers.update(self._files.cluster_view().nodes)
        try:
            phase.add([(place,) for place in range(len(submissions))], submissions)
            while phase.pending or self.recovery.is_busy:
                if isinstance(message := self._channel.inbox.get(), Committed):
                    self._note(message.done)
                phase.hear(message)
        finally:
            log.end_s = self._channel.recorder.now_s()
            log.workers.update(self._files.cluster_view().nodes)
        log.add_work((task.commit.worker, task.commit.done.seconds) for task in phase.finished)
        phase.finished.sort(key=lambda task: task.rank)
        return phase

    def _note(self, done: Done) -> None:
        self.keeps_inputs |= holder_of(done) is not None
        self.on_reads(done.reads)

    def _advance(self, done: float = 0, total: float = 0) -> float:
        last = self._progress[-1]
        self._progress[-1] = last = PhaseProgress(last.name, last.done + done, last.total + total)
        return last.done / last.total if last.total else 1


class _Pending(NamedTuple):
    rank: tuple[int, ...]
    cost: float
    origin: int  # the submitted task that it is, or was cut from


class _Phase:
    def __init__(
        self,
        submit: Callable[[Sequence[Submission]], list[int]],
        recovery: Recovery,
        hooks: Hooks,
        advance: Callable[..., float],
    ) -> None:
        self._submit, self._recovery, self._hooks, self._advance = submit, recovery, hooks, advance
        self.pending: dict[int, _Pending] = {}
        self.finished: list[Finished] = []
        self.announced: list[tuple[int, Any]] = []
        self._submitted: dict[int, Submission] = {}
        self._unfinished: Counter[int] = Counter()
        self._serial = itertools.count(1)

    def add(self, ranks: list[tuple[int, ...]], added: Sequence[Submission]) -> None:
        for task, rank, submission in zip(self._submit(added), ranks, added, strict=True):
            self.pending[task] = _Pending(rank, submission.cost, task)
            self._submitted[task], self._unfinished[task] = submission, 1
        self._advance(total=sum(submission.cost for submission in added))

    def hear(self, message: Committed | Announced | Divided | Blocked | Error) -> None:
        if isinstance(message, Error):
            raise message
        if isinstance(message, Divided):
            self._divide(message)
        elif self._recovery.owns(message.task):
            self._recovery.hear(message)
        elif isinstance(message, Announced):
            self._follow_up(message)
        elif isinstance(message, Blocked):
            pending = self.pending.pop(message.task)
            own = self._submitted[pending.origin]._replace(work=message.work, cost=pending.cost)
            self._recovery.hold(own, message.lost, partial(self._resubmit, pending))
        else:
            self._commit(message)

    def _resubmit(self, pending: _Pending, submission: Submission) -> None:
        [task] = self._submit([submission])
        self.pending[task] = pending

    def _follow_up(self, announced: Announced) -> None:
        rank, cost, origin = self.pending[announced.task]
        self.announced.append((rank[0], announced.news))
        self._recovery.note_piece(self._submitted[origin], announced)
        if self._hooks.follow_up and (added := self._hooks.follow_up(rank[0], announced.news)):
            self.add([(*rank, next(self._serial))], [added])
            # The announcer's cost stood for that of its follow-ups.
            self.pending[announced.task] = _Pending(rank, max(0, cost - added.cost), origin)
            self._advance(total=-min(cost, added.cost))

    def _divide(self, divided: Divided) -> None:
        head, tail = divided
        rank, cost, origin = self.pending[head.id]
        self.pending[head.id] = _Pending(rank, head.cost, origin)
        # A later cut of the same head lies before an earlier one.
        self.pending[tail.id] = _Pending((*rank, -next(self._serial)), tail.cost, origin)
        self._unfinished[origin] += 1
        self._advance(total=head.cost + tail.cost - cost)

    def _commit(self, commit: Committed) -> None:
        rank, cost, origin = self.pending.pop(commit.task)
        self._unfinished[origin] -= 1
        task = Finished(rank, commit, self._submitted[origin], not self._unfinished[origin])
        self.finished.append(task)
        self._recovery.note_commit(self._submitted[origin], commit)
        share = self._advance(done=cost)
        if self._hooks.on_task:
            self._hooks.on_task(task, share)
        if self._hooks.on_whole and task.is_last:
            self._hooks.on_whole(self._submitted[origin])


def _rates(commits: Sequence[Committed]) -> list[float]:
    tally = WorkerRates()
    for commit in commits:
        tally.add(commit.worker, commit.work, commit.busy_s)
    return list(tally.rates(_SHORTEST_MEASURE_S).values())
