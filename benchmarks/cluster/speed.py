"""Ray against the embedded engine and Ray Data. Each has run a small job before it is timed."""

import contextlib
import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

import unskew
from benchmarks.clicks import Clicks
from benchmarks.cluster.bed import NODES, Bed
from benchmarks.inputs import MB, Input, words
from benchmarks.lineup import Contender, script, table_script
from benchmarks.processes import CORES, Measurement, measure
from benchmarks.tables import Target, median_s, print_table, time_cells
from benchmarks.testbed.jobs import COMBINED_COUNT

Program = Callable[[Path, Path], None]
_ROLES = ["driver", "workers", "hosts", "Ray"]


def sessions(clicks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    visits = 1 + np.count_nonzero(np.diff(np.sort(clicks["ts"])) > 1800)
    return {"user": clicks["user"][:1], "visits": np.array([visits])}


def _count_words(source: Path, output: Path) -> None:
    COMBINED_COUNT.build(unskew.read_text(source), "auto").write_text(output)


def _sessions(source: Path, output: Path) -> None:
    clicks = unskew.read_parquet(source / "clicks.parquet", columns=["user", "ts"])
    clicks.map_groups("user", sessions, format="numpy").write_parquet(output)


def _sessions_on_ray_data(source: Path, output: Path) -> None:
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    clicks = ray.data.read_parquet(f"{source}/clicks.parquet").select_columns(["user", "ts"])
    groups = clicks.groupby("user", num_partitions=NODES)
    groups.map_groups(sessions, batch_format="numpy").write_parquet(str(output))


class _Job(NamedTuple):
    name: str
    input: Input | Clicks
    warming: Input | Clicks
    program: Program
    reference: Contender


def _processor_s() -> Counter[tuple[str, int]]:
    """Of this process and all that it has started, by role and process id."""
    used, driver = Counter[tuple[str, int]](), psutil.Process()
    for process in driver, *driver.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(process.cmdline())
            role = "hosts" if command.startswith("ray::Host") else "Ray"
            role = (
                "driver" if process == driver else "workers" if "fork_server" in command else role
            )
            used[role, process.pid] = sum(process.cpu_times()[:2])
    return used


def run(bed: Bed) -> list[Target]:
    text, clicks = words(256 * MB).times(bed.scale), Clicks(10_000_000).times(bed.scale)
    count = _Job("word count", text, words(MB), _count_words, script("wordcount", "duckdb"))
    visits = _Job(
        "sessions", clicks, Clicks(10_000, 100), _sessions, table_script("sessions", "duckdb")
    )
    more_visits = visits._replace(name="sessions, ten times", input=clicks.times(10))
    jobs = count, visits, more_visits
    answers = {}
    for job in jobs:
        measure(job.reference.command(job.input.prepare(bed.data), output := bed.new_output()))
        answers[job.name] = job.reference.fingerprint(output)
    times: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    uses: dict[tuple[str, str], list[Counter[tuple[str, int]]]] = defaultdict(list)

    def race(contender: str, job: _Job) -> None:
        job.program(job.warming.prepare(bed.data), bed.new_output())
        source, output = job.input.prepare(bed.data), bed.new_output()
        used_before, started_s = _processor_s(), time.perf_counter()
        job.program(source, output)
        seconds = time.perf_counter() - started_s
        uses[job.name, contender].append(_processor_s() - used_before)
        bed.check(f"{job.name} on {contender}", job.reference.fingerprint, answers[job.name])
        times[job.name, contender].append(Measurement(seconds))
        print(f"{job.name}, {contender}: {seconds:.2f} s", file=sys.stderr)

    for _ in range(bed.repeats):
        with unskew.Engine(workers=min(CORES, NODES)):
            for job in jobs:
                race("embedded", job)
        # An engine holds the cluster's cores, so it must close before Ray Data's turn.
        with bed.engine():
            for job in jobs:
                race("Ray", job)
        race("Ray Data", visits._replace(program=_sessions_on_ray_data))

    def over(job: _Job, contender: str, other: str) -> float:
        return median_s(times[job.name, contender]) / median_s(times[job.name, other])

    rows = [
        [job.name, str(job.input), who, *time_cells(samples), f"{over(job, who, 'embedded'):.2f}"]
        for job in jobs
        for (name, who), samples in times.items()
        if name == job.name
    ]
    print_table("speed", ["", "", "", "seconds", "range", "over embedded"], rows, text_columns=3)

    def used_s(samples: list[Counter[tuple[str, int]]], role: str) -> float:
        return median(sum(s for (its, _), s in used.items() if its == role) for used in samples)

    rows = [
        [job.name, who, *(f"{used_s(uses[job.name, who], role):.2f}" for role in _ROLES)]
        for job in jobs
        for who in ("embedded", "Ray")
    ]
    print_table("processor seconds", ["", "", *_ROLES], rows, text_columns=2)
    slower = "times as long as embedded"
    return [
        *(
            Target(job.name, slower, over(job, "Ray", "embedded"), at_most=1.4)
            for job in (count, more_visits)
        ),
        Target(visits.name, "times as fast as Ray Data", over(visits, "Ray Data", "Ray"), 3),
    ]
