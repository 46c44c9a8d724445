"""Which node each span goes to, counting the time to fetch it.

A worker first fetches the part of a span that its node does not hold, and then reduces the span.
A node's workers share its link equally. A link that is not measured counts as the median one.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from statistics import median_high

# A span is tried on this many of the nodes that hold most of it.
_HOLDERS_TRIED = 3
# A worker may end this much later than the ideal, to keep a span with its bytes.
_TOLERANCE = 1.05
# Nodes whose fetches take within this factor of each other are searched as one class.
_CLASS_WIDTH = 1.25


def assign_homes(
    held: Sequence[Mapping[int, float]],
    costs: Sequence[float],
    workers: Mapping[int, int],
    bytes_per_s: Mapping[int, float],
    cost_per_s: float,
) -> list[int]:
    """The home of each span, from the bytes of it that each node holds.

    The largest goes first: to a node that holds much of it, if it ends there in good time, and
    otherwise to where it ends soonest. `cost_per_s` is the pace of one worker.
    """
    if not costs:
        return []
    byte_s = _byte_s(workers, bytes_per_s, cost_per_s)
    sizes = [sum(by_node.values()) for by_node in held]
    holders = [heapq.nlargest(_HOLDERS_TRIED, by_node, key=by_node.__getitem__) for by_node in held]
    local = sum(by_node[nodes[0]] for by_node, nodes in zip(held, holders, strict=True) if nodes)
    work_s, remote = sum(costs) / cost_per_s, max(0, sum(sizes) - local)
    ideal_s = 1 / sum(workers[node] * _pace(work_s + remote * byte_s[node]) for node in byte_s)

    loads, homes = _Loads(workers, byte_s), [0] * len(costs)
    for span in sorted(range(len(costs)), key=lambda span: (-costs[span], span)):
        by_node, span_s = held[span], costs[span] / cost_per_s
        near = [node for node in holders[span] if node in byte_s and by_node[node] > 0]
        ends_s = {
            node: loads.free_s(node) + span_s + (sizes[span] - by_node.get(node, 0)) * byte_s[node]
            for node in [*near, *loads.least_loaded()]
        }
        in_time = (node for node in near if ends_s[node] <= ideal_s * _TOLERANCE)
        homes[span] = home = next(in_time, min(ends_s, key=ends_s.__getitem__))
        loads.occupy(home, ends_s[home])
    return homes


def span_shares(
    held: Mapping[int, float],
    cost: float,
    workers: Mapping[int, int],
    bytes_per_s: Mapping[int, float],
    cost_per_s: float,
) -> dict[int, float]:
    """For each node, the share of a whole shuffle that one of its workers should reduce.

    `held` and `cost` are those of the whole. The shares of all workers add up to 1.
    """
    size = sum(held.values())
    paces = {
        node: _pace(cost / cost_per_s + (size - held.get(node, 0)) * byte_s)
        for node, byte_s in _byte_s(workers, bytes_per_s, cost_per_s).items()
    }
    total = sum(workers[node] * pace for node, pace in paces.items())
    return {node: pace / total for node, pace in paces.items()}


def _pace(seconds: float) -> float:
    return 1 / max(seconds, 1e-12)


def _byte_s(
    workers: Mapping[int, int], bytes_per_s: Mapping[int, float], cost_per_s: float
) -> dict[int, float]:
    """What a fetched byte costs a worker, for each node that has one."""
    nodes = sorted(node for node, count in workers.items() if count > 0)
    assert nodes and cost_per_s > 0
    rates = {node: rate for node in nodes if (rate := bytes_per_s.get(node, 0)) > 0}
    usual = median_high(rates.values()) if rates else math.inf
    return {node: workers[node] / rates.get(node, usual) for node in nodes}


class _Loads:
    """When each worker is next free."""

    def __init__(self, workers: Mapping[int, int], byte_s: Mapping[int, float]) -> None:
        self._free_s = {node: [0.0] * workers[node] for node in byte_s}
        self._classes: dict[float, list[tuple[float, float, int]]] = {}
        self._class_of = {}
        for node, node_byte_s in byte_s.items():
            level = round(math.log(node_byte_s, _CLASS_WIDTH)) if node_byte_s else -math.inf
            self._class_of[node] = self._classes.setdefault(level, [])
            self._class_of[node].append((0, 0, node))
        self._taken = dict.fromkeys(byte_s, 0.0)  # spans for each worker, which spreads ties

    def free_s(self, node: int) -> float:
        return self._free_s[node][0]

    def least_loaded(self) -> list[int]:
        """One node of each class."""
        for heap in self._classes.values():
            while heap[0][1] != self._taken[heap[0][2]]:
                heapq.heappop(heap)
        return [heap[0][2] for heap in self._classes.values()]

    def occupy(self, node: int, until_s: float) -> None:
        heapq.heapreplace(self._free_s[node], until_s)
        self._taken[node] += 1 / len(self._free_s[node])
        heapq.heappush(self._class_of[node], (self.free_s(node), self._taken[node], node))
