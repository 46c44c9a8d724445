"""The table jobs that run unskew alone. DuckDB gives their answers."""

from benchmarks import limits
from benchmarks.clicks import Clicks
from benchmarks.inputs import MB
from benchmarks.lineup import table_script
from benchmarks.tables import Target, median_s, print_table, time_cells
from benchmarks.trials import Entry, Trials

_GROUPS = 1_000_000
_FEW_GROUPS = 100
_MAX_GROUP_US = 10

_MEMORY_MB = 256
_MEMORY = f"{_MEMORY_MB}MB"
# The columns that each job reads are ten times the limit, and the top user's alone are over it.
_OVERSIZED = {
    "visits": (Clicks(10 * _MEMORY_MB * MB // 16), "sessions"),
    "join": (Clicks(10 * _MEMORY_MB * MB // 24, profiles=5_000_000), "join"),
}


def tiny_groups(trials: Trials) -> list[Target]:
    """The time that one worker takes for each further group of two rows.

    It is the whole process on a million groups less the same on a hundred, so it includes reading,
    shuffling, writing and the function's own few operations. The engine's share is at most that.
    """
    many = max(2 * _FEW_GROUPS, int(_GROUPS * trials.scale))
    contender, reference = table_script("tiny", "unskew"), table_script("tiny", "duckdb")
    few, full = (
        Entry(contender, Clicks(2 * groups, groups, skew=0), reference)
        for groups in (_FEW_GROUPS, many)
    )
    results = trials.run("tiny-groups", [few, full])
    rows = [[str(entry.input), *time_cells(runs)] for entry, runs in results.items()]
    print_table("tiny-groups: on one worker", ["", "seconds", "range"], rows)
    group_us = None
    if few in results and full in results:
        group_us = 1e6 * (median_s(results[full]) - median_s(results[few])) / (many - _FEW_GROUPS)
    return [Target("tiny-groups", "microseconds a group", group_us, at_most=_MAX_GROUP_US)]


def memory(trials: Trials) -> list[Target]:
    """The idle engine has run a table job, so Arrow's and NumPy's code count as idle."""
    idle = table_script("idle", "tables", _MEMORY)
    idle_mb = limits.measure_idle_mb(trials, "table-memory", idle, Clicks(2000, 100))
    targets = []
    for name, (source, reference) in _OVERSIZED.items():
        job, contender = f"table-memory {name}", table_script(name, "unskew", _MEMORY)
        entry = Entry(contender, source.times(trials.scale), table_script(reference, "duckdb"))
        results = trials.run(job, [entry], watch_memory=True)
        limits.print_peaks(f"{job}: with memory={_MEMORY}", results, idle_mb)
        over_idle_mb = limits.peak_over_idle_mb(results.get(entry), idle_mb)
        targets.append(Target(job, "peak MB over idle", over_idle_mb, at_most=_MEMORY_MB))
    return targets
