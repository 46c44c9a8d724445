"""A phase: tasks that are submitted together, with the tails that are cut from them.

Each task has a rank, which tells the cuts that led to it. Sorting the finished tasks by rank puts
their results in the order of the input, whenever they ran.
"""

import itertools
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from unskew.driver.channel import (
    Announced,
    Blocked,
    Channel,
    Committed,
    Divided,
    Submission,
    TaskNews,
)
from unskew.driver.coordinator import Coordinator
from unskew.driver.files import ScratchFiles
from unskew.driver.recovery import Lineage, Recovery
from unskew.driver.rejects import Rejects
from unskew.errors import Error, mixed_units
from unskew.frozen import frozen
from unskew.node.protocol import Done
from unskew.operators.fault_tolerance import FIRST_JUDGED, RejectBlock, Tally, add_tallies
from unskew.reporting.phases import PhaseLog
from unskew.reporting.status import PhaseProgress
from unskew.reporting.wording import counted
from unskew.worker.tasks import Pipeline, Replay, Unpacked, WorkResult, backlog_of


@frozen(kw_only=True)
class Finished:
    # The index of its submission, then of the announcement and of the cuts that led to it.
    rank: tuple[int, ...]
    commit: Committed
    submission: Submission
    is_last: bool  # its submission has no other task left

    @property
    def result(self) -> WorkResult:
        return self.commit.done.result


class SideTasks(Protocol):
    """Tasks that a phase's commits call for. It waits for them, but they are no part of its result.

    Their costs have another unit, so the scheduler and the report see them as a further phase.
    """

    name: str

    def after(self, task: Finished, share: float) -> Iterable[Submission]: ...

    def last(self) -> Iterable[Submission]:
        """Once the phase has no task of its own left."""

    def prepare(self, finished: Sequence[Finished]) -> None:
        """Gets the phase's own tasks in order, while the driver only waits for the last ones."""

    def note(self, task: Finished, is_new: bool) -> None:
        """One has committed, now or in an earlier pass of the job."""


@frozen(kw_only=True)
class Hooks:
    # Gets a submission's index and the split that its task announced, and may add a task.
    follow_up: Callable[[int, Unpacked], Submission | None] | None = None
    # Gets each task as it commits, with the share of the phase that is done.
    on_task: Callable[[Finished, float], None] | None = None
    # Whether its tasks have the first records of their steps.
    is_first: bool = False
    on_start: "Callable[[Phase], None] | None" = None
    side_tasks: SideTasks | None = None


@frozen(kw_only=True)
class _Pending:
    rank: tuple[int, ...]
    cost: float
    root: int  # the submitted task that it is, or was cut from


class Phase:
    def __init__(
        self,
        name: str,
        submissions: Sequence[Submission],
        hooks: Hooks,
        coordinator: Coordinator,
        channel: Channel,
        files: ScratchFiles,
        lineage: Lineage,
    ) -> None:
        self._submissions, self._channel, self._files = submissions, channel, files
        self.number, self.log = channel.recorder.begin_phase(
            name,
            may_cut=any(submission.may_cut for submission in submissions),
            may_steal=any(submission.may_steal for submission in submissions),
        )
        self._submit = submit = partial(coordinator.submit, channel, self.number)
        self._recovery = Recovery(lineage, files, lambda one: submit([one])[0])
        self._progress = PhaseProgress(name, 0, 0)
        self._hooks = hooks
        self.finished: list[Finished] = []
        self.counters: Counter[str] = Counter()  # of those tasks
        self.announced: list[tuple[int, Unpacked]] = []
        self._pending: dict[int, _Pending] = {}
        self._submitted: dict[int, Submission] = {}
        self._unfinished: Counter[int] = Counter()
        self._serial = itertools.count(1)
        # By step, the rejects with which tasks began, until the step is known to have a success.
        self._leading: Counter[str] = Counter()
        self._duration_units: dict[tuple[str, ...], str] = {}
        self._coordinator = coordinator
        self._side_pending: dict[int, Submission] = {}
        self.side_finished: list[Finished] = []
        self.side_phase: tuple[int, PhaseLog] | None = None

    def progress(self) -> PhaseProgress:
        """Safe to call from any thread."""
        name, done, total, _ = self._progress
        running = self._channel.activity.running_work.get(self.number, 0)
        return PhaseProgress(name, min(total, done + running), total, len(self._pending))

    def run(self, on_done: Callable[[Done], None]) -> None:
        """Leaves `finished` in the order of the submissions. `on_done` comes before any hook."""
        inbox = self._inbox = self._channel.open_inbox(self.number)
        self.log.workers.update(self._files.cluster_view().nodes)
        tasks = counted(len(self._submissions), "task")
        self._channel.log(logging.INFO, f"the {self.log.name} phase begins, with {tasks}")
        try:
            self._add([(index,) for index in range(len(self._submissions))], self._submissions)
            while self._pending or self._side_pending or self._recovery.is_busy:
                if isinstance(news := inbox.get(), Error):
                    raise news
                if isinstance(news, Committed):
                    on_done(news.done)
                self._receive(news)
        finally:
            self._end(self.number, self.log, self.finished)
            if self.side_phase is not None:
                self._end(*self.side_phase, self.side_finished)
        self.finished.sort(key=lambda task: task.rank)
        seconds = self.log.end_s - self.log.start_s
        self._channel.log(logging.INFO, f"the {self.log.name} phase took {seconds:.2f} s")

    def _end(self, number: int, log: PhaseLog, finished: Sequence[Finished]) -> None:
        self._channel.close_inbox(number)
        self._channel.recorder.end_phase(number)
        log.workers.update(self._files.cluster_view().nodes)
        log.add_work((task.commit.worker, task.commit.done.seconds) for task in finished)

    def _add_side_tasks(self, added: Sequence[Submission]) -> None:
        if not added:
            return
        assert self._hooks.side_tasks is not None
        if self.side_phase is None:
            self.side_phase = self._channel.recorder.begin_phase(
                self._hooks.side_tasks.name, may_cut=False, may_steal=False
            )
            self._channel.open_inbox(self.side_phase[0], self._inbox)
        tasks = self._coordinator.submit(self._channel, self.side_phase[0], added)
        self._side_pending.update(zip(tasks, added, strict=True))

    def _on_side_task(self, news: Committed | Blocked) -> None:
        submission, side_tasks = self._side_pending.pop(news.task), self._hooks.side_tasks
        if isinstance(news, Blocked):
            return self._recovery.hold(submission, news.lost, lambda s: self._add_side_tasks([s]))
        assert side_tasks is not None
        self.side_finished.append(
            task := Finished(rank=(), commit=news, submission=submission, is_last=True)
        )
        self._recovery.note_commit(submission, news)
        return side_tasks.note(task, is_new=True)

    def _add(self, ranks: list[tuple[int, ...]], added: Sequence[Submission]) -> None:
        for task, rank, submission in zip(self._submit(added), ranks, added, strict=True):
            self._pending[task] = _Pending(rank=rank, cost=submission.cost, root=task)
            self._submitted[task], self._unfinished[task] = submission, 1
        self._advance(total=sum(submission.cost for submission in added))

    def _receive(self, news: TaskNews) -> None:
        if isinstance(news, Divided):
            self._divide(news)
        elif isinstance(news, Announced) and isinstance(news.news, RejectBlock):
            self._keep_rejects(news.task, news.news)
        elif self._recovery.owns(news.task):
            self._recovery.receive(news)
        elif isinstance(news, Announced):
            self._follow_up(news)
        elif news.task in self._side_pending:
            self._on_side_task(news)
        elif isinstance(news, Blocked):
            pending = self._pending.pop(news.task)
            again = replace(self._submitted[pending.root], work=news.work, cost=pending.cost)
            self._recovery.hold(again, news.lost, partial(self._resubmit, pending))
        else:
            self._commit(news)

    def _keep_rejects(self, task: int, block: RejectBlock) -> None:
        rejects = self._channel.rejects
        assert rejects is not None
        rejects.add(block)
        if self._hooks.is_first and task in self._pending and self._pending[task].rank == (0,):
            rejects.judge_first(block.tallies, [rejects.path_of(block.attempt)])

    def _judge_first_tasks(self, done: Done) -> None:
        """The tasks that come before all unfinished ones tell how a step begins."""
        rejects, failing = self._channel.rejects, dict[str, Tally]()
        self._leading.update({step: tally.leading for step, tally in done.tallies.items()})
        if rejects is None or max(self._leading.values(), default=0) < FIRST_JUDGED:
            return
        unfinished = min((pending.rank for pending in self._pending.values()), default=None)
        first = sorted(self.finished, key=lambda task: task.rank)
        dones = [task.commit.done for task in first if unfinished is None or task.rank < unfinished]
        for earlier in dones:
            add_tallies(failing, earlier.tallies)
        rejects.judge_first(failing, reject_files(rejects, dones))
        for step in (step for step, tally in failing.items() if tally.leading < tally.seen):
            self._leading[step] = -sys.maxsize

    def _resubmit(self, pending: _Pending, submission: Submission) -> None:
        [task] = self._submit([submission])
        self._pending[task] = pending

    def _follow_up(self, announced: Announced) -> None:
        pending, follow_up = self._pending[announced.task], self._hooks.follow_up
        assert isinstance(announced.news, Unpacked)
        self.announced.append((pending.rank[0], announced.news))
        self._recovery.note_split(self._submitted[pending.root], announced)
        if follow_up and (added := follow_up(pending.rank[0], announced.news)):
            self._add([(*pending.rank, next(self._serial))], [added])
            # The announcer's cost stood for that of its follow-ups.
            self._pending[announced.task] = replace(pending, cost=max(0, pending.cost - added.cost))
            self._advance(total=-min(pending.cost, added.cost))

    def _divide(self, divided: Divided) -> None:
        head, tail = divided.head, divided.tail
        whole = self._pending[head.id]
        self._pending[head.id] = replace(whole, cost=head.cost)
        # A later cut of the same head lies before an earlier one.
        rank = (*whole.rank, -next(self._serial))
        self._pending[tail.id] = replace(whole, rank=rank, cost=tail.cost)
        self._unfinished[whole.root] += 1
        self._advance(total=head.cost + tail.cost - whole.cost)

    def _commit(self, commit: Committed) -> None:
        pending = self._pending.pop(commit.task)
        submission = self._submitted[pending.root]
        self._add_backlog(commit, pending)
        self._unfinished[pending.root] -= 1
        is_last = not self._unfinished[pending.root]
        task = Finished(rank=pending.rank, commit=commit, submission=submission, is_last=is_last)
        self.finished.append(task)
        self._recovery.note_commit(submission, commit)
        if self._hooks.is_first and self._channel.rejects is not None:
            self._judge_first_tasks(commit.done)
        for path, unit in commit.done.duration_units:
            if (first := self._duration_units.setdefault(path, unit)) != unit:
                raise mixed_units(path, first, unit)
        if commit.done.counters:
            self.counters.update(commit.done.counters)
        share = self._advance(done=pending.cost)
        if self._hooks.on_task:
            self._hooks.on_task(task, share)
        if side_tasks := self._hooks.side_tasks:
            added = list(side_tasks.after(task, share))
            self._add_side_tasks(added if self._pending else [*added, *side_tasks.last()])
            if self._side_pending and not self._pending:
                self.finished.sort(key=lambda task: task.rank)
                side_tasks.prepare(self.finished)

    def _add_backlog(self, commit: Committed, pending: _Pending) -> None:
        """As tails of the task that left it. A replay's backlog has had its tasks already."""
        if (backlog := backlog_of(commit.done.result)) is None or isinstance(commit.ran, Replay):
            return
        assert isinstance(commit.ran, Pipeline)
        whole = self._submitted[pending.root]
        most = len(self._files.cluster_view().nodes) if whole.may_steal else 1
        added = [
            Submission(
                work=work,
                cost=work.source.cost,
                worker=whole.worker,
                may_cut=True,
                may_steal=whole.may_steal,
                may_back_up=whole.may_back_up,
                is_reduce=whole.is_reduce,
                memory=whole.memory,
            )
            for work in commit.ran.follow_ups(backlog, most)
        ]
        rank = (*pending.rank, -next(self._serial))
        for number, (task, submission) in enumerate(zip(self._submit(added), added, strict=True)):
            self._pending[task] = replace(pending, rank=(*rank, number), cost=submission.cost)
        self._unfinished[pending.root] += len(added)
        self._advance(total=sum(submission.cost for submission in added))

    def _advance(self, done: float = 0, total: float = 0) -> float:
        last = self._progress
        self._progress = last = PhaseProgress(last.name, last.done + done, last.total + total)
        return last.done / last.total if last.total else 1


def reject_files(rejects: Rejects | None, dones: Iterable[Done]) -> list[str]:
    with_any = (done for done in dones if any(tally.rejected for tally in done.tallies.values()))
    return [rejects.path_of(done.attempt) for done in with_any] if rejects else []
