"""The jobs that run unskew alone, under a memory limit.

Memory is the resident size summed over all of a job's processes, user code included. A peak is the
highest of all repeats.
"""

import json
import sys
from statistics import median

from benchmarks import outputs
from benchmarks.clicks import Clicks
from benchmarks.inputs import GB, MB, Input, records, words
from benchmarks.lineup import SCRIPTS, Contender, built_in, gnu_sort, script
from benchmarks.processes import Failure, Measurement, idle_bytes, printed
from benchmarks.tables import Target, median_s, print_table, time_cells
from benchmarks.trials import Entry, Trials

_MEMORY = "256MB"
_MAX_OVER_IDLE_MB = 320
_GROWTH = 10
_MAX_SLOWDOWN = 12
_CLOSURE_MB, _CLOSURE_WORKERS = 200, 8

_IDLE = script("idle", "unskew", _MEMORY), words(MB // 8)
_ONE_GROUP = records(2 * GB, keys=1)
_SCALED = {
    "python-index": Entry(
        script("index", "unskew", _MEMORY), words(32 * MB), script("index", "multiprocessing")
    ),
    "wordcount": Entry(
        built_in("wordcount", "--memory", _MEMORY), words(128 * MB), script("wordcount", "duckdb")
    ),
    "sort": Entry(
        built_in("sort", "--memory", _MEMORY, fingerprint=outputs.same_bytes),
        records(256 * MB),
        gnu_sort(),
    ),
}


def memory(trials: Trials) -> list[Target]:
    """One group that is much larger than the limit."""
    idle_mb = measure_idle_mb(trials, "memory", *_IDLE)
    source = _ONE_GROUP.times(trials.scale)
    entry = Entry(script("group", "unskew", _MEMORY), source, script("group", "sequential"))
    results = trials.run("memory", [entry], watch_memory=True)
    print_peaks(f"memory: one group, with memory={_MEMORY}", results, idle_mb)
    over_idle_mb = peak_over_idle_mb(results.get(entry), idle_mb)
    return [Target("memory", "peak MB over idle", over_idle_mb, at_most=_MAX_OVER_IDLE_MB)]


def scaling(trials: Trials) -> list[Target]:
    """An input and ten times that input.

    "In the same memory" is taken as the allowance of `memory` for the larger input. A ratio of the
    two peaks would punish an engine for not filling its limit on the smaller one.
    """
    idle_mb = measure_idle_mb(trials, "scaling", *_IDLE)
    targets = []
    for name, base in _SCALED.items():
        job = f"scaling {name}"
        small, large = (
            Entry(base.contender, base.input.times(trials.scale * factor), base.reference)
            for factor in (1, _GROWTH)
        )
        results = trials.run(job, [small, large], watch_memory=True)
        print_peaks(f"{job}: with memory={_MEMORY}", results, idle_mb)
        slowdown = None
        if small in results and large in results:
            slowdown = median_s(results[large]) / median_s(results[small])
        over_idle_mb = peak_over_idle_mb(results.get(large), idle_mb)
        larger = f"on {_GROWTH} times the input"
        targets += [
            Target(job, f"times as long {larger}", slowdown, at_most=_MAX_SLOWDOWN),
            Target(job, f"peak MB over idle {larger}", over_idle_mb, at_most=_MAX_OVER_IDLE_MB),
        ]
    return targets


def closure(trials: Trials) -> list[Target]:
    """A large array that a function holds. Its memory counts a page that is shared only once."""
    size_mb = max(1, round(_CLOSURE_MB * trials.scale))
    program = str(SCRIPTS / "closure_unskew.py")
    command = [sys.executable, program, str(size_mb), str(_CLOSURE_WORKERS)]
    over_idle_mb = second_s = None
    try:
        runs = [json.loads(printed(command)) for _ in range(trials.repeats)]
    except Failure as failure:
        trials.fail("closure", failure)
    else:
        over_idle_mb = max(run["over_idle"] for run in runs) / MB
        second_s = median(run["second_s"] for run in runs)
        rows = [
            [job, *time_cells([Measurement(run[f"{job}_s"]) for run in runs])]
            for job in ("first", "second")
        ]
        title = f"closure: an array of {size_mb} MB, on {_CLOSURE_WORKERS} workers"
        print_table(title, ["job", "seconds", "range"], rows)
    return [
        Target("closure", "peak MB over idle", over_idle_mb, at_most=500),
        Target("closure", "seconds for the second job", second_s, at_most=0.3),
    ]


def measure_idle_mb(
    trials: Trials, job: str, idle: Contender, source: Input | Clicks
) -> float | None:
    try:
        resident = idle_bytes(trials.command(idle, source))
    except Failure as failure:
        trials.fail(f"{job}, the idle engine", failure)
        return None
    workers = sum(1 for _ in outputs.lines(trials.output))
    print(f"\n{job}: idle after a job on {workers} workers, the engine has {resident / MB:.0f} MB")
    return resident / MB


def _peak_mb(runs: list[Measurement]) -> float:
    return max(run.peak_bytes for run in runs) / MB


def peak_over_idle_mb(runs: list[Measurement] | None, idle_mb: float | None) -> float | None:
    return None if runs is None or idle_mb is None else _peak_mb(runs) - idle_mb


def print_peaks(title: str, results: dict[Entry, list[Measurement]], idle_mb: float | None) -> None:
    rows = []
    for entry, runs in results.items():
        over_idle = "-" if idle_mb is None else f"{peak_over_idle_mb(runs, idle_mb):.0f}"
        rows.append([str(entry.input), *time_cells(runs), f"{_peak_mb(runs):.0f}", over_idle])
    print_table(title, ["", "seconds", "range", "peak MB", "over idle"], rows)
