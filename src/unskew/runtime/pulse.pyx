"""A worker's heartbeat. It never takes the GIL, which user code may hold for minutes."""

from libc.signal cimport SIGKILL
from libc.stdint cimport int64_t
from posix.signal cimport kill
from posix.unistd cimport getppid, usleep


def beat(int64_t[::1] counter, int parent, int interval_us):
    """Counts up until the parent is gone, then kills this process and its children."""
    with nogil:
        while getppid() == parent:
            counter[0] += 1
            usleep(interval_us)
        kill(0, SIGKILL)
