"""How long a tiny job takes while every worker is deep in another job's reduce."""

import tempfile
import time
from operator import add
from pathlib import Path
from statistics import median

import unskew
from benchmarks.processes import CORES, Failure
from benchmarks.tables import Target, print_table

_TRIES = 10


def tiny_job() -> float:
    """Runs a map and a reduce, and returns their time."""
    started_s = time.monotonic()
    pairs = unskew.from_items([("a", 1), ("b", 2), ("a", 3)])
    if sorted(pairs.reduce_by_key(add).collect(progress=False)) != [("a", 4), ("b", 2)]:
        raise Failure("the tiny job's answer is wrong")
    return time.monotonic() - started_s


def _few_steps(key, values):
    yield key, sum(sum(range(100_000)) for _ in values)


def _endless_python(key, values):
    yield key, sum(1 for _ in range(10**12))


def _endless_call(key, values):
    yield key, sum(range(10**12))


_LONG_REDUCES = {
    "many keys": (100_000, _few_steps),
    "giant keys": (CORES, _endless_python),
    "giant keys that hold the GIL": (CORES, _endless_call),
}


def run() -> list[Target]:
    with unskew.Engine():
        alone_s = [tiny_job() for _ in range(_TRIES)]
    rows, targets = [["nothing", f"{median(alone_s):.3f}", f"{max(alone_s):.3f}"]], []
    for name, (keys, reducer) in _LONG_REDUCES.items():
        with tempfile.TemporaryDirectory() as folder, unskew.Engine():
            pairs = unskew.from_items((key, 1) for key in range(keys))
            long = pairs.reduce_groups(reducer).write_text(Path(folder, "out"), wait=False)
            times_s = []
            for _ in range(_TRIES):
                time.sleep(1)
                times_s.append(tiny_job())
            if repr(long) != "<unskew.Run: running>":
                raise Failure(f"the long job over {name} ended too soon")
            long.cancel()
        rows.append([name, f"{median(times_s):.3f}", f"{max(times_s):.3f}"])
        targets.append(Target("tiny job", f"seconds beside {name}", max(times_s), at_most=1))
    print_table("seconds for a tiny job", ["beside", "median", "longest"], rows)
    return targets
