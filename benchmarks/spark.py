"""`unskew.spark` against Spark alone, in one warm session: the partitions' sizes, and the time.

Spark alone is `applyInArrow`, and the contender with whole keys runs the same function. The one
with a `merge` uses the format `numpy` and `check_merge=False`. Times include the sampling. Spark's
own balance depends on which keys its hash puts beside the top user.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession

from benchmarks.clicks import Clicks
from benchmarks.processes import CORES, Measurement
from benchmarks.tables import Target, median_s, print_table, time_cells
from tests.support.spark_session import spark_session
from unskew.spark import map_groups

PARTITIONS = 20
_GAP_S = 1800
_SETTINGS = {
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": str(PARTITIONS),
    # Otherwise Spark alone would not have twenty partitions.
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
}
# Each call notes its task's partition and its rows, so the sizes are those that Spark placed.
_SCHEMA = "user long, visits long, partitions array<long>, rows array<long>"


def _visits(ts: np.ndarray) -> int:
    return 1 + np.count_nonzero(np.diff(ts) > _GAP_S)


def whole(clicks: pa.Table) -> pa.Table:
    visits = _visits(np.sort(clicks["ts"].to_numpy()))
    placed = {"partitions": [[TaskContext.get().partitionId()]], "rows": [[len(clicks)]]}
    return pa.table({"user": clicks["user"][:1], "visits": [visits], **placed})


def stretch(clicks: dict[str, np.ndarray]) -> dict[str, int]:
    ts = clicks["ts"]
    placed = {"partition": TaskContext.get().partitionId(), "rows": len(ts)}
    return {"first": ts[0], "last": ts[-1], "visits": _visits(ts), **placed}


def stitch(stretches: dict[str, np.ndarray]) -> list[dict[str, object]]:
    joined = np.count_nonzero(stretches["first"][1:] - stretches["last"][:-1] <= _GAP_S)
    placed = {"partitions": stretches["partition"].tolist(), "rows": stretches["rows"].tolist()}
    return [{"visits": stretches["visits"].sum() - joined, **placed}]


ALONE, WHOLE, MERGED = "Spark alone", "unskew", "unskew, order_by and merge"
_CONTENDERS: dict[str, Callable[[DataFrame], DataFrame]] = {
    ALONE: lambda clicks: clicks.groupBy("user").applyInArrow(whole, _SCHEMA),
    WHOLE: lambda clicks: map_groups(clicks, "user", whole, _SCHEMA),
    MERGED: lambda clicks: map_groups(
        clicks,
        "user",
        stretch,
        _SCHEMA,
        order_by="ts",
        merge=stitch,
        format="numpy",
        check_merge=False,  # the result lists the slices, so it depends on them
    ),
}


class Outcome(NamedTuple):
    times: list[Measurement]
    # The largest partition over the mean, in the worst run.
    imbalance: float


@dataclass
class Input:
    """A file, and what a plain sequential run makes of it."""

    path: str
    visits: dict[int, int]
    rows: int
    # No placement of whole keys has a smaller largest partition, over the mean.
    bound: float

    @classmethod
    def of(cls, clicks: Clicks, data: Path) -> "Input":
        path = str(clicks.prepare(data) / "clicks.parquet")
        table = pq.read_table(path).sort_by([("user", "ascending"), ("ts", "ascending")])
        users, starts, sizes = np.unique(table["user"], return_index=True, return_counts=True)
        visits = map(_visits, np.split(table["ts"].to_numpy(), starts[1:]))
        bound = max(1, sizes.max() * PARTITIONS / len(table))
        return cls(path, dict(zip(users.tolist(), visits, strict=True)), len(table), bound)


def _run(spark: SparkSession, contender: str, source: Input) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        started_s = time.perf_counter()
        clicks = spark.read.parquet(source.path).select("user", "ts")
        _CONTENDERS[contender](clicks).write.parquet(f"{folder}/visits")
        seconds = time.perf_counter() - started_s
        result = pq.read_table(f"{folder}/visits").to_pydict()
    sizes = np.bincount(np.concatenate(result["partitions"]), np.concatenate(result["rows"]))
    answer = sorted(zip(result["user"], result["visits"], strict=True))
    if answer != sorted(source.visits.items()) or sizes.sum() != source.rows:
        raise click.ClickException(f"{contender}: its output differs from a sequential run's")
    if len(sizes) > PARTITIONS:
        raise click.ClickException(f"{contender}: it had {len(sizes)} partitions")
    return seconds, sizes.max() * PARTITIONS / source.rows


def _race(spark: SparkSession, title: str, source: Input, repeats: int) -> dict[str, Outcome]:
    runs = defaultdict(list)
    for _ in range(repeats):
        for contender in _CONTENDERS:
            runs[contender].append(run := _run(spark, contender, source))
            print(f"{title}, {contender}: {run[0]:.2f} s", file=sys.stderr)
    outcomes = {
        contender: Outcome([Measurement(run[0]) for run in trials], max(run[1] for run in trials))
        for contender, trials in runs.items()
    }
    rows = [
        [
            name,
            f"{outcome.imbalance:.3f}",
            *time_cells(outcome.times),
            f"{_slowness(outcomes, name):.2f}",
        ]
        for name, outcome in outcomes.items()
    ]
    header = ["", "largest over mean", "seconds", "range", "over Spark alone"]
    print_table(f"{title}: no placement of whole keys beats {source.bound:.3f}", header, rows)
    return outcomes


def _slowness(outcomes: dict[str, Outcome], contender: str) -> float:
    return median_s(outcomes[contender].times) / median_s(outcomes[ALONE].times)


def _skewed(outcomes: dict[str, Outcome], source: Input) -> list[Target]:
    over_best = outcomes[WHOLE].imbalance / source.bound
    return [
        Target("skewed, merge", "largest over mean", outcomes[MERGED].imbalance, at_most=1.15),
        Target("skewed, whole keys", "largest over the best possible", over_best, at_most=1.05),
    ]


def _even(outcomes: dict[str, Outcome], source: Input) -> list[Target]:
    slower = "times as long as Spark alone"
    return [
        Target("even, whole keys", slower, _slowness(outcomes, WHOLE), at_most=1.15),
        Target("even, merge", slower, _slowness(outcomes, MERGED), at_most=1.15),
    ]


PARTS = {"skewed": (1.1, _skewed), "even": (0, _even)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
@click.option(
    "--scale",
    type=click.FloatRange(min=0.01),
    default=1.0,
    show_default=True,
    help="Multiplies the 10M rows. The targets are set for 1.",
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=Path(tempfile.gettempdir(), "unskew-benchmarks"),
    show_default=True,
    help="Where inputs are kept.",
)
def main(parts: tuple[str, ...], repeats: int, scale: float, data: Path) -> None:
    """Run each part (default: all) on Spark in local mode, and check the outputs.

    The status is 1 if an answer is wrong; a missed target is only reported.
    """
    data.mkdir(parents=True, exist_ok=True)
    targets = []
    with spark_session(f"local[{CORES}]", _SETTINGS) as spark:
        print(f"Spark {spark.version}, {CORES} cores; repeats {repeats}, scale {scale:g}")
        warming = Input.of(Clicks(200_000, 200), data)
        for contender in _CONTENDERS:
            _run(spark, contender, warming)
        for part in (part for part in PARTS if part in parts or not parts):
            skew, judge = PARTS[part]
            source = Input.of(clicks := Clicks(10_000_000, skew=skew).times(scale), data)
            targets += judge(_race(spark, f"{clicks}, skew {skew:g}", source, repeats), source)
    rows = [target.row() for target in targets]
    print_table("targets", ["", "", "target", "measured", ""], rows, text_columns=2)
    print("\nAll outputs agree.")


if __name__ == "__main__":
    main()
