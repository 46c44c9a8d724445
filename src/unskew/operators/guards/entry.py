"""Gives an operator its guard, and its function in a form that any thread can call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from unskew.lazy import LazyModule
from unskew.operators.base import Operator
from unskew.operators.context import TaskContext
from unskew.operators.fault_tolerance import BEAT_S, CallLost
from unskew.operators.guards.steps import StepGuard, TaskGuard

if TYPE_CHECKING:
    from unskew.operators import event_loop
    from unskew.operators.guards import concurrency as concurrency
else:
    # Threads and asyncio are slow to import, and few steps wait.
    concurrency = LazyModule("unskew.operators.guards.concurrency")
    event_loop = LazyModule("unskew.operators.event_loop")

# In heartbeats. A coroutine is cancelled at its time, and its worker is killed only if that fails.
_ASYNC_GRACE = round(1 / BEAT_S)


def guard_of(operator: Operator, context: TaskContext) -> StepGuard:
    context.guard = context.guard or TaskGuard.unwatched(context)
    return context.guard.step(operator.step or operator.name)


@contextmanager
def trial_calls(operator: Operator, context: TaskContext, calls: int) -> Iterator[None]:
    """Around so many calls whose failure is harmless. If they have cost a worker, it raises."""
    if context.guard is None:
        yield
        return
    guard = context.guard.step(f"a trial of {operator.step}")
    guard.reach(1)
    if guard.setbacks and len(guard.setbacks) > (guard.setbacks[-1].kind == "died"):
        raise CallLost(guard.setbacks[-1].error)
    spare_beats = (calls - 1) * (context.guard.tolerance.timeout_s or 0) / BEAT_S
    guard.mark.begin(guard.id, 0, 1, None, -int(spare_beats))
    try:
        yield
    finally:
        guard.mark.end()


def awaiting(
    function: Callable[..., Any], operator: Operator, context: TaskContext
) -> Callable[..., Any]:
    """It waits for a coroutine, so only a function with `concurrency` may return one."""
    if operator.concurrency is None:
        return function

    def start() -> "event_loop.EventLoop":
        return event_loop.EventLoop(context.clock_s, context.is_inline)

    timeout_s = context.guard.tolerance.timeout_s if context.guard else None

    def call(*arguments: Any) -> Any:
        result = function(*arguments)
        is_async = hasattr(type(result), "__await__") or hasattr(type(result), "__anext__")
        return (
            context.instances.event_loop(start).awaited(result, timeout_s) if is_async else result
        )

    return call


def pool_of(operator: Operator, guard: StepGuard) -> "concurrency.CallPool | None":
    """None if the task's own thread makes the calls."""
    is_watched = operator.is_async and guard.task.tolerance.timeout_s is not None
    if guard.task.context.is_inline or ((operator.concurrency or 1) == 1 and not is_watched):
        return None
    grace = _ASYNC_GRACE if operator.is_async else 0
    return concurrency.CallPool(guard, operator.concurrency or 1, grace)
