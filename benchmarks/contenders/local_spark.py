"""Spark in local mode, set up for one small machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import RDD, SparkConf, SparkContext


@contextmanager
def lines(path: str) -> Iterator[RDD[str]]:
    cores = int(os.environ["BENCHMARK_CORES"])
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # Enough that neither side spills.
        "spark.driver.memory": "4g",
        "spark.python.worker.memory": "4g",
    }
    conf = SparkConf().setAll(list(settings.items()))
    with SparkContext(f"local[{cores}]", "benchmark", conf=conf) as spark:
        # One partition per core combines the most before the shuffle.
        yield spark.textFile(path, cores).coalesce(cores)
