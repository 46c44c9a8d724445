"""One user with 30% of the rows, under each argument that divides a function's hot key.

The function sleeps for its rows, so sixteen workers need no more cores than the shuffle takes.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import unskew
from benchmarks.lineup import script
from benchmarks.processes import Failure, measure
from benchmarks.tables import Target, print_table
from benchmarks.trials import Trials

_WORKERS, _USERS, _ROWS, _HOT_SHARE = 16, 2000, 2_000_000, 0.3
_ROW_S = 40e-6
_MOST_SHARES, _MOST_OVER_WHOLE, _LEAST_SPEEDUP = 1.2, 1.15, 3
_PEERS = ("spark", "dask", "ray")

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
    """An even share is the function's time over the workers. No time includes start-up."""
    clicks = _clicks(max(_USERS, int(_ROWS * trials.scale)))
    even_s, expected = len(clicks) * _ROW_S / _WORKERS, _in_order(clicks)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    jobs_s, shares = dict[str, float](), dict[str, float]()
    with tempfile.TemporaryDirectory(dir=trials.data) as folder:
        pyarrow.parquet.write_table(clicks, source := Path(folder, "clicks.parquet"))
        with unskew.Engine(workers=_WORKERS):
            for name, job in _JOBS.items():
                data = job(unskew.read_parquet(source))
                times = [_timed(data, Path(folder, name)) for _ in range(trials.repeats)]
                jobs_s[name], reduce_s = (median(each) for each in zip(*times, strict=True))
                shares[name] = reduce_s / even_s
        for peer in filter(trials.peers.__contains__, _PEERS):
            try:
                runs = (_peer_s(peer, source, Path(folder, peer)) for _ in range(trials.repeats))
                jobs_s[peer] = median(runs)
            except Failure as failure:
                trials.fail(f"hot keys, {peer}", failure)
        for name in jobs_s:
            if not _in_order(pyarrow.parquet.read_table(Path(folder, name))).equals(expected):
                trials.fail(f"hot keys, {name}", Failure("its rows differ"))
    rows = [
        [name, f"{job_s:.2f}", f"{shares[name]:.2f}" if name in shares else ""]
        for name, job_s in jobs_s.items()
    ]
    title = f"hot keys: {len(clicks):,} rows of {_ROW_S * 1e6:g} us on {_WORKERS} workers"
    print_table(title, ["", "job", "even shares, reducing"], rows)
    return list(_targets(jobs_s, shares))


def _targets(jobs_s: dict[str, float], shares: dict[str, float]) -> Iterator[Target]:
    over_whole = jobs_s[_NEVER_FORGETS] / jobs_s[_WHOLE]
    yield Target(_NEVER_FORGETS, "over undivided", over_whole, at_most=_MOST_OVER_WHOLE)
    best_s = min((jobs_s[peer] for peer in _PEERS if peer in jobs_s), default=None)
    for name in sorted(shares.keys() - {_WHOLE, _NEVER_FORGETS}):
        yield Target(name, "even shares", shares[name], at_most=_MOST_SHARES)
        speedup = best_s and best_s / jobs_s[name]
        yield Target(name, "times as fast as the best peer", speedup, at_least=_LEAST_SPEEDUP)


def _peer_s(peer: str, source: Path, output: Path) -> float:
    for earlier in output.parent.glob(f"{peer}*/"):
        shutil.rmtree(earlier)
    measure(script("sleeping", peer, str(_WORKERS), str(_ROW_S)).command(source, output))
    return float(Path(f"{output}-seconds").read_text())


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
