"""Which attempts a policy asks to give way, and whether by a cut or by a pause.

A victim is first cut after its current record or key. Its head commits, its tail is queued, and its
worker and memory come free. If it has not ended in time, as inside a giant key, its process is
paused. It goes on with the first worker of that node that its job gets.

The victim is the newest attempt of the job with the weakest claim. For a task whose data has a
home, the search starts there. Slackness counts a task's recent preemptions, so that none is
preempted without end.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.job_state import JobShare
from unskew.scheduling.memory import NodeMemory
from unskew.scheduling.pools import WorkerPool
from unskew.scheduling.queues import QueuedTask
from unskew.scheduling.ranking import Rank

# A cut frees memory and a pause does not, so a cut gets this long to end its attempt.
_GRACE_S = 0.1
# An attempt is not preempted if that would take its slackness past this.
MOST_SLACKNESS = 8
# A job may preempt one more worker for each such interval of its remaining work.
_WORTH_A_WORKER_S = 0.25


def should_cut(attempt: Attempt, waited_s: float) -> bool:
    """An attempt that is still opening its source refuses a cut."""
    return attempt.can_be_cut and (waited_s < _GRACE_S or attempt.work + attempt.fetched > 0)


def should_pause(attempt: Attempt, waited_s: float) -> bool:
    return waited_s >= _GRACE_S or (attempt.pauses > 0 and attempt.refuses_cuts)


class VictimSearch:
    """Finds a victim for each waiting task that deserves one, the best claims first."""

    def __init__(self, pool: WorkerPool, memory: NodeMemory, now_s: float) -> None:
        self._pool, self._memory, self._now_s = pool, memory, now_s
        assert pool.gives_way is not None
        self._gives_way = pool.gives_way
        self._victims: dict[int, Attempt] = {}  # by worker
        self._given_up: Counter[JobShare] = Counter()

    def victims(self) -> list[Attempt]:
        pool = self._pool
        if worst := next(reversed(pool.holding), None):
            for job_share in pool.waiting:
                if not self._gives_way(pool.holding.ranks[worst], pool.waiting.ranks[job_share]):
                    break
                self._find_victims_for(job_share)
        return list(self._victims.values())

    def _find_victims_for(self, job_share: JobShare) -> None:
        pool, held = self._pool, len(job_share.running)
        worth = min(
            len(pool.workers), 1 + math.floor(job_share.job.remaining_s / _WORTH_A_WORKER_S)
        )
        yielding, rest = iter(pool.yielding_s), self._worst_first(pool.waiting.ranks[job_share])
        for entry in islice(job_share.queue, len(pool.workers)):
            if held >= worth or (entry.is_movable and pool.idle):
                return
            near = self._preferred_workers(entry)
            workers = chain(yielding, near, rest) if entry.is_movable else near
            if self._take_one(workers, job_share, pool.rank(job_share, held + 1)):
                held += 1
            elif entry.is_movable:
                return

    def _worst_first(self, claimed: Rank) -> Iterator[int]:
        """Busy workers, from the job with the weakest claim, and within it the newest attempt."""
        for job_share in reversed(self._pool.holding):
            if not self._gives_way(self._pool.holding.ranks[job_share], claimed):
                return
            yield from (attempt.worker for attempt in reversed(job_share.running.values()))

    def _preferred_workers(self, entry: QueuedTask) -> Iterator[int]:
        pool, task = self._pool, entry.task
        homes = chain.from_iterable(map(pool.topology.workers_of, task.homes))
        workers = homes if task.worker is None else [task.worker]

        def preference(worker: int) -> tuple[bool, Rank, int]:
            attempt, job_share = pool.running[worker]
            return worker in pool.yielding_s, pool.holding.ranks[job_share], attempt.id

        yield from sorted(filter(pool.running.__contains__, workers), key=preference, reverse=True)

    def _take_one(self, workers: Iterable[int], claimant: JobShare, claimed: Rank) -> bool:
        for worker in workers:
            attempt, job_share = self._pool.running[worker]
            if worker in self._victims or job_share is claimant:
                continue
            held = self._pool.rank(job_share, len(job_share.running) - self._given_up[job_share])
            if self._gives_way(held, claimed) and self._can_give_way(attempt):
                self._victims[worker] = attempt
                self._given_up[job_share] += 1
                return True
        return False

    def _can_give_way(self, attempt: Attempt) -> bool:
        if attempt.slackness(self._now_s) > MOST_SLACKNESS - 1:
            return False
        waited_s = self._now_s - self._pool.yielding_s.get(attempt.worker, -math.inf)
        return attempt.can_be_cut or waited_s < _GRACE_S or self._memory.has_room_to_pause(attempt)
