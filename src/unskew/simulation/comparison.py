"""Runs one workload under each policy, and sums up how its jobs fared.

A job's slowdown is its time over its time alone on the cluster. Its reduce wait is how long its
average reduce task has no slot once its maps are done.
"""

from collections.abc import Callable, Sequence
from statistics import fmean

from unskew.frozen import frozen
from unskew.simulation.cluster import SimulatedCluster
from unskew.simulation.model import JobProfile, Model

# As in the FCS paper, the six smallest of the ten groups are the small jobs.
_SMALL_GROUPS = 6


@frozen(kw_only=True)
class JobTimes:
    group: int
    completion_s: float
    slowdown: float  # over its time alone on the cluster
    reduce_wait_s: float | None  # None if it has no shuffle


@frozen(kw_only=True)
class TrialSummary:
    jobs: int
    completion_s: float
    reduce_wait_s: float
    most_slowdown: float


@frozen(kw_only=True)
class PolicyTrial:
    """One policy's jobs, over all the workloads."""

    outcomes: list[JobTimes]
    preemptions: int

    @property
    def groups(self) -> list[int]:
        return sorted({outcome.group for outcome in self.outcomes})

    def overall(self) -> TrialSummary:
        return _summary(self.outcomes)

    def of_small_jobs(self) -> TrialSummary:
        return _summary([each for each in self.outcomes if each.group < _SMALL_GROUPS])

    def of_group(self, group: int) -> TrialSummary:
        return _summary([each for each in self.outcomes if each.group == group])


def compare(
    workloads: dict[int, list[JobProfile]],
    model: Model,
    policies: Sequence[str],
    on_job_end: Callable[[JobProfile], None] | None = None,
) -> dict[str, PolicyTrial]:
    """The workloads are by seed. Each job runs once alone, and once under each policy."""

    def run(profiles: list[JobProfile], policy: str, seed: int) -> SimulatedCluster:
        cluster = SimulatedCluster(profiles, model, policy, seed)
        cluster.on_job_end = on_job_end
        return cluster.run()

    alone_s = {
        seed: [_completions_s(run([profile], "fair", seed))[0] for profile in profiles]
        for seed, profiles in workloads.items()
    }
    trials = {}
    for policy in policies:
        outcomes, preemptions = [], 0
        for seed, profiles in workloads.items():
            cluster = run(profiles, policy, seed)
            preemptions += cluster.counts["preemptions"] + cluster.counts["pauses"]
            times = zip(cluster.jobs, _completions_s(cluster), alone_s[seed], strict=True)
            for job, completion_s, lone_s in times:
                wait_s = job.reduce_wait_s if job.profile.shuffle else None
                outcomes.append(
                    JobTimes(
                        group=job.profile.group,
                        completion_s=completion_s,
                        slowdown=completion_s / lone_s,
                        reduce_wait_s=wait_s,
                    )
                )
        trials[policy] = PolicyTrial(outcomes=outcomes, preemptions=preemptions)
    return trials


def _completions_s(cluster: SimulatedCluster) -> list[float]:
    return [
        job.ended_s - job.profile.submitted_s for job in cluster.jobs if job.ended_s is not None
    ]


def _summary(outcomes: Sequence[JobTimes]) -> TrialSummary:
    waits_s = [each.reduce_wait_s for each in outcomes if each.reduce_wait_s is not None]
    return TrialSummary(
        jobs=len(outcomes),
        completion_s=fmean(each.completion_s for each in outcomes),
        reduce_wait_s=fmean(waits_s or [0]),
        most_slowdown=max(each.slowdown for each in outcomes),
    )
