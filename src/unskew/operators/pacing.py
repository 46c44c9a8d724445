"""Sizes a task's claims: large enough to be cheap, and small enough to leave something to cut."""

from unskew.operators.context import TaskContext

_CLAIM_S = 0.03
_GROWTH = 8


class Pace:
    """Judges by how long the last claim kept the task busy, its later steps included."""

    def __init__(self, context: TaskContext, first: int = 1) -> None:
        self._clock_s, self._is_tracing = context.clock_s, context.is_tracing
        self._since_s = self._clock_s()
        self.most = 1 if self._is_tracing else first

    def note(self, taken: int) -> None:
        before_s, self._since_s = self._since_s, self._clock_s()
        speed_up = min(_GROWTH, _CLAIM_S / max(1e-9, self._since_s - before_s))
        if not self._is_tracing:
            self.most = max(int(taken * speed_up), self.most if speed_up >= 1 else 1)
