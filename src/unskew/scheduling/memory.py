"""How much memory each node has free, and how much a new attempt gets.

A paused attempt keeps its memory, and newcomers get what is left. That leaves room for three to
nine paused attempts for each worker, by how much they use. Past that, a small job waits.
"""

from collections.abc import Callable

from unskew.scheduling.attempts import Attempt

# These are in percent of a worker's memory.
LEAST_MEMORY = 5
# Every attempt asks for at least this much, which limits how many processes a node can have.
_LEAST_WANTED = 12
# Held back from new attempts, which may turn out to be long too and need pausing in their turn.
_KEPT_FOR_PAUSES = 2 * LEAST_MEMORY


class NodeMemory:
    """Each worker is sure of `LEAST_MEMORY`. The rest of a node's is handed out while it lasts."""

    def __init__(self, node_of: Callable[[int], int]) -> None:
        self._node_of = node_of
        self._spare: dict[int, int] = {}
        self._kept: dict[int, int] = {}

    def add_node(self, node: int, workers: int) -> None:
        self._spare[node] = workers * (100 - LEAST_MEMORY)
        self._kept[node] = workers * _KEPT_FOR_PAUSES

    def remove_node(self, node: int) -> None:
        self._spare.pop(node, None)
        self._kept.pop(node, None)

    def grant(self, attempt: Attempt) -> float:
        """Returns the share that it gets of what its task can use."""
        node, wanted = self._node_of(attempt.worker), max(_LEAST_WANTED, attempt.task.memory)
        free = max(0, self._spare[node] - self._kept[node])
        attempt.extra_memory = min(wanted - LEAST_MEMORY, free)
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
