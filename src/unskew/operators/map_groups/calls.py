"""Some calls that are due to a table's group function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field
from time import perf_counter
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unskew.columns.values import shown_value
from unskew.frozen import frozen
from unskew.operators.conversions import records_of
from unskew.operators.locations import KeyLocation

if TYPE_CHECKING:
    from unskew.operators.guards.rejections import Rejection
    from unskew.operators.guards.steps import StepGuard

# The indexes of the user's two functions in `MapGroups.functions`.
FN, MERGE = 0, 1


@frozen(eq=False, kw_only=True)
class Calls:
    keys: pa.Table  # a row for each group
    # For each call, its group's number and the arguments for `view`, such as a start and a stop.
    row_ranges: Iterable[tuple[int, Sequence[Any]]]
    # Makes what the user's function gets.
    view: Callable[..., Any]
    # Is told the group and the seconds of each call that is the task's slowest so far.
    on_slowest: Callable[[int, float], None] | None = None
    # Once they are over: how many of them a cut has taken.
    given_up: Callable[[], int] = int

    # The rest is for a guard. `first` is the ordinal of the first group among the task's.
    first: int = 0
    # As `view`, after a try that may have changed the rows. None if they cannot be read again.
    fresh_view: Callable[..., Any] | None = None
    counts_groups: bool = True  # or else other calls on the same groups do
    has_output: bool = False  # whether earlier calls on its group have given any
    is_guess: bool = False  # which may fail without harm
    defers_rejects: bool = False  # to whoever finishes the group
    # For calls on parts of groups: the first and the last row of each, which a reject shows.
    ends: Callable[[int], Iterable[pa.Table]] | None = None
    rejected: "dict[int, Rejection]" = field(default_factory=dict)  # by group

    def reject(self, guard: "StepGuard", group: int, rejection: "Rejection") -> None:
        self.rejected[group] = rejection
        if not self.defers_rejects:
            ends = (records_of(row)[0] for row in self.ends(group)) if self.ends else ()
            shown = dict(zip(["first", "last"], ends, strict=False))
            guard.reject(rejection, key_location(self.keys, group), **shown)


class CallTimer:
    """Finds the slowest of a task's calls, with one look at the clock for each."""

    __slots__ = ("_began_s", "_slowest_s")

    def __init__(self) -> None:
        self._began_s = self._slowest_s = 0.0

    def start(self) -> None:
        self._began_s = perf_counter()

    def lap(self, group: int, on_slowest: Callable[[int, float], None]) -> None:
        """One call has ended, and the next begins."""
        now_s = perf_counter()
        seconds, self._began_s = now_s - self._began_s, now_s
        if seconds > self._slowest_s:
            self._slowest_s = seconds
            on_slowest(group, seconds)

    def is_slowest(self, seconds: float) -> bool:
        """For a call that was timed otherwise."""
        before_s, self._slowest_s = self._slowest_s, max(self._slowest_s, seconds)
        return seconds > before_s


def key_of(keys: pa.Table, group: int) -> Any:
    """Returns a group's key as messages and reports show it."""
    key = tuple(shown_value(column[group]) for column in keys.columns)
    return key[0] if len(key) == 1 else key


def key_location(keys: pa.Table, group: int) -> KeyLocation:
    return KeyLocation(key_of(keys, group), tuple(keys.column_names))
