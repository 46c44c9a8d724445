"""The policies. Each ranks a job's claim to its nth worker, and the lowest rank is served first.

`fifo` serves the oldest job. `fair` serves the job that holds the fewest workers, which gives
Hadoop's max-min shares. `fair-preempt`, which only the simulator offers, also takes that share at
once. `fcs` serves the job with the least work remaining.

FCS is from Weikuan Yu's "Big Data Management and Systems Design", which gives its parts but no
formulas. The formulas here, in `remaining_work.py` and in `preemption.py` are ours. We also
guarantee the oldest job a fifth of the workers. However many small jobs arrive, that job thus ends
within five times its time alone, plus `_PATIENCE_S`.
"""

import math
from collections.abc import Callable

from unskew.frozen import frozen
from unskew.scheduling.job_state import JobShare
from unskew.scheduling.ranking import Rank

# FCS (the Fair Completion Scheduler) ranks by tier first. A claim preempts any of a later tier.
_OWED, USUAL = range(2)

# The oldest job is owed this share of the workers once it is this far behind.
_GUARANTEED_SHARE = 0.2
_PATIENCE_S = 10.0
# Estimates are rough, and jobs of about one size gain nothing by preempting each other.
_LEAD_TO_PREEMPT = 2.0
_LEAST_GAIN_S = 0.2
_DELAY_PER_DOUBLING_S = 0.1


@frozen(kw_only=True)
class Policy:
    rank: Callable[[JobShare, int], Rank]
    delays: bool
    # Whether a worker is taken from the claim that holds it, for another. None if it never is.
    gives_way: Callable[[Rank, Rank], bool] | None = None

    @property
    def preempts(self) -> bool:
        return self.gives_way is not None

    def delay_s(self, nodes: int) -> float:
        """How long a job may pass up workers that are away from its data."""
        return _DELAY_PER_DOUBLING_S * math.log2(max(1, nodes)) if self.delays else 0


def _fcs_rank(job_share: JobShare, nth: int) -> Rank:
    is_owed = job_share.is_owed and nth <= math.ceil(job_share.pool_size * _GUARANTEED_SHARE)
    return _OWED if is_owed else USUAL, job_share.job.remaining_s, job_share.job.id


def _fair_rank(job_share: JobShare, nth: int) -> Rank:
    return nth, job_share.job.id


def _fcs_gives_way(held: Rank, claimed: Rank) -> bool:
    if held[0] == claimed[0] == USUAL:
        return held[1] > _LEAD_TO_PREEMPT * claimed[1] + _LEAST_GAIN_S
    return held[0] > claimed[0]


def count_arrears(oldest: JobShare, elapsed_s: float) -> None:
    """Tracks how far the oldest job is behind its guaranteed share of the workers.

    Slackness protects only tasks that have run. This protects a job whose tasks never start.
    """
    if not oldest.pool_size:
        return
    guaranteed = min(oldest.demand, oldest.pool_size * _GUARANTEED_SHARE)
    arrears_s = oldest.arrears_s + elapsed_s * (1 - len(oldest.running) / guaranteed)
    oldest.arrears_s = min(_PATIENCE_S, max(0, arrears_s))
    oldest.is_owed = arrears_s > 0 if oldest.is_owed else arrears_s >= _PATIENCE_S


POLICIES = {
    "fifo": Policy(rank=lambda job_share, nth: (job_share.job.id,), delays=False),
    "fair": Policy(rank=_fair_rank, delays=True),
    "fair-preempt": Policy(
        rank=_fair_rank, delays=True, gives_way=lambda held, claimed: held[0] > claimed[0]
    ),
    "fcs": Policy(rank=_fcs_rank, delays=True, gives_way=_fcs_gives_way),
}
