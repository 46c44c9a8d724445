"""Sizes the batches of a function whose rows may be few and costly, as after a filter."""

import sys

# A call should take this share of all the calls before it, and at least this long.
_CALL_SHARE, _SHORTEST_CALL_S = 1 / 12, 0.03
# It should also take this many times what a call costs however few its rows.
_OVER_FIXED_COST = 8
_GROWTH = 8


class BatchPacer:
    """Starts with one row. It takes a call to cost a fixed time, and a time for each row."""

    def __init__(self, most: int = 1) -> None:
        self.most = most
        self._total_s = 0.0
        self._smallest: tuple[int, float] | None = None  # a call's rows, and its time

    @classmethod
    def unbounded(cls) -> "BatchPacer":
        return cls(sys.maxsize)

    def note(self, rows: int, took_s: float) -> None:
        if not rows or self.most == sys.maxsize:
            return
        self._total_s += took_s
        fewest, least_s = self._smallest = min(self._smallest or (rows, took_s), (rows, took_s))
        call_s = max(_SHORTEST_CALL_S, self._total_s * _CALL_SHARE)
        if rows > fewest:
            row_s = max(1e-12, (took_s - least_s) / (rows - fewest))
            call_s = max(call_s, _OVER_FIXED_COST * (least_s - fewest * row_s))
            fitting = call_s / row_s
        elif self._total_s == took_s > call_s:  # the first call may have paid for imports
            fitting = rows
        else:  # only a larger call can tell the two costs apart
            fitting = rows * max(2, call_s / max(1e-9, took_s))
        # A short batch, such as the last of a task, says nothing against a larger one.
        least = self.most if rows < self.most and took_s <= max(call_s, 2 * least_s) else 1
        self.most = max(least, int(min(fitting, _GROWTH * rows)))
