"""What is run: the paper's experiments, and the cases that hold `auto` to its targets."""

from dataclasses import dataclass
from itertools import product

from benchmarks.inputs import MB, Input
from benchmarks.testbed.bed import SLOWING
from benchmarks.testbed.jobs import CHECKSUM, COMBINED_COUNT, COSTLY, COUNT, MEDIAN, SORT, Job

PARTITIONERS = ("hash", "range", "bdcp", "auto")
PAPERS_JOBS = (COMBINED_COUNT, COUNT, SORT)
PAPERS_MACHINES = ("equal", "mixed")
SKEWS = (0.1, 0.5, 0.9, 1.1)
SIZES = (1, 2, 3)
KEYS = 100_000

# The size that stands for the paper's 6 GB.
_FULL_MB = {COMBINED_COUNT: 144, COUNT: 144, SORT: 432, CHECKSUM: 64, MEDIAN: 96, COSTLY: 12}


@dataclass(frozen=True)
class Case:
    job: Job
    input: Input | None  # None is the real text
    machines: str
    partitioner: str

    @property
    def needs_bound(self) -> bool:
        is_full = self.input is not None and self.input.size_bytes == _FULL_MB[self.job] * MB
        return self.partitioner == "auto" and self.job != COMBINED_COUNT and is_full

    def __str__(self) -> str:
        data = f"{self.input}, skew {self.input.skew}" if self.input else "real text"
        return f"{self.job.name}; {data}; {self.machines}; {self.partitioner}"


def zipf(job: Job, skew: float, size: int = SIZES[-1]) -> Input:
    size_bytes = _FULL_MB[job] * MB * size // SIZES[-1]
    keys = KEYS // 5 if job == COSTLY else KEYS
    return Input("records" if job == SORT else "words", size_bytes, keys, skew)


def paper() -> list[Case]:
    cases = []
    for job, partitioner in product(PAPERS_JOBS, PARTITIONERS):
        inputs = [*(zipf(job, skew) for skew in SKEWS), None]
        cases += [Case(job, *each, partitioner) for each in product(inputs, PAPERS_MACHINES)]
        for skew, size in product((SKEWS[0], SKEWS[-1]), SIZES):
            cases.append(Case(job, zipf(job, skew, size), "equal", partitioner))
    return cases


def targets() -> list[Case]:
    cases = [Case(COSTLY, zipf(COSTLY, 0), "one slow", each) for each in ("bdcp", "auto")]
    for skew, machines in product(SKEWS, PAPERS_MACHINES):
        cases += [Case(job, zipf(job, skew), machines, "auto") for job in (CHECKSUM, COUNT, SORT)]
        cases += [Case(MEDIAN, zipf(MEDIAN, skew), machines, each) for each in ("bdcp", "auto")]
    for job, partitioner in product((CHECKSUM, COUNT, SORT), ("hash", "range")):
        cases.append(Case(job, zipf(job, SKEWS[-1]), "equal", partitioner))
    for job, partitioner in product(PAPERS_JOBS, ("hash", "auto")):
        cases.append(Case(job, zipf(job, 0), "equal", partitioner))
    cases += [Case(CHECKSUM, zipf(CHECKSUM, SKEWS[0]), SLOWING, each) for each in ("bdcp", "auto")]
    return cases
