"""Runs a job's tasks one phase at a time, and keeps the totals of what committed."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unskew.errors import Error
from unskew.reporting.progress import PhaseProgress
from unskew.runtime.coordinator import (
    Announced,
    Channel,
    Committed,
    Coordinator,
    Divided,
    Submission,
)
from unskew.scheduling.state import Tally

_SHORTEST_MEASURE_S = 0.25


class Finished(NamedTuple):
    # The place of its submission, then of the announcement and of the cuts that led to it.
    rank: tuple[int, ...]
    commit: Committed

    @property
    def result(self) -> Any:
        return self.commit.done.result


class _Pending(NamedTuple):
    rank: tuple[int, ...]
    cost: float
    origin: int  # the submitted task that it is, or was cut from


class Phases:
    def __init__(self, coordinator: Coordinator, channel: Channel) -> None:
        self._coordinator, self._channel = coordinator, channel
        self.counters: Counter[str] = Counter()
        # The work per busy second of those workers that the last phase gave time to tell.
        self.rates: list[float] = []
        self._progress: list[PhaseProgress] = []

    def progress(self) -> list[PhaseProgress]:
        """Safe to call from any thread."""
        phases = list(self._progress)
        if phases:
            name, done, total = phases[-1]
            done += self._channel.standing.running_work
            phases[-1] = PhaseProgress(name, min(total, done), total)
        return phases

    def run(
        self,
        name: str,
        submissions: Sequence[Submission],
        *,
        counts: bool = True,
        follow_up: Callable[[int, Any], Submission | None] | None = None,
        on_commit: Callable[[Submission], None] | None = None,
    ) -> list[Finished]:
        """The results in the order of the submissions.

        `follow_up` gets a submission's place and what its task announced, and may add a task.
        `on_commit` gets a submission once its task and all tails cut from it have committed.
        """
        pending: dict[int, _Pending] = {}
        submitted: dict[int, Submission] = {}
        unfinished: Counter[int] = Counter()
        finished: list[Finished] = []
        serial = itertools.count(1)
        self._progress.append(PhaseProgress(name, 0, 0))

        def submit(ranks: list[tuple[int, ...]], added: Sequence[Submission]) -> None:
            tasks = self._coordinator.submit(self._channel, added)
            for task, rank, submission in zip(tasks, ranks, added, strict=True):
                pending[task] = _Pending(rank, submission.cost, task)
                submitted[task], unfinished[task] = submission, 1
            self._advance(total=sum(submission.cost for submission in added))

        submit([(place,) for place in range(len(submissions))], submissions)
        while pending:
            match self._channel.inbox.get():
                case Announced(task, news):
                    rank, cost, origin = pending[task]
                    if follow_up is not None and (added := follow_up(rank[0], news)):
                        submit([(*rank, next(serial))], [added])
                        # The announcer's cost stood for that of its follow-ups.
                        pending[task] = _Pending(rank, max(0, cost - added.cost), origin)
                        self._advance(total=-min(cost, added.cost))
                case Divided(head, tail):
                    rank, cost, origin = pending[head.id]
                    pending[head.id] = _Pending(rank, head.cost, origin)
                    # A later cut of the same head lies before an earlier one.
                    pending[tail.id] = _Pending((*rank, -next(serial)), tail.cost, origin)
                    unfinished[origin] += 1
                    self._advance(total=head.cost + tail.cost - cost)
                case Committed() as commit:
                    rank, cost, origin = pending.pop(commit.task)
                    finished.append(Finished(rank, commit))
                    self._count(commit, cost, counts)
                    unfinished[origin] -= 1
                    if on_commit is not None and not unfinished[origin]:
                        on_commit(submitted[origin])
                case Error() as error:
                    raise error
        self.rates = _rates([task.commit for task in finished])
        return sorted(finished, key=lambda task: task.rank)

    def _count(self, commit: Committed, cost: float, counts: bool) -> None:
        self._advance(done=cost)
        if counts:
            self.counters.update(commit.done.counters)

    def _advance(self, done: float = 0, total: float = 0) -> None:
        last = self._progress[-1]
        self._progress[-1] = PhaseProgress(last.name, last.done + done, last.total + total)


def _rates(commits: Sequence[Committed]) -> list[float]:
    tally = Tally()
    for commit in commits:
        tally.add(commit.worker, commit.work, commit.busy_s)
    return list(tally.rates(_SHORTEST_MEASURE_S).values())
