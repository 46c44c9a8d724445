"""Short groups that a task has read together, of which a cut may still take the uncalled ones.

Otherwise they would wait behind a slow call, however many workers were idle.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from operator import length_hint

from unskew.ranges.truncation import truncate


class WaitingGroups:
    def __init__(
        self,
        positions: Sequence[bytes],
        bounds: list[int],
        records: int,
        costs: tuple[float, float],
        read_s: float,
    ) -> None:
        """`bounds` are the groups' rows. The task had taken so many `records` before them.

        `costs` are what it had taken before and after them.
        """
        self.positions, self._bounds, self._records, self._costs = positions, bounds, records, costs
        self.read_s = read_s
        # A group is claimed by taking its number.
        self._numbers = list(range(len(positions)))
        self._claims = iter(self._numbers)

    @property
    def is_cut(self) -> bool:
        return len(self._numbers) < len(self.positions)

    @property
    def unclaimed(self) -> int:
        return length_hint(self._claims)

    @property
    def kept_records(self) -> int:
        """The task's in all, if it is cut here."""
        return self._records + self._bounds[len(self._numbers)]

    def claims(self, bounds: Sequence[int]) -> Iterator[int]:
        """Numbers the calls on these rows, which are its first groups or parts of those."""
        calls = len(bounds) - 1
        if calls < len(self._bounds) and self._bounds[calls] == bounds[-1]:
            return islice(self._claims, calls)
        starts = set(self._bounds)
        return takewhile(
            lambda call: bounds[call] not in starts or next(self._claims, None) is not None,
            range(calls),
        )

    def given_up(self, bounds: Sequence[int]) -> int:
        """How many of those calls a cut has taken."""
        return max(0, len(bounds) - 1 - bisect_left(bounds, self._bounds[len(self._numbers)]))

    def claim_rest(self) -> None:
        deque(self._claims, maxlen=0)

    def done(self) -> float:
        return self.cost_before(len(self._numbers) - self.unclaimed)

    def cost_before(self, group: int) -> float:
        before, after = self._costs
        return before + (after - before) * self._bounds[group] / self._bounds[-1]

    def first_to_give(self, share: float) -> int:
        unclaimed = self.unclaimed
        return max(1, len(self._numbers) - unclaimed + int(unclaimed * (1 - share)))

    def cut(self, first: int) -> int | None:
        """Gives up the groups from about this one, and returns which that was, if any."""
        count = len(self._numbers)
        kept = truncate(self._numbers, self._claims, first)
        return kept if kept < count else None
