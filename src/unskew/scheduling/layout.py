"""The shape of a cluster, and the books on its memory."""

from typing import NamedTuple

from unskew.scheduling.attempts import Attempt

# These are in percent of a worker's memory.
LEAST_MEMORY = 5
# Any attempt asks for this much, which bounds the processes.
_LEAST_WANTED = 12
# Newcomers may turn out to be long too, and must then be paused in their turn.
_KEPT_FOR_PAUSES = 2 * LEAST_MEMORY


class Layout(NamedTuple):
    """Workers are numbered across the nodes in turn."""

    workers_per_node: int
    nodes: int = 1
    # As in Hadoop, so many of a node's workers may run only reduces, and the rest only maps.
    reducers_per_node: int = 0

    @property
    def workers(self) -> int:
        return self.workers_per_node * self.nodes

    @property
    def pools(self) -> list[range]:
        split = self.workers - self.reducers_per_node * self.nodes
        return [pool for pool in (range(split), range(split, self.workers)) if pool]

    def node_of(self, worker: int) -> int:
        return worker % self.nodes

    def workers_of(self, node: int) -> range:
        return range(node, self.workers, self.nodes)


class Memory:
    """Each worker comes with the least memory. The node's rest is handed out while it lasts."""

    def __init__(self, layout: Layout) -> None:
        self._node_of = layout.node_of
        self._spare = [layout.workers_per_node * (100 - LEAST_MEMORY)] * layout.nodes
        self._kept = layout.workers_per_node * _KEPT_FOR_PAUSES

    def grant(self, attempt: Attempt) -> float:
        """Returns the share that it gets of what its task can use."""
        node, wanted = self._node_of(attempt.worker), max(_LEAST_WANTED, attempt.task.memory)
        attempt.extra_memory = min(wanted - LEAST_MEMORY, max(0, self._spare[node] - self._kept))
        self._spare[node] -= attempt.extra_memory
        return (LEAST_MEMORY + attempt.extra_memory) / wanted

    def release(self, attempt: Attempt) -> None:
        self._spare[self._node_of(attempt.worker)] += attempt.extra_memory

    def has_room_to_pause(self, attempt: Attempt) -> bool:
        return self._spare[self._node_of(attempt.worker)] >= LEAST_MEMORY

    def pause(self, attempt: Attempt) -> None:
        self._spare[self._node_of(attempt.worker)] -= LEAST_MEMORY

    def unpause(self, attempt: Attempt) -> None:
        self._spare[self._node_of(attempt.worker)] += LEAST_MEMORY
