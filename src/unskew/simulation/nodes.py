"""The modelled nodes, as they really are. The scheduler hears of a death only later."""

from unskew.simulation.attempts import SimulatedLink
from unskew.simulation.model import Model


class SimulatedNodes:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.workers: dict[int, range] = {}  # of the nodes that the scheduler counts on
        self.dead: set[int] = set()
        self.links: list[SimulatedLink] = []
        self.node_of: dict[int, int] = {}
        for workers in model.first_workers():
            self._add(workers)

    def join(self, workers: int) -> int:
        return self._add(range(len(self.node_of), len(self.node_of) + workers))

    def _add(self, workers: range) -> int:
        node = len(self.links)
        self.workers[node] = workers
        self.links.append(SimulatedLink(self._model.link_rate_of(node)))
        self.node_of.update(dict.fromkeys(workers, node))
        return node
