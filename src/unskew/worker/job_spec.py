"""What a worker is told of a job."""

from typing import TYPE_CHECKING, NamedTuple

from unskew.caller.environment import JobEnvironment

if TYPE_CHECKING:
    pass


class JobSpec(NamedTuple):
    """All that a worker needs for a job. It gets this before its first task of the job."""

    job: int
    memory: int
    needs_closing: bool
    setting: JobEnvironment
    root: str | None = None  # of its node's scratch files, if there are other nodes
    resumes: bool = False
