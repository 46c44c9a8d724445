"""A private Spark in local mode, on loopback, for the benchmark and the tests."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from py4j.clientserver import FinalizerWorker
from pyspark import SparkContext
from pyspark.sql import SparkSession

from tests.support.programs import JAVA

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
    """Afterwards, no process or thread of Spark's is left."""
    environment = {
        "JAVA_HOME": JAVA.require(),
        "SPARK_LOCAL_IP": _LOOPBACK,
        "PYSPARK_PYTHON": sys.executable,
    }
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, environment):
        folders = {
            "spark.local.dir": scratch,
            "spark.sql.warehouse.dir": str(Path(scratch, "warehouse")),
        }
        on_interrupt = signal.getsignal(signal.SIGINT)
        builder = SparkSession.builder.master(master)
        session = builder.config(map={**_SETTINGS, **folders, **settings}).getOrCreate()
        try:
            yield session
        finally:
            # Spark's handler would outlive its session, and fail on the next Ctrl-C.
            signal.signal(signal.SIGINT, on_interrupt)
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
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    for thread in threading.enumerate():
        if isinstance(thread, FinalizerWorker):
            thread.join(timeout=5)
