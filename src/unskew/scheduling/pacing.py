"""How often the coordinator looks at its attempts and hears from its nodes.

A small cluster is watched closely, since a steal there pays within milliseconds. A large one is
watched less often, or the watching would leave the coordinator no time for commits.
"""

SHORTEST_TICK_S = 0.025
_LONGEST_TICK_S = 3.0
_ATTEMPTS_SEEN_PER_S = 2560
_MANY_ATTEMPTS, _ATTEMPTS_SEARCHED_PER_S = 256, 5000
_SHORTEST_REPORT_WAIT_S = 0.05
_REPORTS_PER_S = 50
_LONGEST_WAIT_SHARE = 0.75  # of the deadline
_LINGERS_PER_WAIT = 16
# A longer gap means that this process was suspended, which says nothing about the others.
LONGEST_STEP_S = 0.5
# Up to this many attempts, every commit is an occasion to look at them all.
FEW_ATTEMPTS = 64
# Beyond this many, nodes have queues of their own, and their orders and reports go in batches.
FEW_NODES = 16


def is_large(nodes: int) -> bool:
    return nodes > FEW_NODES


def tick_s(attempts: int) -> float:
    return min(_LONGEST_TICK_S, max(SHORTEST_TICK_S, attempts / _ATTEMPTS_SEEN_PER_S))


def search_interval_s(attempts: int) -> float:
    """The least time between two searches for stragglers."""
    return attempts / _ATTEMPTS_SEARCHED_PER_S if attempts > _MANY_ATTEMPTS else 0


def linger_s(report_wait_s: float) -> float:
    """How long a node of a large cluster holds urgent news back, in case more follows."""
    return report_wait_s / _LINGERS_PER_WAIT


def report_wait_s(nodes: int, deadline_s: float) -> float:
    """How long a busy node with no urgent news waits. It is dead once it is `deadline_s` late."""
    wait_s = min(nodes / _REPORTS_PER_S, deadline_s * _LONGEST_WAIT_SHARE)
    return max(_SHORTEST_REPORT_WAIT_S, wait_s if is_large(nodes) else 0)
