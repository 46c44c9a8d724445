"""Which idle worker steals from which attempt. A thief on another node must fetch its tail.

An idle worker on the victim's node comes first, since it fetches nothing. Workers with slow links
come last. An attempt that has not begun to work is not stolen from, so a long first fetch must be
avoided by the choice of homes, in `planning/homes.py`.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from unskew.scheduling import stragglers
from unskew.scheduling.attempts import Attempt
from unskew.scheduling.pools import WorkerPool

# Reads come in pieces and look ahead, so a smaller tail would move about as many bytes.
_LEAST_SLOW_TAIL = 4 << 20


class Thieves:
    """The idle workers that are not already waiting for a tail."""

    def __init__(self, pool: WorkerPool, now_s: float) -> None:
        self._pool, self._now_s = pool, now_s
        awaited = [
            attempt.thief
            for attempt, _ in pool.running.values()
            if attempt.cut_asked_s is not None
            and now_s - attempt.cut_asked_s < stragglers.CUT_DEADLINE_S
        ]
        self._taken = {thief for thief in awaited if thief is not None}
        # A node's link is shared by the tails on their way, and the attempts that still fetch.
        fetching = [each.worker for each, _ in pool.running.values() if each.is_fetching(now_s)]
        self._fetchers = Counter(map(pool.topology.node_of, [*self._taken, *fetching]))
        idle = (worker for worker in pool.idle if worker not in self._taken)
        self._taken.update(list(islice(idle, awaited.count(None))))
        # A large cluster may have far more idle workers than there are attempts to steal from.
        self.free = list(islice(idle, max(64, len(pool.running))))

    def steals(self, victims: list[Attempt]) -> Iterator[tuple[int, Attempt, float]]:
        """Each thief, its victim, and the share that it takes."""
        topology, now_s = self._pool.topology, self._now_s
        free = (worker for worker in self.free if worker not in self._taken)
        first = next(free, None)
        for victim in victims:
            if first is None:
                return
            thief, fetch_s = self._neighbour(victim), 0.0
            if thief is None:
                thief, node = first, topology.node_of(first)
                fetch_s = victim.size_left * topology.byte_s(node) * (1 + self._fetchers[node])
            job = self._pool.running[victim.worker][1].job
            share = stragglers.stolen_share(job, thief, victim, now_s, fetch_s)
            if fetch_s and (lag_s := topology.lag_s(topology.node_of(thief))):
                share = min(share, _share_over_slow_link(victim, fetch_s, lag_s))
            if share:
                self._taken.add(thief)
                self._fetchers[topology.node_of(thief)] += fetch_s > 0
                yield thief, victim, share
                if thief == first:
                    first = next(free, None)

    def _neighbour(self, victim: Attempt) -> int | None:
        if not victim.task.size:
            return None
        near = self._pool.idle_on(self._pool.topology.node_of(victim.worker)) - self._taken
        return min(near, key=self._pool.idle.ranks.__getitem__, default=None)


def _share_over_slow_link(victim: Attempt, fetch_s: float, lag_s: float) -> float:
    """The most that the thief could fetch, and send on, before the victim would end.

    That is by the victim's mean pace: by its latest, one that waits for input would never end.
    """
    left_s = victim.cost_left * victim.busy_s / victim.work if victim.work else 0
    share = left_s / (left_s + fetch_s + victim.size_left * lag_s)
    return share if share * victim.size_left >= _LEAST_SLOW_TAIL else 0
