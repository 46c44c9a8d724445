"""Tells a broken contract from the innocent causes of unequal results."""

import math
import re
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from random import Random
from typing import Any

from unskew.operators.contracts.comparison import (
    Comparison,
    Leaves,
    is_inexact,
    is_number,
    leaves_of,
    magnitude,
)
from unskew.operators.contracts.ties import Ties
from unskew.operators.contracts.trials import Inconclusive, Result, Slicing, Trial

# A coin then agrees with itself, whole and sliced, once in a trillion times.
_REPEATS = 20
_NUDGES = 12
_SHOWN = 200
_NO_ROW = object()


class Mismatch:
    """The results of a group, whole and sliced, which Python's `==` finds unequal."""

    def __init__(self, trial: Trial, slicing: Slicing, whole: Result, sliced: Result) -> None:
        self._trial, self._slicing, self._undivided = trial, slicing, [range(trial.count)]
        self._results = trial.opened(whole), trial.opened(sliced)
        self._whole, self._sliced = (Leaves(result.records) for result in self._results)

    def fault(self) -> str | None:
        """Describes the difference, if only a broken contract explains it."""
        whole, sliced = self._whole, self._sliced
        if Comparison(self._results[0].tolerance).differing_indexes(whole, sliced) == []:
            return None
        comparison = self._comparison()
        if comparison.differing_indexes(whole, sliced) == []:
            comparison = self._without_large_inputs(comparison)
        indexes = comparison.differing_indexes(whole, sliced)
        if indexes == [] or self._differs_in_form(indexes) or self._differs_in_last_digits(indexes):
            return None
        if (
            self._is_random(repeats=1)
            or (
                self._trial.may_have_ties
                and Ties(self._trial, comparison, *self._results).explain_difference()
            )
            or self._is_rounding(comparison, indexes)
            or self._is_random(_REPEATS)
        ):
            raise Inconclusive  # other cuts would cost as many calls to find the same
        return self._described(comparison)

    def _pairs(self, indexes: list[int] | None = None) -> list[tuple[Any, Any]]:
        pairs = list(zip(self._whole.values, self._sliced.values, strict=False))
        return pairs if indexes is None else [pairs[index] for index in indexes]

    def _comparison(self) -> Comparison:
        inputs, key = Leaves(self._trial.values()), Leaves(self._trial.key).values
        outputs = [
            self._whole,
            self._sliced,
            *(Leaves(result.partials) for result in self._results),
        ]
        floats = (
            x for leaves in outputs for x in leaves.values if type(x) is float and x not in key
        )
        tolerances = [leaves.tolerance for leaves in (inputs, *outputs)]
        tolerance = max(*tolerances, *(result.tolerance for result in self._results))
        return Comparison(tolerance, max(magnitude(inputs.values), magnitude(floats)))

    def _without_large_inputs(self, comparison: Comparison) -> Comparison:
        """A column of ids or times must not set the scale for a mean that makes no use of it."""
        strict = Comparison(comparison.tolerance)
        if not (indexes := strict.differing_indexes(self._whole, self._sliced)):
            return comparison
        pairs = [pair for pair in self._pairs(indexes) if is_inexact(*pair)]
        first, second = max(pairs, key=lambda pair: abs(pair[0] - pair[1]) / magnitude(pair))
        limit = abs(first - second) / comparison.tolerance
        trial = self._trial.with_numbers(
            lambda number: number if abs(number) < limit else 0 * number
        )
        results = trial.run(self._undivided), trial.run(self._slicing)
        smaller = Mismatch(trial, self._slicing, *results)
        return smaller._comparison() if (first, second) in smaller._pairs() else comparison

    def _differs_in_form(self, indexes: list[int] | None) -> bool:
        if not self._trial.is_form_free:
            return False
        values = [value for result in self._results for _, value in result.records]
        if indexes is None or any(map(_may_be_list, values)):
            return True
        leaves = (leaf for pair in self._pairs(indexes) for leaf in pair)
        return not all(is_number(leaf) or isinstance(leaf, timedelta) for leaf in leaves)

    def _differs_in_last_digits(self, indexes: list[int] | None) -> bool:
        """`round(mean, 2)` may go either way from a half."""
        return indexes is not None and all(_are_neighbours(*pair) for pair in self._pairs(indexes))

    def _is_random(self, repeats: int) -> bool:
        """The undivided call comes last, so that it shows a clock that has moved on."""
        expected = (self._slicing, self._sliced), (self._undivided, self._whole)
        return any(
            leaves_of(self._trial, slicing).values != leaves.values
            for _ in range(repeats)
            for slicing, leaves in expected
        )

    def _is_rounding(self, comparison: Comparison, indexes: list[int] | None) -> bool:
        """Whether negligible changes to the floats change as much, as in `int(sum(values))`."""
        if not any(map(_is_fraction, Leaves(self._trial.values()).values)):
            return False
        left = set(indexes or [-1])
        for trial in self._nudged(comparison.tolerance / 10):
            for slicing, leaves in (self._undivided, self._whole), (self._slicing, self._sliced):
                changed = comparison.differing_indexes(leaves, leaves_of(trial, slicing))
                if changed is None or not (left := left - set(changed)):
                    return True
        return False

    def _nudged(self, share: float) -> Iterator[Trial]:
        for seed in range(_NUDGES):
            yield self._trial.with_numbers(partial(_nudge, share, seed))

    def _described(self, comparison: Comparison) -> str:
        whole, sliced = (result.records for result in self._results)
        rows = enumerate(zip_longest(whole, sliced, fillvalue=_NO_ROW), 1)
        number, pair = next(
            (number, pair)
            for number, pair in rows
            if any(record is _NO_ROW for record in pair)
            or comparison.differing_indexes(*map(Leaves, pair)) != []
        )
        first, second = ("nothing" if record is _NO_ROW else repr(record) for record in pair)
        cuts = ", ".join(str(numbers[0]) for numbers in self._slicing[1:])
        row = f"as row {number}, " if max(len(whole), len(sliced)) > 1 else ""
        first, second = _around_difference(first, second)
        return (
            f"{self._trial.count} values give{',' if row else ''} {row}{first} whole, "
            f"but {second} when cut after {cuts}"
        )


def _may_be_list(value: Any) -> bool:
    """Text may hold items, which the real `reduce` takes apart again, unless it is one float."""
    if isinstance(value, str):
        return not re.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?", value)
    return isinstance(value, bytes)


def _are_neighbours(first: Any, second: Any) -> bool:
    """Whether two floats differ by one in the last of their few decimals."""
    if not is_inexact(first, second):
        return False
    digits = max(
        -int(Decimal(repr(number)).normalize().as_tuple().exponent) for number in (first, second)
    )
    return digits > 0 and math.isclose(abs(first - second), 10.0**-digits, rel_tol=1e-3)


def _is_fraction(number: Any) -> bool:
    return isinstance(number, float) and math.isfinite(number) and not number.is_integer()


def _nudge(share: float, seed: int, number: Any) -> Any:
    """Moves a float a little: up for seed 0, down for 1, and otherwise either way.

    Equal numbers stay equal.
    """
    if not _is_fraction(number):
        return number
    direction = (1, -1)[seed] if seed < 2 else Random(f"{seed} {number}").uniform(-1, 1)
    return number + abs(number) * share * direction


def _around_difference(first: str, second: str) -> tuple[str, str]:
    """Long rows are shortened so that the difference still shows."""
    pairs = enumerate(zip_longest(first, second))
    at = next((index for index, (one, other) in pairs if one != other), 0)
    start = 0 if at < _SHOWN * 3 // 4 else at - _SHOWN // 2

    def shown(text: str) -> str:
        return (
            "..." * bool(start)
            + text[start : start + _SHOWN]
            + "..." * (len(text) > start + _SHOWN)
        )

    return shown(first), shown(second)
