"""Starts the imports that a job on tables needs, in the fork server and in this process at once."""

import os
import sys
import threading

from unskew.lazy import LazyModule
from unskew.node.launcher import expect_job
from unskew.operators.libraries import TABLES

_numpy = LazyModule("numpy")
# An idle thread of OpenBLAS spins for 2 to this power cycles, by default 28, before it sleeps.
_SPIN, _SHORT_SPIN = "OPENBLAS_THREAD_TIMEOUT", "20"


def expect_table_job(*libraries: str) -> None:
    expect_job(*TABLES, *libraries)
    if "numpy" in sys.modules or _SPIN in os.environ or threading.active_count() > 1:
        return
    # Importing NumPy starts those threads, which would take the cores from the fork server.
    os.putenv(_SPIN, _SHORT_SPIN)
    try:
        _numpy.ndarray  # noqa: B018 - this loads it
    finally:
        os.unsetenv(_SPIN)
