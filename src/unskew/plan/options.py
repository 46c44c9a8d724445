"""A job's options, once they have been checked."""

from typing import NamedTuple

from unskew.operators.fault_tolerance import FaultTolerance
from unskew.shuffle.partitions import PartitionFunction


class JobOptions(NamedTuple):
    partitioner: str | PartitionFunction = "auto"
    reducers: int | None = None
    split_size: int | None = None
    sample_ratio: float = 0.1
    overwrite: bool = False
    resume: bool = False
    retries: int = 0
    backups: bool = False
    check_merge: bool | None = None  # which checks a little, and True more
    report_keys: bool = False
    name: str | None = None
    progress: bool = True
    rejects: str | None = None
    max_rejects: int | float = 0.1
    timeout: float | None = None  # in seconds

    @property
    def tolerance(self) -> FaultTolerance:
        return FaultTolerance(self.rejects is not None, self.timeout, self.retries)
