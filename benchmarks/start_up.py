"""What a job on a table pays to start, and what it takes on an engine that has paid that."""

import sys

from benchmarks.clicks import Clicks
from benchmarks.inputs import ONE_LINE, ONE_ROW
from benchmarks.lineup import Contender, script, table_script
from benchmarks.outputs import same_lines
from benchmarks.tables import Target, median_s, print_table, time_cells
from benchmarks.trials import Entry, Trials

_ROUNDS = 7
_MOST_OVER_IMPORT_S = 0.2
_WARM_RUNS = 5
_MOST_WARM_SLOWDOWN = 1.1


def table_startup(trials: Trials) -> list[Target]:
    """Aggregates a CSV file of one row. No program that uses pyarrow can beat its import."""
    unskew, duckdb = (script("one_row", name) for name in ("unskew", "duckdb"))
    statement = "import pyarrow.parquet"
    importing = Contender(statement, (sys.executable, "-c", statement), same_lines)
    # It writes nothing, and with an input of its own it is compared only with itself.
    ours, floor = Entry(unskew, ONE_ROW, duckdb), Entry(importing, ONE_LINE, importing)
    peers = [Entry(duckdb, ONE_ROW, duckdb)] if "duckdb" in trials.peers else []
    results = trials.run("table-startup", [ours, floor, *peers], rounds=_ROUNDS)
    rows = [[entry.contender.name, *time_cells(runs)] for entry, runs in results.items()]
    print_table(f"table-startup: {ONE_ROW}", ["", "seconds", "range"], rows)
    over_s = None
    if ours in results and floor in results:
        over_s = median_s(results[ours]) - median_s(results[floor])
    return [Target("table-startup", "seconds over the import", over_s, at_most=_MOST_OVER_IMPORT_S)]


def warm_aggregate(trials: Trials) -> list[Target]:
    """A warm run's time is what each further run adds to a process that runs the aggregate once."""
    source, reference = Clicks(10_000_000).times(trials.scale), table_script("aggregate", "duckdb")
    entries = {
        name: [
            Entry(table_script("aggregate", name, str(runs)), source, reference)
            for runs in (1, 1 + _WARM_RUNS)
        ]
        for name in ("unskew", "duckdb")
        if name == "unskew" or name in trials.peers
    }
    results = trials.run("warm-aggregate", [entry for pair in entries.values() for entry in pair])
    first_s, warm_s = {}, {}
    for name, (once, often) in entries.items():
        if once in results and often in results:
            first_s[name] = median_s(results[once])
            warm_s[name] = (median_s(results[often]) - first_s[name]) / _WARM_RUNS
    rows = [[name, f"{first_s[name]:.3f}", f"{warm_s[name]:.3f}"] for name in warm_s]
    print_table(f"warm-aggregate: {source}", ["seconds", "whole process", "warm run"], rows)
    ratio = warm_s["unskew"] / first_s["duckdb"] if len(warm_s) == 2 else None
    quantity = "times as long as duckdb's whole process"
    return [Target("warm-aggregate", quantity, ratio, at_most=_MOST_WARM_SLOWDOWN)]
