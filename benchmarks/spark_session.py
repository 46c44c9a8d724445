"""A private Spark in local mode, on loopback, for the benchmark and the tests."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from pyspark import SparkContext
from pyspark.sql import SparkSession

_LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "spark.driver.host": _LOOPBACK,
    "spark.driver.bindAddress": _LOOPBACK,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
}


@contextmanager
def spark_session(master: str, settings: Mapping[str, str]) -> Iterator[SparkSession]:
    """Afterwards, no process of Spark's is left."""
    environment = {"SPARK_LOCAL_IP": _LOOPBACK, "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, environment):
        folders = {
            "spark.local.dir": scratch,
            "spark.sql.warehouse.dir": str(Path(scratch, "warehouse")),
        }
        builder = SparkSession.builder.master(master)
        session = builder.config(map={**_SETTINGS, **folders, **settings}).getOrCreate()
        try:
            yield session
        finally:
            _shut_down(session)


def _shut_down(session: SparkSession) -> None:
    """`stop` alone leaves the JVM running until this process ends."""
    gateway = SparkContext._gateway
    workers = psutil.Process(gateway.proc.pid).children(recursive=True)
    session.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None
    for worker in psutil.wait_procs(workers, timeout=0)[1]:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
