"""What it costs to cut, pause or kill one reduce task at points of its progress.

The machine's speed drifts by more than is to be measured, so the reducer logs the processor time
of each of its steps. Extra work is then the steps done twice, plus the growth of all other time.
"""

import os
import resource
import signal
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import unskew
from benchmarks import outputs
from benchmarks.processes import Failure
from benchmarks.sharing.latency import tiny_job
from benchmarks.tables import Target, print_table
from tests.support.processes import worker_processes

_STEPS = 1000
_STEP_SIZE = 400_000
_POINTS = (0.1, 0.3, 0.5, 0.7, 0.9)


class _Cost(NamedTuple):
    steps: int
    steps_s: float
    other_s: float

    def extra_over(self, base: "_Cost") -> float:
        step_s = self.steps_s / self.steps
        extra_s = (self.steps - base.steps) * step_s + self.other_s - base.other_s
        return extra_s / (base.steps * step_s + base.other_s)


def run() -> list[Target]:
    ways = {"cut": (_STEPS, tiny_job), "paused": (1, tiny_job), "killed": (_STEPS, _kill_worker)}
    bases = {keys: _cost(keys, 0, None) for keys in (_STEPS, 1)}
    extras = {
        way: [100 * _cost(keys, point, disturb).extra_over(bases[keys]) for point in _POINTS]
        for way, (keys, disturb) in ways.items()
    }
    title = f"extra work on a task of {bases[1].steps_s:.1f} s"
    rows = [[way, *(f"{extra:.1f}%" for extra in percents)] for way, percents in extras.items()]
    print_table(title, ["at", *(f"{point:.0%}" for point in _POINTS)], rows)
    return [
        Target("preemption", f"% extra work when {way}", max(extras[way]), at_most=2)
        for way in ("cut", "paused")
    ]


def _kill_worker() -> None:
    (worker,) = worker_processes()
    os.kill(worker.pid, signal.SIGKILL)


def _cost(keys: int, point: float, disturb) -> _Cost:
    with tempfile.TemporaryDirectory() as folder:
        log, output = Path(folder, "log"), Path(folder, "out")
        log.touch()

        def reduce(key, values):
            for value in values:
                started_s = time.thread_time()
                sum(range(_STEP_SIZE))
                with log.open("a") as file:
                    file.write(f"{time.thread_time() - started_s:.6f}\n")
                yield value

        before_s = _processor_s()
        # With no checkpoint, which would spare the killed task some of its work.
        with unskew.Engine(workers=1, checkpoint_s=3600):
            pairs = unskew.from_items((step % keys, step) for step in range(_STEPS))
            job = pairs.reduce_groups(reduce).write_text(output, wait=False, progress=False)
            while log.stat().st_size < point * _STEPS * len("0.000000\n"):
                time.sleep(0.05)
            if disturb is not None:
                disturb()
        total_s, report = _processor_s() - before_s, job.report.to_dict()
        if sorted(map(int, outputs.lines(output))) != list(range(_STEPS)):
            raise Failure("the disturbed job's output is wrong")
        if bool(report["preemptions"] + report["retries"]) != (disturb is not None):
            raise Failure(f"the task was not disturbed as planned at {point:.0%}")
        steps_s = list(map(float, log.read_text().split()))
    return _Cost(len(steps_s), sum(steps_s), total_s - sum(steps_s))


def _processor_s() -> float:
    """Of this process, and of the workers that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
