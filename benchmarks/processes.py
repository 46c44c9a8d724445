"""Runs a command as a whole process, and measures it from outside."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

import psutil

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_ENVIRONMENT = {
    "BENCHMARK_CORES": str(CORES),
    "PYTHONUNBUFFERED": "",  # or a script would make a system call for each line
    "PYSPARK_PYTHON": sys.executable,
    # These keep the peers off the network.
    "SPARK_LOCAL_IP": "127.0.0.1",
    "DO_NOT_TRACK": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SAMPLE_INTERVAL_S = 0.01
_SAMPLES_PER_LISTING = 10  # Listing processes costs more than reading their sizes.


class Failure(Exception):
    """A contender that did not run, or gave a wrong answer."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int = 0


def measure(command: list[str], *, watch_memory: bool = False) -> Measurement:
    """Sampling memory takes some processor time, so races between contenders go without."""
    with ThreadPoolExecutor(1) as sampler:
        started_s = time.perf_counter()
        with _running(command, subprocess.DEVNULL) as process:
            peak = sampler.submit(_peak_bytes, process) if watch_memory else None
            process.wait()
            seconds = time.perf_counter() - started_s
        return Measurement(seconds, peak.result() if peak else 0)


def idle_bytes(command: list[str]) -> int:
    """The memory of a command once it has printed a line. It must then wait for its input's end."""
    with _running(command, subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        time.sleep(0.5)  # Lets the workers finish tidying up.
        resident = _resident_bytes(_family(process.pid))
        process.communicate()
    return resident


def printed(command: list[str]) -> bytes:
    with _running(command, subprocess.PIPE) as process:
        return process.communicate()[0]


@contextmanager
def _running(command: list[str], streams: int) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command, stdin=streams, stdout=streams, stderr=log, env=os.environ | _ENVIRONMENT
            )
        except OSError as error:
            raise Failure(f"cannot start {command[0]}: {error.strerror}") from None
        with process:
            try:
                yield process
            finally:
                process.terminate()  # Does nothing unless we were interrupted.
        if process.returncode:
            log.seek(0)
            last_words = log.read().decode(errors="replace").splitlines()[-15:]
            raise Failure("\n    ".join([f"ended with status {process.returncode}", *last_words]))


def _peak_bytes(process: subprocess.Popen[bytes]) -> int:
    peak = 0
    for sample in count():
        if process.returncode is not None:
            break
        if sample % _SAMPLES_PER_LISTING == 0:
            family = _family(process.pid)
        peak = max(peak, _resident_bytes(family))
        time.sleep(_SAMPLE_INTERVAL_S)
    return peak


def _family(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total
