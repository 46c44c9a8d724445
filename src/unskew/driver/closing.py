"""Work that passed through an object with `close` and no `flush` is safe only once that is closed.

Each such task names its holder, which stands for the job's objects in one process, and so does
each closing at the job's end. A holder that is not heard from has died, however that came about.
The job then runs its stages again, and runs that holder's tasks once more.

The later phases stand if the new runs and spools have the same digests as the old.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from unskew.errors import WorkerError
from unskew.node.protocol import Done
from unskew.scheduling.job_state import MOST_LOSSES
from unskew.worker.scratch_files import spills_of, spools_of
from unskew.worker.sinks import Spooled
from unskew.worker.tasks import Closed, TaskResult, WorkResult, backlog_of


def holder_of(done: Done) -> str | None:
    return done.result.holder if isinstance(done.result, TaskResult) else None


def has_same_output(first: WorkResult, second: WorkResult) -> bool:
    """Whether later phases would read the same from these two runs of a task."""

    def fed(result: WorkResult) -> object:
        written = result.written if isinstance(result, TaskResult) else None
        return (
            [spill.digest for spill in spills_of(result)],
            [spool.digest for spool in spools_of(result)],
            (written.schemas, written.failure is None) if isinstance(written, Spooled) else None,
        )

    return fed(first) == fed(second)


def has_same_backlog(first: WorkResult, second: WorkResult) -> bool:
    """Whether two runs of a task left the same backlog, which tasks of its own phase have read."""
    digests = [
        backlog and backlog.source.spool.digest for backlog in map(backlog_of, (first, second))
    ]
    return digests[0] == digests[1]


def _closed(done: Done) -> Closed:
    assert isinstance(done.result, Closed)
    return done.result


class Closings:
    def __init__(self, retries: int) -> None:
        self._retries_left = retries
        self._counters: dict[str, dict[str, int | float]] = {}  # by closed holder
        self._latest: set[str] = set()
        self._fewest_lost, self._rounds_without_progress = math.inf, 0

    def is_closed(self, holder: str | None) -> bool:
        return holder in self._counters

    def add(self, closings: Sequence[Done]) -> None:
        closed = {
            _closed(done).holder: done.counters for done in closings if not _closed(done).failure
        }
        self._counters.update(closed)
        self._latest = set(closed)

    def judge(self, closings: Sequence[Done], lost_tasks: int) -> None:
        """Raises if the job should fail, instead of ending or running the lost tasks again."""
        if failures := [failure for done in closings if (failure := _closed(done).failure)]:
            self._retries_left -= 1
            if self._retries_left < 0 or not lost_tasks or not failures[0].is_retryable:
                raise failures[0].error()
        elif lost_tasks:
            self._rounds_without_progress = (
                1 if lost_tasks < self._fewest_lost else self._rounds_without_progress + 1
            )
            self._fewest_lost = min(self._fewest_lost, lost_tasks)
            if self._rounds_without_progress == MOST_LOSSES:
                raise WorkerError(
                    f"{MOST_LOSSES} times in a row, a worker died before an object of the job was "
                    "closed; see whether its `close` crashes, or give it a `flush` method"
                )

    def counters(self, holders: Iterable[str | None]) -> Counter[str]:
        """Those of the last closings, and of earlier ones whose holders' work still stands."""
        total: Counter[str] = Counter()
        counted = {*self._latest, *holders}
        for holder, counters in self._counters.items():
            if holder in counted:
                total.update(counters)
        return total
