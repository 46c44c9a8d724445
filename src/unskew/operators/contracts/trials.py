"""A trial runs a step's functions on slices of one small group."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from unskew.errors import RecordError
from unskew.operators.contracts.samples import Effort
from unskew.operators.counters import uncounted

# A function that gives more than this for a small group may never end.
MOST_RECORDS = 10_000
MOST_BYTES = 16 << 20
# Of the scale of the inputs and results.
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

    def run(self, slicing: Slicing) -> Result:
        """Each call gets fresh copies of its values, since it may change them."""
        raise NotImplementedError

    def opened(self, result: Result) -> Result:
        """With Python's values as its records, if `run` gives something cheaper."""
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


def most_telling(candidates: Iterable[Candidate], effort: Effort) -> list[Trial]:
    """Hot keys first, then the groups with the most distinct values, and ties in their order."""
    usable = (own for own in candidates if own.trials and own.trials[0].count > 1)
    ranked = sorted(usable, key=lambda own: (not own.is_hot, -min(own.distinct_values, _VARIED)))
    return [trial for own in ranked[: effort.groups] for trial in own.trials]


def check(trial: Trial, effort: Effort) -> None:
    fault = None
    # An exception proves nothing: the function may need a longer group. The job meets a real one.
    with uncounted(), suppress(Exception, SystemExit):
        fault = _fault(trial, effort)
    if fault is not None:
        raise RecordError(
            f"check_merge failed: {fault}; {trial.rule}. If it is meant to be approximate, "
            "pass check_merge=False"
        )


def _fault(trial: Trial, effort: Effort) -> str | None:
    whole = trial.run([range(trial.count)])
    for cuts in _cuts(trial.count, effort):
        slicing = [range(*bounds) for bounds in pairwise((0, *cuts, trial.count))]
        try:
            sliced = trial.run(slicing)
        except Exception:  # it may need longer slices, which other cuts give
            continue
        if not is_equal(whole.records, sliced.records):
            # Most jobs never get here, and would only pay for the imports.
            from unskew.operators.contracts.verdicts import Mismatch

            if (fault := Mismatch(trial, slicing, whole, sliced).fault()) is not None:
                return fault
    return None


def _cuts(count: int, effort: Effort) -> list[tuple[int, ...]]:
    """The slices are unequal, or a mean of means would be right."""
    tried: list[Iterable[int]] = [[count // 3], [1, count // 2, count - 1]]
    if effort.tries_many_cuts:
        tried += [[count // 2], [1], [count - 1], range(8), range(2, count, count // 16 + 3)]
    inner = (tuple(sorted({cut for cut in cuts if 0 < cut < count})) for cuts in tried)
    return list(filter(None, dict.fromkeys(inner)))


def is_equal(first: Any, second: Any) -> bool:
    try:
        return (first == second) is True
    except Exception:  # from an array inside them, say
        return False
