"""What each of FCS's constants does to the 171 jobs, with the others as they are."""

from statistics import fmean
from unittest.mock import patch

from benchmarks.tables import Target, print_table
from unskew.scheduling import policies, preemption
from unskew.simulation import hadoop
from unskew.simulation.cluster import SimulatedCluster
from unskew.simulation.model import Model
from unskew.simulation.workloads import generated

_SEEDS = (10, 11, 12)  # not those that the targets are measured on
_CHANGES = {
    "none": (policies, "_LEAD_TO_PREEMPT", policies._LEAD_TO_PREEMPT),
    "preempt at a lead of 1": (policies, "_LEAD_TO_PREEMPT", 1),
    "at a lead of 8": (policies, "_LEAD_TO_PREEMPT", 8),
    "no preemption": (preemption, "MOST_SLACKNESS", 0),
    "slackness of 1": (preemption, "MOST_SLACKNESS", 1),
    "no delay": (policies, "_DELAY_PER_DOUBLING_S", 0),
    "ten times the delay": (policies, "_DELAY_PER_DOUBLING_S", 1),
    "no guarantee": (policies, "_PATIENCE_S", 1e9),
    "a guarantee of half": (policies, "_GUARANTEED_SHARE", 0.5),
    "slots not in step": (hadoop, "_in_step", lambda maps, reduces: reduces.pool_size),
}


def run() -> list[Target]:
    model, rows = Model(), []
    for name, change in _CHANGES.items():
        with patch.object(*change):
            runs = [
                SimulatedCluster(generated(model, 0.8, seed), model, "fcs", seed).run()
                for seed in _SEEDS
            ]
        jobs = [job for run in runs for job in run.jobs]
        times_s = [
            fmean(
                job.ended_s - job.profile.submitted_s for job in jobs if job.profile.group in groups
            )
            for groups in (range(10), [0], [9])
        ]
        preemptions = fmean(run.counts["preemptions"] + run.counts["pauses"] for run in runs)
        rows.append([name, *(f"{time_s:.1f}" for time_s in times_s), f"{preemptions:,.0f}"])
    header = ["change", "all jobs", "smallest", "largest", "preemptions"]
    print_table("mean completion in seconds", header, rows)
    return []
