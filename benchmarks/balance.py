"""A slow step on a few records that lie together, from every source, on a warm engine.

The step sleeps, so eight workers need no more cores than the filter takes.
"""

import gzip
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import cloudpickle
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import unskew
from benchmarks.processes import Failure
from benchmarks.tables import Target, print_table
from benchmarks.trials import Trials

_WORKERS = 8
_DAYS, _ROWS_A_DAY, _KEPT_DAY = 365, 1000, 200
_CALL_S = 0.01
_MOST_SHARES = 1.3

# A name, what the job does before its slow step, and the slow step.
_Job = tuple[str, unskew.Dataset, Callable[[unskew.Dataset], unskew.Dataset]]


def balance(trials: Trials) -> list[Target]:
    """An even share is the calls' time over the workers, plus the job's time without the calls."""
    rows_a_day = max(_WORKERS, int(_ROWS_A_DAY * trials.scale))
    calls_s = rows_a_day * _CALL_S / _WORKERS
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    rows, targets = [], []
    with tempfile.TemporaryDirectory(dir=trials.data) as folder, unskew.Engine(workers=_WORKERS):
        for name, kept, slow in _jobs(Path(folder), rows_a_day):
            expected = kept.collect()
            quick_s = median(_timed(kept)[0] for _ in range(trials.repeats))
            runs = [_timed(slow(kept)) for _ in range(trials.repeats)]
            if any(records != expected for _, records in runs):
                trials.fail(f"balance, {name}", Failure("its records differ"))
            seconds = median(run_s for run_s, _ in runs)
            shares = seconds / (calls_s + quick_s)
            figures = seconds, quick_s, shares, seconds / calls_s
            rows.append([name, *(f"{figure:.2f}" for figure in figures)])
            targets.append(Target(f"balance {name}", "even shares", shares, at_most=_MOST_SHARES))
    title = f"balance: {rows_a_day:,} calls of {_CALL_S * 1000:g} ms on {_WORKERS} workers"
    header = ["", "seconds", "without the calls", "even shares", "shares of the calls alone"]
    print_table(title, header, rows)
    return targets


def _timed(data: unskew.Dataset) -> tuple[float, list[Any]]:
    started_s = time.perf_counter()
    records = data.collect()
    return time.perf_counter() - started_s, records


def _jobs(folder: Path, rows_a_day: int) -> Iterator[_Job]:
    numbers = range(_DAYS * rows_a_day)
    year = pa.table({"day": [number // rows_a_day for number in numbers], "id": numbers})
    _write_files(year, folder)
    tables = {
        "csv": unskew.read_csv(folder / "year.csv"),
        "csv.gz": unskew.read_csv(folder / "year.csv.gz"),
        "jsonl": unskew.read_jsonl(folder / "year.jsonl"),
        "parquet": unskew.read_parquet(folder / "year.parquet"),
        "from_arrow": unskew.from_arrow(year),
        "cached table": unskew.from_arrow(year).cache(),
        "sorted table": unskew.from_arrow(year).sort("id"),
    }
    for name, table in tables.items():
        yield f"{name}, map", table.filter(lambda row: row["day"] == _KEPT_DAY), _map
    one_day = tables["parquet"].map_batches(_day_of_batch, schema=year.schema)
    yield "parquet, flat_map", one_day, lambda data: data.flat_map(lambda row: [_call(row)])
    yield "parquet, filter", one_day, lambda data: data.filter(_call)
    yield "parquet, map_batches", one_day, lambda data: data.map_batches(_call_on_batch)
    for name, file in ("text", "year.csv"), ("text.gz", "year.csv.gz"):
        lines = unskew.read_text(folder / file)
        yield f"{name}, map", lines.filter(lambda line: line.startswith(f"{_KEPT_DAY},")), _map
    items = unskew.from_items(numbers)
    records = {"from_items": items, "cache": items.cache(), "sorted items": items.sort()}
    for name, data in records.items():
        yield f"{name}, map", data.filter(lambda number: number // rows_a_day == _KEPT_DAY), _map
    yield "one item, flat_map, map", unskew.from_items([rows_a_day]).flat_map(range), _map


def _write_files(year: pa.Table, folder: Path) -> None:
    pyarrow.csv.write_csv(year, folder / "year.csv")
    pyarrow.parquet.write_table(year, folder / "year.parquet")
    (folder / "year.csv.gz").write_bytes(gzip.compress((folder / "year.csv").read_bytes(), 1))
    lines = (f'{{"day": {row["day"]}, "id": {row["id"]}}}\n' for row in year.to_pylist())
    (folder / "year.jsonl").write_text("".join(lines))


def _day_of_batch(batch: pa.Table) -> pa.Table:
    return batch.filter(pc.equal(batch["day"], _KEPT_DAY))


def _map(data: unskew.Dataset) -> unskew.Dataset:
    return data.map(_call)


def _call(record: Any) -> Any:
    time.sleep(_CALL_S)
    return record


def _call_on_batch(batch: pa.Table) -> pa.Table:
    time.sleep(_CALL_S * len(batch))
    return batch
