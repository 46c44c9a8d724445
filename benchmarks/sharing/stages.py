"""What FCS gains by counting a job's later stages, on the real engine.

Three engines run side by side, and get the same jobs at the same random times. One job in three has
eight stages, and the others have one. The calls sleep, so the engines do not compete for cores. One
engine's scheduler is not told of the later stages.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from operator import add
from statistics import fmean
from typing import NamedTuple

import unskew
from benchmarks.processes import Failure
from benchmarks.tables import Target, print_table

_WORKERS, _JOBS, _SEEDS, _LOAD = 4, 24, 3, 0.9
_CALL_S = 0.05
_BLIND = "fcs, without later stages"
_SCHEDULERS = {"fair": "fair", _BLIND: "fcs", "fcs": "fcs"}


class _Job(NamedTuple):
    submitted_s: float
    records: int
    stages: int


def _jobs(seed: int) -> list[_Job]:
    rng = random.Random(seed)
    sizes = [(rng.randint(4, 32), 8 if number % 3 == 0 else 1) for number in range(_JOBS)]
    span_s = sum(records * stages for records, stages in sizes) * _CALL_S / _WORKERS / _LOAD
    return sorted(_Job(rng.uniform(0, span_s), *size) for size in sizes)


def _slow_increment(pair):
    time.sleep(_CALL_S)
    return pair[0], pair[1] + 1


def _completion_s(job: _Job, engine: unskew.Engine, started_s: float) -> float:
    pairs = unskew.from_items((key, 0) for key in range(job.records)).map(_slow_increment)
    for _ in range(job.stages - 1):
        pairs = pairs.reduce_by_key(add).map(_slow_increment)
    time.sleep(max(0, started_s + job.submitted_s - time.monotonic()))
    counts = dict(pairs.collect(engine=engine, progress=False))
    if counts != dict.fromkeys(range(job.records), job.stages):
        raise Failure("a job's answer is wrong")
    return time.monotonic() - started_s - job.submitted_s


def _hide_later_stages(engine: unskew.Engine) -> None:
    coordinator = engine._backend.coordinator
    submit = coordinator.submit

    def blind(channel, *arguments, **options):
        channel.later_stages = 0
        return submit(channel, *arguments, **options)

    coordinator.submit = blind


def run() -> list[Target]:
    """The calls sleep, so the engines can run side by side, and meet the same noise."""
    timed: dict[str, list[tuple[_Job, float]]] = {name: [] for name in _SCHEDULERS}
    with ExitStack() as running:
        engines = {
            name: running.enter_context(unskew.Engine(workers=_WORKERS, scheduler=scheduler))
            for name, scheduler in _SCHEDULERS.items()
        }
        _hide_later_stages(engines[_BLIND])
        for engine in engines.values():
            unskew.from_items(range(100)).map(str).collect(engine=engine, progress=False)
        for jobs in map(_jobs, range(_SEEDS)):
            started_s = time.monotonic()
            with ThreadPoolExecutor(len(jobs) * len(engines)) as threads:
                runs = [
                    (name, job, threads.submit(_completion_s, job, engine, started_s))
                    for job in jobs
                    for name, engine in engines.items()
                ]
            for name, job, completion in runs:
                timed[name].append((job, completion.result()))
    rows = [
        [name, *(f"{_mean_s(times, stages):.2f}" for stages in ((1, 8), (1,), (8,)))]
        for name, times in timed.items()
    ]
    print_table("mean completion in seconds", ["", "all jobs", "one stage", "eight"], rows)
    return []


def _mean_s(times: list[tuple[_Job, float]], stages: tuple[int, ...]) -> float:
    return fmean(time_s for job, time_s in times if job.stages in stages)
