"""One user with 30% of the rows, under each argument that divides a function's hot key.

The function sleeps for its rows, so sixteen workers need no more cores than the shuffle takes.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import unskew
from benchmarks.processes import Failure
from benchmarks.tables import Target, print_table
from benchmarks.trials import Trials

_WORKERS, _USERS, _ROWS, _HOT_SHARE = 16, 2000, 2_000_000, 0.3
_ROW_S = 40e-6
_MOST_SHARES, _MOST_OVER_WHOLE = 1.2, 1.15

Rows = dict[str, np.ndarray]


def _call(rows: Rows) -> Rows:
    time.sleep(_ROW_S * len(rows["ts"]))
    return {"ts": rows["ts"]}


def _forgetting(_: int, rows: Rows) -> tuple[int, Rows]:
    return int(rows["ts"][-1]), _call(rows)


def _counting(count: int, rows: Rows) -> tuple[int, Rows]:
    return count + len(rows["ts"]), _call(rows)


_SORTED: dict[str, Any] = {"order_by": "ts", "format": "numpy"}
_WHOLE, _NEVER_FORGETS = "undivided", "scan_groups, never forgetting"
_JOBS: dict[str, Callable[[unskew.Dataset], unskew.Dataset]] = {
    _WHOLE: lambda data: data.map_groups("user", _call, **_SORTED),
    "lookback": lambda data: data.map_groups("user", _call, lookback=6, **_SORTED),
    "gap": lambda data: data.map_groups("user", _call, gap=1800, **_SORTED),
    "scan_groups": lambda data: data.scan_groups("user", _forgetting, state=0, **_SORTED),
    _NEVER_FORGETS: lambda data: data.scan_groups("user", _counting, state=0, **_SORTED),
}


def hot_keys(trials: Trials) -> list[Target]:
    """An even share is the function's time over the workers."""
    clicks = _clicks(max(_USERS, int(_ROWS * trials.scale)))
    even_s = len(clicks) * _ROW_S / _WORKERS
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    rows, targets, whole_s = [], [], 0.0
    with tempfile.TemporaryDirectory(dir=trials.data) as folder, unskew.Engine(workers=_WORKERS):
        pyarrow.parquet.write_table(clicks, source := Path(folder, "clicks.parquet"))
        for name, job in _JOBS.items():
            data, output = job(unskew.read_parquet(source)), Path(folder, "out")
            times = [_timed(data, output) for _ in range(trials.repeats)]
            if not _in_order(pyarrow.parquet.read_table(output)).equals(_in_order(clicks)):
                trials.fail(f"hot keys, {name}", Failure("its rows differ"))
            job_s, reduce_s = (median(each) for each in zip(*times, strict=True))
            rows.append([name, *(f"{each:.2f}" for each in (job_s, reduce_s, reduce_s / even_s))])
            if name == _WHOLE:
                whole_s = job_s
            elif name == _NEVER_FORGETS:
                targets.append(
                    Target(name, "over undivided", job_s / whole_s, at_most=_MOST_OVER_WHOLE)
                )
            else:
                targets.append(Target(name, "even shares", reduce_s / even_s, at_most=_MOST_SHARES))
    title = f"hot keys: {len(clicks):,} rows of {_ROW_S * 1e6:g} us on {_WORKERS} workers"
    print_table(title, ["", "job", "reducing", "even shares"], rows)
    return targets


def _clicks(rows: int) -> pa.Table:
    """A user pauses after each 500 clicks."""
    chance = np.random.default_rng(0)
    users = np.sort(np.where(chance.random(rows) < _HOT_SHARE, 0, chance.integers(1, _USERS, rows)))
    numbers = np.arange(rows) - users.searchsorted(users)
    table = pa.table({"user": users, "ts": numbers + numbers // 500 * 3600})
    return table.take(chance.permutation(rows))


def _in_order(table: pa.Table) -> pa.Table:
    return table.sort_by([("user", "ascending"), ("ts", "ascending")])


def _timed(data: unskew.Dataset, output: Path) -> tuple[float, float]:
    """The job's seconds, and those of all the phases that reduce."""
    started_s = time.perf_counter()
    phases = data.write_parquet(output, overwrite=True).report.to_dict()["phases"]
    job_s, reducing = time.perf_counter() - started_s, [phase for phase in phases if phase["steps"]]
    # The last phase only writes the results, whose columns the function decides.
    return job_s, phases[-1]["start_s"] - reducing[0]["start_s"]
