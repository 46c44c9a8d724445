"""Reads a worker's marks, to tell which call has hung or has killed it.

A call that hangs or kills its worker cannot be retried or rejected where it is. Its attempt ends in
a setback, which names the call by the mark that was written before it. The next attempt is told the
task's setbacks, and treats those calls as failed. An earlier step may give other records that time,
so a setback has a digest of its record, and a death counts only when it has happened twice.
"""

from unskew.node.heartbeat import Heartbeat, MarkedCall
from unskew.operators.fault_tolerance import Setback, SetbackKind, timeout_text

# A listener that has been silent for this share of the timeout has been kept from the GIL.
_BLOCKED_SHARE = 0.5


def overdue_call(heartbeat: Heartbeat, attempt: int, timeout_s: float) -> Setback | None:
    status = heartbeat.read()
    calls = heartbeat.calls() if status.attempt == attempt else []
    if (call := max(calls, key=lambda each: each.age_s, default=None)) is None:
        return None
    if call.age_s < timeout_s:
        return None
    # A call that holds the GIL or blocks the event loop stops the others, and the oldest with them.
    is_oldest = call.is_in_threads and status.unreported_s < _BLOCKED_SHARE * timeout_s
    count = 1 if is_oldest else call.count
    return _setback("timed out", timeout_text(timeout_s), call, count)


def fatal_calls(heartbeat: Heartbeat, attempt: int, cause: str) -> tuple[Setback, ...]:
    calls = heartbeat.calls() if heartbeat.read().attempt == attempt else []
    error = f"WorkerError: its worker {cause}"
    return tuple(_setback("died", error, call, call.count) for call in calls)


def _setback(kind: SetbackKind, error: str, call: MarkedCall, count: int) -> Setback:
    identity = {"step": call.step, "first": call.first, "count": count, "digest": call.digest}
    return Setback(kind=kind, error=error, traceback="", **identity)
