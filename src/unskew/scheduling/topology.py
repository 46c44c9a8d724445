"""The nodes that the cluster has now, their workers, and the speed of each node's link.

A link's rate is that at which its node fetches. A link that is not measured counts as the median.
"""

from bisect import bisect_left, insort
from dataclasses import replace

from unskew.scheduling import SLOW_LINK
from unskew.scheduling.events import Task


class Topology:
    """Numbers are never reused, so a node that is lost stays lost."""

    def __init__(self) -> None:
        self.nodes: dict[int, range] = {}  # the workers of each
        self.workers = 0
        self._node_of: dict[int, int] = {}  # of lost workers too
        self.node_of = self._node_of.__getitem__
        self._lost: set[int] = set()
        self._links: dict[int, float] = {}  # bytes a second, by node
        self._rates: list[float] = []  # of the links, in order

    def is_new(self, node: int) -> bool:
        return node not in self.nodes and node not in self._lost

    def join(self, node: int, workers: range) -> None:
        self.nodes[node] = workers
        self.workers += len(workers)
        self._node_of.update(dict.fromkeys(workers, node))

    def lose(self, node: int) -> range:
        """Returns the workers that it still had."""
        workers = self.nodes.pop(node, range(0))
        self.workers -= len(workers)
        self._lost.add(node)
        self._forget_link(node)
        return workers

    def workers_of(self, node: int) -> range:
        return self.nodes.get(node, range(0))

    def without_lost_nodes(self, task: Task) -> Task:
        """The task, no longer pinned to a lost worker or preferring a lost node."""
        if task.worker is not None and self._node_of.get(task.worker) in self._lost:
            task = replace(task, worker=None)
        if not self._lost.isdisjoint(task.homes):
            homes = tuple(node for node in task.homes if node not in self._lost)
            task = replace(task, homes=homes, is_bound=task.is_bound and bool(homes))
        return task

    def measure(self, node: int, bytes_per_s: float | None) -> None:
        self._forget_link(node)
        if node in self.nodes and bytes_per_s:
            self._links[node] = bytes_per_s
            insort(self._rates, bytes_per_s)

    @property
    def usual_byte_s(self) -> float:
        """What a byte takes on the median link. Until one is measured, fetching is free."""
        return 1 / self._rates[len(self._rates) // 2] if self._rates else 0

    def byte_s(self, node: int) -> float:
        return 1 / self._links[node] if node in self._links else self.usual_byte_s

    def lag_s(self, node: int) -> float:
        """How much longer than usual a byte takes, if the node's link is slow."""
        if node not in self._links:
            return 0
        byte_s, usual_s = self.byte_s(node), self.usual_byte_s
        return byte_s - usual_s if byte_s >= SLOW_LINK * usual_s else 0

    def _forget_link(self, node: int) -> None:
        if node in self._links:
            del self._rates[bisect_left(self._rates, self._links.pop(node))]
