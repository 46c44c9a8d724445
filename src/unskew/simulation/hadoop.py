"""What Hadoop's conditions add to the engine's scheduler.

Maps and reduces have separate slots. A reduce task starts while the maps still run, so it may be
cut before it has fetched its input.

It then keeps what it has fetched, and resumes on that node. Under `fcs`, a job whose maps wait
keeps no larger a share of the reduce slots than of the map slots, unless no one else wants them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from unskew.frozen import frozen
from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import CutAccepted, Task
from unskew.scheduling.job_state import JobShare
from unskew.scheduling.policies import POLICIES, USUAL, Policy
from unskew.scheduling.pools import WorkerPool
from unskew.scheduling.ranking import Rank
from unskew.scheduling.scheduler import Scheduler
from unskew.scheduling.topology import Topology

# A further tier of FCS, which any other claim preempts.
_AHEAD_OF_ITS_MAPS = USUAL + 1


@frozen(kw_only=True)
class ReduceCutAccepted(CutAccepted):
    tail_to_fetch: float
    has_fetched: bool  # the tail must then stay on the attempt's node


class HadoopScheduler(Scheduler):
    """The last `reduce_slots` workers of each node run only reduces, and the rest only maps."""

    def __init__(
        self, nodes: Sequence[range], policy: str, heartbeat_timeout_s: float, reduce_slots: int
    ) -> None:
        self._reduce_slots = reduce_slots
        super().__init__(nodes, policy, heartbeat_timeout_s)

    def new_pools(self, topology: Topology, policy: Policy) -> list[WorkerPool]:
        maps = _Slots(topology, policy, self._reduce_slots, for_reduces=False)
        if policy is POLICIES["fcs"]:
            policy = replace(policy, rank=partial(_reduce_rank, policy, maps))
        return [maps, _Slots(topology, policy, self._reduce_slots, for_reduces=True)]

    def halves(self, attempt: Attempt, cut: CutAccepted) -> tuple[Task, Task]:
        head, tail = super().halves(attempt, cut)
        if not isinstance(cut, ReduceCutAccepted):
            return head, tail
        head = replace(head, to_fetch=head.to_fetch - cut.tail_to_fetch)
        tail = replace(tail, to_fetch=cut.tail_to_fetch)
        if cut.has_fetched:
            tail = replace(tail, homes=(self._topology.node_of(attempt.worker),), is_bound=True)
        return head, tail


class _Slots(WorkerPool):
    def __init__(
        self, topology: Topology, policy: Policy, reduce_slots: int, for_reduces: bool
    ) -> None:
        super().__init__(topology, policy)
        self._reduce_slots, self._for_reduces = reduce_slots, for_reduces

    def takes(self, task: Task) -> bool:
        return task.is_reduce == self._for_reduces

    def add_workers(self, workers: range) -> None:
        map_slots = len(workers) - self._reduce_slots
        assert 0 < map_slots < len(workers), "a node needs slots of both kinds"
        super().add_workers(workers[map_slots:] if self._for_reduces else workers[:map_slots])


def _reduce_rank(fcs: Policy, map_slots: WorkerPool, reduces: JobShare, nth: int) -> Rank:
    """While a job's maps wait, the reduce slots that it holds beyond their pace do nothing."""
    rank, maps = fcs.rank(reduces, nth), map_slots.shares[reduces.job.id]
    if maps.queue and nth > _in_step(maps, reduces):
        return _AHEAD_OF_ITS_MAPS, *rank[1:]
    return rank


def _in_step(maps: JobShare, reduces: JobShare) -> int:
    """The reduce slots that are as large a share as the job has of the map slots."""
    return math.ceil(len(maps.running) * reduces.pool_size / max(1, maps.pool_size))
