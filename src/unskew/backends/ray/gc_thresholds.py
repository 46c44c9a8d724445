"""Makes Python collect cycles less often while a job runs on a large cluster.

Such a job keeps millions of objects in the driver, in no cycles, which Python would search again
and again. The thresholds belong to the whole process, so the program gets its own back between
jobs. `gc.freeze` would cost no more, but would keep the program's own garbage too.
"""

import gc

_RAISED = 1_000_000, 100


class GcThresholds:
    def __init__(self) -> None:
        self._jobs: set[int] = set()
        self._original: tuple[int, int, int] | None = None  # while they are raised

    def raise_for(self, job: int) -> None:
        self._jobs.add(job)
        if 0 < (thresholds := gc.get_threshold())[0] < _RAISED[0]:
            self._original = thresholds
            gc.set_threshold(*_RAISED)

    def end_job(self, job: int) -> None:
        self._jobs.discard(job)
        if not self._jobs:
            self.restore()

    def restore(self) -> None:
        """Unless the program has set others meanwhile."""
        if self._original is not None and gc.get_threshold()[0] == _RAISED[0]:
            gc.set_threshold(*self._original)
        self._original = None
