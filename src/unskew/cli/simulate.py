"""`unskew simulate`, which compares the scheduling policies in a simulation."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from unskew.errors import ConfigError, storage_errors
from unskew.lazy import LazyModule
from unskew.scheduling import SIMULATED_POLICY_NAMES

if TYPE_CHECKING:
    from unskew.simulation import comparison, model, plots, workloads
else:
    comparison = LazyModule("unskew.simulation.comparison")
    model = LazyModule("unskew.simulation.model")
    plots = LazyModule("unskew.simulation.plots")
    workloads = LazyModule("unskew.simulation.workloads")

_MOST_TASKS = 5_000_000
_PLOT_KINDS = (".png", ".svg", ".pdf")


@click.command(context_settings={"show_default": True})
@click.argument("trace", required=False)
@click.option("--hour", type=click.IntRange(min=0), default=0, help="Which hour of the trace.")
@click.option(
    "--load",
    type=click.FloatRange(0.01, 10),
    default=0.8,
    help="The offered load, where 1 fills the slots.",
)
@click.option("--nodes", type=click.IntRange(1, 10_000), default=20, help="Nodes to model.")
@click.option(
    "--conditions",
    type=click.Choice(["hadoop", "engine"]),
    default="hadoop",
    help="Separate map and reduce slots with slow start, or this engine's defaults.",
)
@click.option(
    "--scheduler",
    "policies",
    type=click.Choice(SIMULATED_POLICY_NAMES),
    multiple=True,
    default=SIMULATED_POLICY_NAMES,
    help="A policy to compare. May be repeated.",
)
@click.option("--seed", type=int, default=0, help="The seed of the first run.")
@click.option(
    "--runs",
    type=click.IntRange(1, 1000),
    default=1,
    help="Runs, each with the next seed, whose jobs are pooled.",
)
@click.option("--plot", metavar="FILE", help="Draw the size groups into a PNG, SVG or PDF.")
def simulate(
    trace: str | None,
    hour: int,
    load: float,
    nodes: int,
    conditions: str,
    policies: tuple[str, ...],
    seed: int,
    runs: int,
    plot: str | None,
) -> None:
    """Compare the schedulers on modelled nodes.

    The jobs are an hour of the SWIM TRACE, or without one, 171 map-heavy jobs in ten size groups.
    A trace has no header. Tabs separate a job's id, its second, the gap since the last job, and its
    input, shuffle and output bytes. All the sizes are scaled alike to give --load, which is the
    work offered to the busier kind of slot over what those slots can do meanwhile.

    A node has 4 map slots, 2 reduce slots and a link of 1 Gbit/s. Under Hadoop's conditions, reduce
    tasks start at 5% of the maps, and there are no steals or checkpoints. Under the engine's, the
    slots are shared, and reduce tasks start after the maps. fair-preempt is fair with the
    preemption of fcs. The model has no skewed keys.

    Slowdown is a job's time over its time alone on the cluster. Reduce wait is how long its average
    reduce task has no slot once its maps are done. Small jobs are those of the six smallest groups.
    """
    if not load > 0:
        raise click.BadParameter(f"{load} is not a number", param_hint="--load")
    if hour and trace is None:
        raise click.BadParameter("it needs a TRACE", param_hint="--hour")
    if plot is not None:
        _check_plot(plot)
    cluster = model.Model(nodes, as_hadoop=conditions == "hadoop")
    jobs_by_seed = {
        run_seed: workloads.generated(cluster, load, run_seed)
        if trace is None
        else workloads.swim(trace, hour, cluster, load, run_seed)
        for run_seed in range(seed, seed + runs)
    }
    jobs = jobs_by_seed[seed]
    tasks = sum(map(cluster.tasks_of, jobs))
    if tasks > _MOST_TASKS:
        raise ConfigError(f"that is {tasks:,} tasks, past {_MOST_TASKS:,}; lower --nodes or --load")
    click.echo(f"{len(jobs):,} jobs and {tasks:,} tasks on {nodes:,} nodes at {load:.0%} load")
    names = list(dict.fromkeys(policies))
    each_pass = sum(cluster.tasks_of(job) for jobs in jobs_by_seed.values() for job in jobs)
    total, is_hidden = each_pass * (len(names) + 1), not sys.stderr.isatty()
    with click.progressbar(length=total, file=sys.stderr, hidden=is_hidden) as bar:
        trials = comparison.compare(
            jobs_by_seed, cluster, names, lambda job: bar.update(cluster.tasks_of(job))
        )
    click.echo("\n".join([*_overall(trials), *_by_group(trials)]))
    if plot is not None:
        with storage_errors(plot):
            plots.draw(trials, plot)


def _check_plot(path: str) -> None:
    if not path.lower().endswith(_PLOT_KINDS) or not os.path.isdir(os.path.dirname(path) or "."):
        raise ConfigError(f"--plot is {path!r}; name a .png, .svg or .pdf in a folder that exists")
    if find_spec("matplotlib") is None:
        raise ConfigError("--plot needs Matplotlib; install unskew[plots]")


def _overall(trials: dict[str, "comparison.PolicyTrial"]) -> Iterator[str]:
    yield "\npolicy        mean completion  small jobs' reduce wait  maximum slowdown  preemptions"
    for policy, trial in trials.items():
        jobs, small = trial.overall(), trial.of_small_jobs()
        yield (
            f"{policy:<12}{jobs.completion_s:>15.2f} s{small.reduce_wait_s:>23.3f} s"
            f"{jobs.most_slowdown:>18.2f}{trial.preemptions:>13,}"
        )


def _by_group(trials: dict[str, "comparison.PolicyTrial"]) -> Iterator[str]:
    baselines = [name for name in trials if name.startswith("fair") and "fcs" in trials]
    yield "\nmean completion by size group"
    ratios = "".join(f"  {name} / fcs" for name in baselines)
    yield "group   jobs" + "".join(f"{name:>14}" for name in trials) + ratios
    first = next(iter(trials.values()))
    for group in first.groups:
        times_s = {policy: trial.of_group(group).completion_s for policy, trial in trials.items()}
        cells = "".join(f"{time_s:>12.2f} s" for time_s in times_s.values())
        speed = "".join(
            f"{times_s[name] / times_s['fcs']:>{len(name) + 8}.2f}" for name in baselines
        )
        yield f"{group + 1:<5}{first.of_group(group).jobs:>7,}{cells}{speed}"
