"""An engine whose workers the governor holds back. The engine knows nothing of it."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import unskew
from benchmarks.testbed import governor
from tests.support.processes import wait_until, worker_processes

WORKERS = 20
CORE_SHARE = 0.07  # of a worker whose speed is 1
MACHINES = {
    "equal": [1.0] * WORKERS,
    # The paper's ten, five and five, interleaved so that no worker's number tells its speed.
    "mixed": [1.0, 0.67, 1.0, 0.53] * 5,
    "one slow": [1.0] * (WORKERS - 1) + [0.2],
}
SLOWING = "one slows down"  # "equal" for the first half of the job, and then "one slow"


@contextmanager
def engine_and_workers(workers: int) -> Iterator[tuple[unskew.Engine, list[int]]]:
    others = set(worker_processes())
    with unskew.Engine(workers=workers) as engine:
        wait_until(lambda: len(set(worker_processes()) - others) == workers)
        yield engine, sorted(child.pid for child in set(worker_processes()) - others)


class Governor:
    def __init__(self, pids: Sequence[int], process: subprocess.Popen[str]) -> None:
        self._pids, self._process = pids, process

    def set_speeds(self, speeds: Sequence[float]) -> None:
        assert self._process.stdin and self._process.stdout
        shares = {pid: speed * CORE_SHARE for pid, speed in zip(self._pids, speeds, strict=True)}
        print(json.dumps(shares), file=self._process.stdin, flush=True)
        if not self._process.stdout.readline():
            raise RuntimeError("the governor has ended; did a worker die?")


@contextmanager
def governed(pids: Sequence[int], speeds: Sequence[float]) -> Iterator[Governor]:
    command = [sys.executable, governor.__file__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        held = Governor(pids, process)
        held.set_speeds(speeds)
        yield held
    if process.returncode:
        raise RuntimeError("the governor failed, so the workers may have run free")
