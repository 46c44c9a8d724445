"""Runs a job's tasks one phase at a time, and keeps the totals of what committed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from unskew.errors import Error
from unskew.reporting.progress import PhaseProgress
from unskew.runtime.coordinator import Announced, Channel, Committed, Coordinator, Submission


class Finished(NamedTuple):
    # The place of its submission, and then of the announcement that led to it.
    rank: tuple[int, ...]
    commit: Committed

    @property
    def result(self) -> Any:
        return self.commit.done.result


class Phases:
    def __init__(self, coordinator: Coordinator, channel: Channel) -> None:
        self._coordinator, self._channel = coordinator, channel
        self.counters: Counter[str] = Counter()
        self.workers_used: set[int] = set()
        self._progress: list[PhaseProgress] = []

    def progress(self) -> list[PhaseProgress]:
        """Safe to call from any thread."""
        phases = list(self._progress)
        if phases:
            name, done, total = phases[-1]
            phases[-1] = PhaseProgress(name, min(total, done + self._channel.running_work), total)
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
        """
        pending: dict[int, tuple[tuple[int, ...], Submission]] = {}
        finished: list[Finished] = []
        self._progress.append(PhaseProgress(name, 0, 0))

        def submit(ranked: list[tuple[tuple[int, ...], Submission]]) -> None:
            tasks = self._coordinator.submit(self._channel, [task for _, task in ranked])
            pending.update(zip(tasks, ranked, strict=True))
            self._advance(total=sum(task.cost for _, task in ranked))

        submit([((place,), submission) for place, submission in enumerate(submissions)])
        while pending:
            message = self._channel.inbox.get()
            if isinstance(message, Error):
                raise message
            if isinstance(message, Announced):
                rank = pending[message.task][0]
                if follow_up is not None and (added := follow_up(rank[0], message.news)):
                    submit([((*rank, len(pending) + len(finished)), added)])
                continue
            rank, submission = pending.pop(message.task)
            finished.append(Finished(rank, message))
            self.workers_used.add(message.worker)
            self._advance(done=submission.cost)
            if counts:
                self.counters.update(message.done.counters)
            if on_commit is not None:
                on_commit(submission)
        return sorted(finished, key=lambda task: task.rank)

    def _advance(self, done: float = 0, total: float = 0) -> None:
        last = self._progress[-1]
        self._progress[-1] = PhaseProgress(last.name, last.done + done, last.total + total)
