"""Spark in local mode, set up for one small machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import RDD, SparkConf, SparkContext
from pyspark.sql import SparkSession

_CORES = int(os.environ["BENCHMARK_CORES"])
_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Enough that neither side spills.
    "spark.driver.memory": "4g",
    "spark.python.worker.memory": "4g",
}


def session(settings: dict[str, str] | None = None, cores: int = _CORES) -> SparkSession:
    # The default of 200 partitions is meant for a cluster.
    config = _SETTINGS | {"spark.sql.shuffle.partitions": str(4 * cores)} | (settings or {})
    return SparkSession.builder.master(f"local[{cores}]").config(map=config).getOrCreate()


@contextmanager
def lines(path: str) -> Iterator[RDD[str]]:
    conf = SparkConf().setAll(list(_SETTINGS.items()))
    with SparkContext(f"local[{_CORES}]", "benchmark", conf=conf) as spark:
        # One partition per core combines the most before the shuffle.
        yield spark.textFile(path, _CORES).coalesce(_CORES)
