"""How long a task waits for a core, which tells of its machine's load and not of its worker."""

import contextlib
import os
from pathlib import Path


def waited_s() -> float:
    """All the time for which this thread was ready to run, but did not. Only Linux tells."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0


def claim_to_cores() -> str:
    """Processes of one machine for which this is equal have the same chance of a core."""
    with contextlib.suppress(OSError):
        cgroup = Path("/proc/self/cgroup").read_text()
        return repr((cgroup, os.nice(0), sorted(os.sched_getaffinity(0))))
    return ""
