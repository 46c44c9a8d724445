"""Runs cases on the bed, checks their outputs, and works out their lower bounds.

The bound on a reduce phase is one worker's processor time for it over the workers' total speed, or
the run's own time if that is less. With whole keys, it is also at least the k heaviest keys over
the k fastest workers. A bound from the run's own processor time alone measures only balance.
"""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from heapq import nlargest
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

import unskew
from benchmarks import outputs
from benchmarks.clicks import Clicks
from benchmarks.processes import Failure, measure
from benchmarks.testbed.bed import (
    CORE_SHARE,
    MACHINES,
    SLOWING,
    WORKERS,
    engine_and_workers,
    governed,
)
from benchmarks.testbed.cases import Case
from benchmarks.testbed.governor import TICK_S, cpu_s
from benchmarks.testbed.jobs import HADOOP_SORTS, SORT, Job, key_times
from benchmarks.testbed.table_jobs import TableJob


class Timing(NamedTuple):
    job_s: float
    sample_s: float
    map_s: float
    reduce_s: float
    reduce_cpu_s: float
    # The busiest worker's records over the mean, which no noise in the machine's speed affects.
    imbalance: float
    # What an indivisible key took, if the report says that one held the job up.
    held_up_s: float


class Result(NamedTuple):
    timing: Timing
    # From the work that one worker needed, and from the work that this very run did.
    bound_s: float | None
    own_bound_s: float | None


class _Work(NamedTuple):
    """One worker's processor time."""

    job_s: float
    reduce_s: float
    heaviest_keys_s: list[float]


class Bench:
    def __init__(self, cleanup: ExitStack, folder: Path) -> None:
        self._output = folder / "output"
        self._few_clicks = Clicks(2_000_000, profiles=1_000_000, offers=100_000).prepare(folder)
        self._alone = cleanup.enter_context(engine_and_workers(1))
        self._bed = cleanup.enter_context(engine_and_workers(WORKERS))
        # Imports are paid for now, at full speed, and not by the first case.
        lines = unskew.from_items(["a"] * 1000)
        for engine, _ in self._alone, self._bed:
            SORT.build(lines, "bdcp").collect(engine=engine, partitioner="bdcp", split_size=1)

    def run(
        self, job: Job | TableJob, path: Path, cases: Sequence[Case]
    ) -> Iterator[tuple[Case, Result]]:
        if isinstance(job, TableJob):
            return self._run_tables(job, path, cases)
        return self._run_text(job, path, cases)

    def _run_tables(
        self, job: TableJob, path: Path, cases: Sequence[Case]
    ) -> Iterator[tuple[Case, Result]]:
        measure(job.reference.command(path, self._output))
        answer = outputs.same_rows(self._output)
        self._output.unlink()
        # Every worker imports Arrow now, at full speed.
        for engine, _ in self._alone, self._bed:
            job.build(self._few_clicks).write_parquet(self._output, engine=engine, progress=False)
            shutil.rmtree(self._output)
        work = self._work(job, path)
        for case in cases:
            result = self._result(case, path, work)
            if outputs.same_rows(self._output) != answer:
                raise Failure(f"{case}: the output is not DuckDB's")
            shutil.rmtree(self._output)
            yield case, result

    def _run_text(
        self, job: Job, path: Path, cases: Sequence[Case]
    ) -> Iterator[tuple[Case, Result]]:
        with path.open(encoding="utf-8") as file, self._output.open("w", encoding="utf-8") as out:
            out.writelines(f"{line}\n" for line in job.answer(line[:-1] for line in file))
        answers = {each: each(self._output) for each in (outputs.same_lines, outputs.same_bytes)}
        self._output.unlink()
        work = None
        # The machine's speed drifts, so a bound is measured right before the runs that it is for.
        for case in sorted(cases, key=lambda case: (not case.needs_bound, case.machines)):
            if work is None and (case.needs_bound or case.machines == SLOWING):
                work = self._work(job, path)
            result = self._result(case, path, work)
            is_ordered = job == SORT and case.partitioner not in HADOOP_SORTS
            fingerprint = outputs.same_bytes if is_ordered else outputs.same_lines
            is_unsorted = job == SORT and not is_ordered and not _has_sorted_parts(self._output)
            if is_unsorted or fingerprint(self._output) != answers[fingerprint]:
                raise Failure(f"{case}: the output is not the sequential one")
            shutil.rmtree(self._output)
            yield case, result

    def _work(self, job: Job | TableJob, path: Path) -> _Work:
        options = _splits(path)
        timing = self._time(self._alone, _writer(job, path, "auto"), options)
        shutil.rmtree(self._output)
        keys_s = []
        if isinstance(job, Job) and job.whole_key_reducer is not None:
            times = key_times(unskew.read_text(path), job.whole_key_reducer)
            keys_s = nlargest(WORKERS, times.collect(engine=self._alone[0], **options))
        return _Work(timing.job_s, timing.reduce_cpu_s, keys_s)

    def _result(self, case: Case, path: Path, work: _Work | None) -> Result:
        write = _writer(case.job, path, case.partitioner)
        slows = case.machines == SLOWING
        first, last = ("equal", "one slow") if slows else (case.machines, case.machines)
        change_s = work.job_s / WORKERS / CORE_SHARE / 2 if slows and work else 0
        options: dict = {"partitioner": case.partitioner}
        # `auto` makes these splits unasked. The others would make more and merge more runs, which
        # pays only where the workers differ.
        if case.partitioner != "auto" and case.machines == "equal":
            options |= _splits(path)
        with governed(self._bed[1], MACHINES[first]) as governor:
            change = threading.Timer(change_s, governor.set_speeds, [MACHINES[last]])
            change.start()
            timing = self._time(self._bed, write, options)
            change.join()
        if work is None or not case.needs_bound:
            return Result(timing, None, None)
        speeds = sorted((speed * CORE_SHARE for speed in MACHINES[last]), reverse=True)
        lead_s = max(0, change_s - timing.map_s) * (sum(MACHINES[first]) * CORE_SHARE - sum(speeds))
        sums = zip(accumulate(work.heaviest_keys_s), accumulate(speeds), strict=False)
        whole_keys_s = max((keys_s / speed for keys_s, speed in sums), default=0)
        own_s = (timing.reduce_cpu_s - lead_s) / sum(speeds)
        # If one worker needed more than twenty did, that was noise, and must not flatter the run.
        whole_keys_s = min(whole_keys_s, timing.held_up_s or own_s)
        bound_s = max(whole_keys_s, min(own_s, (work.reduce_s - lead_s) / sum(speeds)))
        return Result(timing, bound_s, max(own_s, timing.held_up_s))

    def _time(
        self,
        workers: tuple[unskew.Engine, list[int]],
        write: Callable[..., unskew.Run],
        options: dict,
    ) -> Timing:
        (engine, pids), ended = workers, threading.Event()

        def sample_cpu() -> list[tuple[float, float]]:
            samples = []
            while not ended.wait(2 * TICK_S):
                samples.append((time.monotonic(), sum(map(cpu_s, pids))))
            return samples

        with ThreadPoolExecutor(1) as sampler:
            sampling, started_s = sampler.submit(sample_cpu), time.monotonic()
            try:
                run = write(self._output, engine=engine, progress=False, **options)
            finally:
                ended.set()
        report = run.report.to_dict()
        (step,) = report["steps"]
        mapped_s = started_s + step["sample_s"] + step["map_s"]
        if step["operation"] == "join":  # which may size up its sides before it maps them
            mapped_s = started_s + report["seconds"] - step["reduce_s"]
        _, mapped_cpu_s = min(sampling.result(), key=lambda sample: abs(sample[0] - mapped_s))
        records = [worker["records"] for worker in step["workers"]]
        return Timing(
            report["seconds"],
            *(step[phase] for phase in ("sample_s", "map_s", "reduce_s")),
            sum(map(cpu_s, pids)) - mapped_cpu_s,
            max(records) * len(records) / sum(records),
            step["held_up_by"]["seconds"] if step["held_up_by"] else 0,
        )


def _writer(job: Job | TableJob, path: Path, partitioner: str) -> Callable[..., unskew.Run]:
    if isinstance(job, TableJob):
        return job.build(path).write_parquet
    return job.build(unskew.read_text(path), partitioner).write_text


def _has_sorted_parts(output: Path) -> bool:
    keys = ([line[:10] for line in outputs.lines(part)] for part in output.glob("part-*"))
    return all(part_keys == sorted(part_keys) for part_keys in keys)


def _splits(path: Path) -> dict[str, int]:
    """One for each of the bed's workers, so that every reduce phase starts from the same runs."""
    if path.is_dir():
        # Tables are split by their decoded size. Of the clicks, a job reads at least two columns.
        return {"split_size": 16 * pq.read_metadata(path / "clicks.parquet").num_rows // WORKERS}
    return {"split_size": path.stat().st_size // WORKERS + 1}
