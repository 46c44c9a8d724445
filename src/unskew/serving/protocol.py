"""What a server and its clients say. Each request has a connection of its own.

    server: the greeting, as JSON
    client: Submit, then its payload    server: Started; progress, notes and blocks; Ended
    client: KeepCache                 server: Started; it keeps the cache until the client closes
    client: Uncache                   server: Ended
    client: KeepBlobs                 server: Started; it keeps the client's blobs until then too
    client: Dismiss                   server: Ended, once the client's worker processes have
    client: ListJobs                  server: Listing
    client: CancelJob                 server: Ended

A payload's blob has no chunks. The server answers with Wanted, and then gets them if it asked.
All but the greeting and the chunks are pickles.
A client cancels its job by closing its side, as its death does.
"""

import os
import sys
from collections.abc import Sequence

from unskew.caller.logs import Note
from unskew.errors import Error
from unskew.frozen import frozen
from unskew.plan.job_plan import JobPlan
from unskew.reporting.report import Report
from unskew.reporting.status import JobProgress, PhaseProgress
from unskew.storage.output import Output

VERSION = 8


def greeting() -> dict[str, object]:
    """Workers keep the libraries that they have imported, so all jobs need the same ones."""
    installed_ns = os.stat(__file__).st_mtime_ns
    return {"unskew": VERSION, "environment": [os.path.realpath(sys.prefix), installed_ns]}


@frozen(kw_only=True)
class Submit:
    plan: JobPlan
    outputs: Sequence[Output]
    name: str
    user: str
    cache: str | None


@frozen(kw_only=True)
class KeepCache:
    cache: str


@frozen(kw_only=True)
class Uncache:
    cache: str
    tokens: Sequence[str]


@frozen(kw_only=True)
class KeepBlobs:
    caller: str


@frozen(kw_only=True)
class Dismiss:
    caller: str


@frozen()
class ListJobs:
    pass


@frozen(kw_only=True)
class CancelJob:
    job: int


@frozen()
class Started:
    pass


@frozen(kw_only=True)
class Wanted:
    chunks: bool


@frozen(kw_only=True)
class Ended:
    reports: Sequence[Report] = ()
    error: Error | None = None
    cached: frozenset[str] = frozenset()


@frozen(kw_only=True)
class JobStatus:
    id: int
    name: str
    user: str
    age_s: float
    phase: PhaseProgress | None
    running: int
    paused: int
    preemptions: int


@frozen(kw_only=True)
class Listing:
    workers: int
    policy: str
    jobs: list[JobStatus]


Request = Submit | KeepCache | Uncache | KeepBlobs | Dismiss | ListJobs | CancelJob
# While a job runs: a block of its records, a note, or its progress.
News = bytes | Note | JobProgress
Reply = Started | Wanted | Ended | Listing | News
