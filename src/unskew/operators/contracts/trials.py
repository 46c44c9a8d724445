"""A trial runs a step's functions on slices of one small group."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from unskew.operators.contracts.samples import Effort

# A function that gives more than this for a small group may never end.
MOST_RECORDS = 10_000
MOST_BYTES = 16 << 20
# Floats may differ by this share of the scale of the inputs and results.
TOLERANCE = 1e-6
NARROW_TOLERANCES = {"float32": 1e-4, "float16": 5e-2}
# More distinct values than this make a group no better at showing a fault.
_VARIED = 8

# The values of each slice, by their numbers in the group.
Slicing = Sequence[Sequence[int]]


class Inconclusive(Exception):
    """The trial can tell nothing about the contract."""


class Result(NamedTuple):
    records: list[Any]
    # What the slices gave on the way. Their rounding shows in the records.
    partials: list[Any]
    # Wider if narrow floats were seen that the records do not show.
    tolerance: float = TOLERANCE


class Trial:
    key: Any
    count: int
    # The contract, as the error states it.
    rule = "merge must give the same result for every slicing"
    # Whether results that differ in anything but a number may still reduce to the same.
    is_form_free = False
    # Whether the order of equal results may depend on the slicing.
    may_have_ties = True

    def run(self, slicing: Slicing) -> Result:
        """Each call gets fresh copies of its values, since it may change them."""
        raise NotImplementedError

    def opened(self, result: Result) -> Result:
        """Returns the result with Python values as its records, if `run` gave something cheaper."""
        return result

    def values(self) -> list[Any]:
        raise NotImplementedError

    def with_numbers(self, change: Callable[[Any], Any]) -> "Trial":
        """The same trial with each int and float of the values changed."""
        raise NotImplementedError


class Candidate(NamedTuple):
    trials: list[Trial]
    distinct_values: int
    is_hot: bool


def best_trials(candidates: Iterable[Candidate], effort: Effort) -> list[Trial]:
    """Picks hot keys first, then the groups with the most distinct values. Ties keep order."""
    usable = (
        candidate for candidate in candidates if candidate.trials and candidate.trials[0].count > 1
    )
    ranked = sorted(
        usable,
        key=lambda candidate: (not candidate.is_hot, -min(candidate.distinct_values, _VARIED)),
    )
    return [trial for candidate in ranked[: effort.groups] for trial in candidate.trials]


def is_equal(first: Any, second: Any) -> bool:
    try:
        return (first == second) is True
    except Exception:  # from an array inside them, say
        return False
