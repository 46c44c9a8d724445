"""Decides whether a job that has lost files for good may run its stages again."""

from collections.abc import Sequence

from unskew.driver.history import JobHistory
from unskew.driver.recovery import StartOver
from unskew.errors import WorkerError

_MOST_RESTARTS = 4


class Restarts:
    def __init__(self, history: JobHistory) -> None:
        self._history = history
        self.count = 0
        # The stage and the index of each phase in which a replay gave other output.
        self._nondeterministic: set[tuple[int, int]] = set()

    def prepare(self, losses: Sequence[StartOver]) -> None:
        """Voids the phases that wrote the lost files, or raises if the job should give up."""
        differing = set()
        for loss, writer in [(loss, self._history.writer_of(loss.path)) for loss in losses]:
            if loss.differing and writer in self._nondeterministic:
                raise WorkerError(
                    f"map output was lost twice, and replaying {loss.differing} gave other output; "
                    "make the job's functions deterministic, or run it on more reliable machines"
                )
            self._history.void(*writer)
            if loss.differing:
                differing.add(writer)
        self._nondeterministic |= differing
        if self.count == _MOST_RESTARTS:
            raise WorkerError(
                f"the job lost its scratch files {_MOST_RESTARTS + 1} times; find out why its "
                "nodes or their disks keep failing, and run it again"
            )
        self.count += 1
