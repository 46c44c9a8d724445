"""Runs one workload under each policy, and sums up how its jobs fared."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from unskew.simulation.cluster import Cluster
from unskew.simulation.model import JobSpec, Model

# As in the FCS paper, the six smallest of the ten groups are the small jobs.
_SMALL_GROUPS = 6


class PolicyOutcome(NamedTuple):
    group: int
    completion_s: float
    slowdown: float  # over its time alone on the cluster
    reduce_wait_s: float | None  # None if it has no shuffle


class Summary(NamedTuple):
    jobs: int
    completion_s: float
    reduce_wait_s: float
    most_slowdown: float


class PolicyTrial(NamedTuple):
    """One policy's jobs, over all the workloads."""

    outcomes: list[PolicyOutcome]
    preemptions: int

    @property
    def groups(self) -> list[int]:
        return sorted({outcome.group for outcome in self.outcomes})

    def overall(self) -> Summary:
        return _summary(self.outcomes)

    def of_small_jobs(self) -> Summary:
        return _summary([each for each in self.outcomes if each.group < _SMALL_GROUPS])

    def of_group(self, group: int) -> Summary:
        return _summary([each for each in self.outcomes if each.group == group])


def compare(
    workloads: dict[int, list[JobSpec]], model: Model, policies: Sequence[str]
) -> dict[str, PolicyTrial]:
    """The workloads are by seed."""
    alone_s = {
        seed: [_completions_s(Cluster([spec], model, "fair", seed).run())[0] for spec in specs]
        for seed, specs in workloads.items()
    }
    trials = {}
    for policy in policies:
        outcomes, preemptions = [], 0
        for seed, specs in workloads.items():
            cluster = Cluster(specs, model, policy, seed).run()
            preemptions += cluster.counts["preemptions"] + cluster.counts["pauses"]
            times = zip(cluster.jobs, _completions_s(cluster), alone_s[seed], strict=True)
            for job, completion_s, own_s in times:
                wait_s = job.reduce_wait_s if job.spec.shuffle else None
                outcomes.append(
                    PolicyOutcome(job.spec.group, completion_s, completion_s / own_s, wait_s)
                )
        trials[policy] = PolicyTrial(outcomes, preemptions)
    return trials


def _completions_s(cluster: Cluster) -> list[float]:
    return [job.ended_s - job.spec.submitted_s for job in cluster.jobs if job.ended_s is not None]


def _summary(outcomes: Sequence[PolicyOutcome]) -> Summary:
    waits_s = [each.reduce_wait_s for each in outcomes if each.reduce_wait_s is not None]
    return Summary(
        len(outcomes),
        fmean(each.completion_s for each in outcomes),
        fmean(waits_s or [0]),
        max(each.slowdown for each in outcomes),
    )
