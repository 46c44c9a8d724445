"""What is run: the paper's experiments, and the cases that hold `auto` to its targets.

The paper defines neither its skew nor its number of keys, so its data may have had no key as hot as
ours.
"""

from dataclasses import dataclass
from itertools import product

from benchmarks.clicks import Clicks
from benchmarks.inputs import MB, Input
from benchmarks.testbed.bed import SLOWING
from benchmarks.testbed.jobs import CHECKSUM, COMBINED_COUNT, COSTLY, COUNT, MEDIAN, SORT, Job
from benchmarks.testbed.table_jobs import JOIN, VISITS, TableJob, without_merge

PARTITIONERS = ("hash", "range", "bdcp", "auto")
PAPERS_JOBS = (COMBINED_COUNT, COUNT, SORT)
PAPERS_MACHINES = ("equal", "mixed")
SKEWS = (0.1, 0.5, 0.9, 1.1)
SIZES = (1, 2, 3)  # for the paper's 2, 4 and 6 GB
_TARGET_SIZE = 6
KEYS = 100_000

_UNIT_MB = {COMBINED_COUNT: 12, COUNT: 12, SORT: 36, CHECKSUM: 6, MEDIAN: 8, COSTLY: 1}


@dataclass(frozen=True)
class Case:
    job: Job | TableJob
    input: Input | Clicks | None  # None is the real text
    machines: str
    partitioner: str

    @property
    def needs_bound(self) -> bool:
        if isinstance(self.job, TableJob):
            return True
        is_full = self.input is not None and (
            self.input.size_bytes >= full(self.job, self.input.skew).size_bytes
        )
        return self.partitioner == "auto" and self.job != COMBINED_COUNT and is_full

    def __str__(self) -> str:
        data = f"{self.input}, skew {self.input.skew}" if self.input else "real text"
        return f"{self.job.name}; {data}; {self.machines}; {self.partitioner}"


def zipf(job: Job, skew: float, size: int = SIZES[-1]) -> Input:
    keys = KEYS // 5 if job == COSTLY else KEYS
    return Input("records" if job == SORT else "words", _UNIT_MB[job] * MB * size, keys, skew)


def full(job: Job, skew: float) -> Input:
    """The input on which targets are measured."""
    return zipf(job, skew, _TARGET_SIZE)


def paper() -> list[Case]:
    cases = []
    for job, partitioner in product(PAPERS_JOBS, PARTITIONERS):
        inputs = [*(zipf(job, skew) for skew in SKEWS), None]
        cases += [Case(job, *each, partitioner) for each in product(inputs, PAPERS_MACHINES)]
        for skew, size in product((SKEWS[0], SKEWS[-1]), SIZES):
            cases.append(Case(job, zipf(job, skew, size), "equal", partitioner))
    return cases


def long_phases() -> list[Case]:
    """Every kind of job that divides a hot key, on enough input to reduce for five seconds."""
    inputs = {
        CHECKSUM: zipf(CHECKSUM, SKEWS[-1], 20),
        COUNT: zipf(COUNT, SKEWS[-1], 120),
        SORT: zipf(SORT, SKEWS[-1], 90),
        VISITS: Clicks(120_000_000),
        JOIN: Clicks(80_000_000, profiles=5_000_000),
        without_merge("lookback"): Clicks(25_000_000),
        without_merge("gap"): Clicks(5_000_000),
        without_merge("scan"): Clicks(25_000_000),
        without_merge("window"): Clicks(30_000_000),
        without_merge("quantiles"): Clicks(120_000_000),
        without_merge("asof"): Clicks(40_000_000, offers=4_000_000),
    }
    return [Case(job, inputs[job], each, "auto") for job, each in product(inputs, PAPERS_MACHINES)]


def targets() -> list[Case]:
    cases = [Case(COSTLY, full(COSTLY, 0), "one slow", each) for each in ("bdcp", "auto")]
    for skew, machines in product(SKEWS, PAPERS_MACHINES):
        cases += [Case(job, full(job, skew), machines, "auto") for job in (CHECKSUM, COUNT, SORT)]
        cases += [Case(MEDIAN, full(MEDIAN, skew), machines, each) for each in ("bdcp", "auto")]
    for job, partitioner in product((CHECKSUM, COUNT, SORT), ("hash", "range")):
        cases.append(Case(job, full(job, SKEWS[-1]), "equal", partitioner))
    for job, partitioner in product(PAPERS_JOBS, ("hash", "auto")):
        cases.append(Case(job, full(job, 0), "equal", partitioner))
    cases += [Case(CHECKSUM, full(CHECKSUM, SKEWS[0]), SLOWING, each) for each in ("bdcp", "auto")]
    return cases
