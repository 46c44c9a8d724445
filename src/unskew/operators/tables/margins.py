"""The rows around a slice of a group that are needed to work out the slice's results.

the group   |...........|===========|...........|
one slice          [----|===========|--]          the margins' results are dropped
"""

from bisect import bisect_left
from typing import NamedTuple

from unskew.operators.tables.distances import times_of
from unskew.operators.tables.group_rows import GroupRows

# A slice has this many times its margins' rows, so that little work is repeated.
_OVER_MARGINS = 4


class Reach(NamedTuple):
    """How far one margin reaches: these rows, and this far in the units of the time column."""

    rows: int = 0
    time: float | None = None


class Margins:
    def __init__(self, rows: GroupRows, back: Reach, ahead: Reach, time: str | None) -> None:
        self._rows, self._back, self._ahead, self._time = rows, back, ahead, time

    def shortest_slice(self) -> int:
        """The margins of a few rows stand for all, since a duration holds any number of rows."""
        rows_at = (len(self._rows) * eighth // 8 for eighth in range(1, 8))
        margins = sorted(self.stop(row) - self.start(row) for row in rows_at)
        return max(1, _OVER_MARGINS * margins[len(margins) // 2])

    def start(self, start: int) -> int:
        """Where the margin before this row starts."""
        rows, time = self._back
        by_time = 0 if time is None else self._rows_within(time, start, -1, start)
        return max(0, start - max(rows, by_time))

    def stop(self, stop: int) -> int:
        """Where the margin stops that follows the rows up to this one."""
        rows, time = self._ahead
        by_time = (
            0 if time is None else self._rows_within(time, stop - 1, 1, len(self._rows) - stop)
        )
        return min(len(self._rows), stop + max(rows, by_time))

    def _rows_within(self, reach: float, row: int, step: int, most: int) -> int:
        """How many of the `most` rows on one side of this one are within reach of its time."""
        if (time := self._time_at(row)) is None:
            return 0

        def is_beyond(number: int) -> bool:
            other = self._time_at(row + step * (number + 1))
            return other is None or abs(other - time) > reach

        # It doubles its steps, so that it reads no blocks far outside the margin.
        within = 0
        while 2 * within < most and not is_beyond(2 * within):
            within = 2 * within + 1
        return bisect_left(range(most), True, within, min(most, 2 * within), key=is_beyond)

    def _time_at(self, row: int) -> float | None:
        [time], [is_there] = times_of(self._rows.table(row, row + 1)[self._time])
        return time.item() if is_there else None
