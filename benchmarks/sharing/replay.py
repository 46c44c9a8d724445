"""The 171 jobs, scaled down, on the real engine and in a model that is fitted to one lone job.

The model gets the same arrivals. At this load a backlog magnifies any drift of the machine from the
fitted rates.
"""

import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median

import unskew
from benchmarks import outputs
from benchmarks.inputs import Input
from benchmarks.processes import Failure
from benchmarks.tables import Target, print_table
from unskew.scheduling import POLICY_NAMES
from unskew.simulation.cluster import SimulatedCluster
from unskew.simulation.model import JobProfile, Model
from unskew.simulation.workloads import generated

_WORKERS = 2
_SPLIT_SIZE = 32 << 10
_LOAD = 0.8
_FITTED_GROUP = 7
_CLASSES = {"all": range(10), "groups 1-3": range(3), "4-6": range(3, 6), "7-10": range(6, 10)}
# One node with the engine's own tick, and what it takes to start one of its tasks.
_SHAPE = Model(
    1, 1, 1, False, _SPLIT_SIZE, write_rate=1e12, start_s=0.0005, message_s=0.001, heartbeat_s=0.025
)


def _pair(line: str) -> tuple[str, int]:
    return max(line.split(), key=lambda word: sorted(word)), 1


def _total(word, counts):
    yield word, sum(counts)


def _start(path: Path, output: Path) -> unskew.Run:
    counts = unskew.read_text(path).map(_pair).reduce_groups(_total)
    return counts.write_text(output, wait=False, split_size=_SPLIT_SIZE, progress=False)


def run() -> list[Target]:
    jobs = [job._replace(effort=1) for job in generated(_SHAPE, _LOAD, seed=0)]
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), {job.group: job.input for job in jobs}
        paths = {group: Input("words", size, 1000).prepare(folder) for group, size in sizes.items()}
        answers = {group: _answer(path) for group, path in paths.items()}
        for policy in POLICY_NAMES:
            (output := folder / "out").mkdir()
            with unskew.Engine(workers=_WORKERS, scheduler=policy):
                # Fitted and timed anew for each policy, since the machine's speed drifts.
                fitted = next(job for job in jobs if job.group == _FITTED_GROUP)
                model = _fit(fitted, paths[_FITTED_GROUP], output)
                timed = _at_load(jobs, model)
                real_s = _replay(timed, paths, output)
            for number, job in enumerate(timed):
                if sorted(outputs.lines(output / str(number))) != answers[job.group]:
                    raise Failure(f"job {number}'s output under {policy} is wrong")
            shutil.rmtree(output)
            simulated = SimulatedCluster(timed, model, policy).run().jobs
            modelled_s = [job.ended_s - job.profile.submitted_s for job in simulated]
            rows += [
                [policy, "real", *_means(timed, real_s)],
                ["", "model", *_means(timed, modelled_s)],
            ]
    print_table("mean completion in seconds", ["", "", *_CLASSES], rows, text_columns=2)
    return []


def _answer(path: Path) -> list[bytes]:
    with path.open() as lines:
        counts = Counter(_pair(line)[0] for line in lines)
    return sorted(f"{word}\t{count}\n".encode() for word, count in counts.items())


def _fit(job: JobProfile, path: Path, output: Path) -> Model:
    steps = [_start(path, output / f"fit-{n}").report.to_dict()["steps"][0] for n in range(3)]
    map_s, reduce_s = (
        _WORKERS * median(step[key] for step in steps) for key in ("map_s", "reduce_s")
    )
    map_s -= _SHAPE.maps_of(job) * _SHAPE.start_s
    return _SHAPE._replace(map_rate=job.input / map_s, reduce_rate=job.shuffle / reduce_s)


def _at_load(jobs: list[JobProfile], model: Model) -> list[JobProfile]:
    work_s = sum(
        model.map_work_s(job) + model.reduce_work_s(job) + model.maps_of(job) * model.start_s
        for job in jobs
    )
    stretch = work_s / _WORKERS / _LOAD / jobs[-1].submitted_s
    return [job._replace(submitted_s=job.submitted_s * stretch) for job in jobs]


def _replay(jobs: list[JobProfile], paths: dict[int, Path], output: Path) -> list[float]:
    started_s, runs = time.monotonic(), []
    for number, job in enumerate(jobs):
        time.sleep(max(0, started_s + job.submitted_s - time.monotonic()))
        runs.append(_start(paths[job.group], output / str(number)))
    return [run.report.to_dict()["seconds"] for run in runs]


def _means(jobs: list[JobProfile], times_s: list[float]) -> list[str]:
    return [
        f"{fmean(s for job, s in zip(jobs, times_s, strict=True) if job.group in groups):.3f}"
        for groups in _CLASSES.values()
    ]
