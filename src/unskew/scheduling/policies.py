"""Which job an idle worker serves: the one that its policy ranks lowest."""

from collections.abc import Callable

from unskew.scheduling.state import JobState

POLICIES: dict[str, Callable[[JobState], tuple[float, int]]] = {
    "fifo": lambda job: (0, job.id),
    "fair": lambda job: (job.running, job.id),
    "fcs": lambda job: (job.unfinished_cost, job.id),
}
