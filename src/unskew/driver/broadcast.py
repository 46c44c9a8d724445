"""A join with a small side needs no shuffle: each task of the larger side looks its keys up."""

import os
from collections.abc import Sequence

from unskew.driver.spooling import reread, store
from unskew.driver.task_inputs import NodeOutput, TaskInput, cost_of_inputs
from unskew.driver.task_runner import TaskRunner
from unskew.operators.join.spec import LEFT, RIGHT, BroadcastJoin, JoinSpec
from unskew.shuffle.spools import Spool

_LARGEST_BROADCAST = 16 << 20
# Of a worker's memory, which holds a broadcast side with its index, and pairs as Python's objects.
_BROADCAST_SHARE = 1 / 16
_ALL_BROADCASTS_SHARE = 1 / 8
_GROWTH_OF_PAIRS = 4


def try_broadcast(
    tasks: TaskRunner, spec: JoinSpec, sides: list[NodeOutput]
) -> Sequence[TaskInput] | None:
    """The joined records, or None. A side that it has stored is replaced by what was stored."""
    if (side := tasks.decide("small side", lambda: _small_side(tasks, spec, sides))) is None:
        return None
    probing, folder = sides[1 - side], tasks.new_folder()
    stored = store(tasks, sides[side], folder)
    sides[side] = reread(tasks, stored)
    if tasks.decide("broadcast", lambda: stored.size <= _largest(tasks.memory, spec, probing)):
        small = stored.spools or [Spool.empty(os.path.join(folder, "none"))]
        return probing.then(BroadcastJoin(spec, small, side)).inputs
    return None


def _small_side(tasks: TaskRunner, spec: JoinSpec, sides: Sequence[NodeOutput]) -> int | None:
    """One that looks small enough to broadcast. A job that says how to shuffle gets a shuffle."""
    costs = [cost_of_inputs(side.inputs) for side in sides]
    side = min((RIGHT, LEFT), key=lambda side: (not spec.may_broadcast(side), costs[side]))
    is_free = tasks.options.partitioner == "auto" and tasks.options.reducers is None
    # A much smaller side that is streamed would leave too few tasks for the larger one's output.
    largest = min(2 * _largest(tasks.memory, spec, sides[1 - side]), 4 * costs[1 - side])
    return side if is_free and costs[side] <= largest and spec.may_broadcast(side) else None


def _largest(memory: int, spec: JoinSpec, probing: NodeOutput) -> float:
    """Joins in a row fuse into one task, which holds all their sides."""
    room = memory * _ALL_BROADCASTS_SHARE - max(map(_held_by, probing.inputs), default=0)
    return min(_LARGEST_BROADCAST, memory * _BROADCAST_SHARE, room) / _growth(spec)


def _growth(spec: JoinSpec) -> int:
    return 1 if spec.gives_tables else _GROWTH_OF_PAIRS


def _held_by(task_input: TaskInput) -> int:
    probes = (operator for operator in task_input.operators if isinstance(operator, BroadcastJoin))
    return sum(spool.size * _growth(probe.spec) for probe in probes for spool in probe.small)
