"""What a server and its clients say. Each request has a connection of its own.

    server: the greeting, as JSON
    client: Submit, then its payload    server: Started; progress, notices and blocks; Ended
    client: KeepCache                 server: Started; it keeps the cache until the client closes
    client: Dismiss                   server: Ended, once the client's worker processes have
    client: ListJobs                  server: Listing
    client: CancelJob                 server: Ended

All but the greeting are pickles. A client cancels its job by closing its side, as its death does.
"""

import os
import sys
from typing import NamedTuple

from unskew.errors import Error
from unskew.plan.program import Program
from unskew.reporting.progress import PhaseProgress
from unskew.reporting.report import Report
from unskew.storage.output import Output

VERSION = 4


def greeting() -> dict[str, object]:
    """Workers keep the libraries that they have imported, so all jobs need the same ones."""
    installed_ns = os.stat(__file__).st_mtime_ns
    return {"unskew": VERSION, "environment": [os.path.realpath(sys.prefix), installed_ns]}


class Submit(NamedTuple):
    program: Program
    output: Output | None
    name: str
    user: str
    cache: str | None


class KeepCache(NamedTuple):
    cache: str


class Dismiss(NamedTuple):
    caller: str


class ListJobs(NamedTuple):
    pass


class CancelJob(NamedTuple):
    job: int


class Started(NamedTuple):
    pass


class Ended(NamedTuple):
    report: Report | None = None
    error: Error | None = None
    cached: frozenset[str] = frozenset()


class JobStatus(NamedTuple):
    id: int
    name: str
    user: str
    age_s: float
    phase: PhaseProgress | None
    running: int
    paused: int
    preemptions: int


class Listing(NamedTuple):
    workers: int
    policy: str
    jobs: list[JobStatus]
