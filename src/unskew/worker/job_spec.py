"""What a worker is told of a job."""

from unskew.caller.environment import JobEnvironment
from unskew.frozen import frozen
from unskew.operators.fault_tolerance import FaultTolerance


@frozen(kw_only=True)
class JobSpec:
    """All that a worker needs for a job. It gets this before its first task of the job."""

    job: int
    memory: int
    needs_closing: bool
    environment: JobEnvironment
    root: str | None = None  # the folder of its node's scratch files, if there are other nodes
    folder: str = ""  # in scratch
    resumes: bool = False
    tolerance: FaultTolerance = FaultTolerance()
    libraries: tuple[str, ...] = ()  # as in `JobPlan`
