"""A worker's heartbeat. It never takes the GIL, which user code may hold for minutes."""

from libc.signal cimport SIGKILL
from libc.stdint cimport int64_t
from posix.signal cimport kill
from posix.unistd cimport getppid, usleep

cdef extern from *:
    """
    #ifdef __linux__
    #include <signal.h>
    #include <sys/prctl.h>
    #define wake_when_orphaned() prctl(PR_SET_PDEATHSIG, SIGCONT)
    #else
    #define wake_when_orphaned()
    #endif
    """
    # POSIX wakes a paused group that is orphaned, but not one that a subreaper in its session adopts.
    void wake_when_orphaned() nogil


def beat(int64_t[::1] counter, int parent, int interval_us):
    """Counts up until the parent is gone, then kills this process and its children.

    The second number counts too, but only while the third is 0.
    """
    with nogil:
        wake_when_orphaned()
        while getppid() == parent:
            counter[0] += 1
            counter[1] += not counter[2]
            usleep(interval_us)
        kill(0, SIGKILL)
