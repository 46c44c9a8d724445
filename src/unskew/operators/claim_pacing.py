"""Sizes a task's claims: large enough to be cheap, and small enough to leave something to cut."""

from unskew.operators.context import TaskContext

# A claim should take this share of the task's time left, within these bounds.
_CLAIM_SHARE = 1 / 12
_SHORTEST_CLAIM_S, _LONGEST_CLAIM_S = 0.03, 0.2
_GROWTH = 8
# A batch costs time for each column, however few its rows, which would fill a shorter claim.
_LEAST_COLUMN_S = 2e-4


class ClaimPacer:
    """Judges by how long the last claim kept the task busy, its later steps included."""

    def __init__(self, context: TaskContext, first: int = 1) -> None:
        self._context, self._since_s = context, context.clock_s()
        self.most = 1 if context.is_tracing else first

    def note(self, taken: int, columns: int = 0) -> None:
        context = self._context
        if context.is_tracing:
            return
        before_s, self._since_s = self._since_s, context.clock_s()
        done = context.reading.done() if context.reading else 0
        left_s = (self._since_s - context.started_s) * (context.source_cost - done) / max(1, done)
        claim_s = min(_LONGEST_CLAIM_S, max(_SHORTEST_CLAIM_S, left_s * _CLAIM_SHARE))
        claim_s = max(claim_s, columns * _LEAST_COLUMN_S)
        speed_up = min(_GROWTH, claim_s / max(1e-9, self._since_s - before_s))
        # A quick claim may have been cut short by another limit, so it never lowers this one.
        self.most = max(int(taken * speed_up), self.most if speed_up >= 1 else 1)
