"""Finds the differences that a function leaves to chance: ties, and the order of a set's items.

It shuffles the group and makes undivided calls. What changes with a shuffle, without simply
following the input's order, was never fixed by the function.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise
from random import Random
from typing import Any

from unskew.operators.contracts.comparison import (
    Comparison,
    LeafColumn,
    Leaves,
    is_number,
    leaves_of,
)
from unskew.operators.contracts.trials import Result, Trial

_SHUFFLES = 16
# Of a hundred tied values that compete for 99 places, each is seldom the one left out.
_MOST_SHUFFLES = 400
_SUBSETS = 32
# A set is hardly ever sorted by chance if it has this many items.
_LEAST_SORTED = 8
_LARGEST_SET = 1 << 16


class Ties:
    def __init__(self, trial: Trial, comparison: Comparison, whole: Result, sliced: Result) -> None:
        self._trial, self._comparison = trial, comparison
        self._lengths = len(whole.records), len(sliced.records)
        self._whole, self._sliced = Leaves(whole.records), Leaves(sliced.records)
        self._lost = comparison.lacking(self._whole, self._sliced)
        self._gained = comparison.lacking(self._sliced, self._whole)
        self._random, self._key = Random(0), set(Leaves(trial.key).values)
        self._inputs = [set(Leaves(value).values) - {None} for value in trial.values()]
        self._all_inputs = set().union(*self._inputs)

    def explain_difference(self) -> bool:
        if self._lengths[0] != self._lengths[1]:
            return False
        if not self._lost and not self._gained:
            return self._is_order_free()
        # With a record for each value, nothing was chosen.
        is_choice = self._lengths[0] != self._trial.count and all(
            map(self._has_input, (self._lost, self._gained))
        )
        return is_choice and (self._is_tie() or self._is_tie_in_set())

    def _has_input(self, leaves: list[Any]) -> bool:
        return not self._all_inputs.isdisjoint(leaves)

    def _shuffle(self) -> tuple[list[int], Leaves]:
        order = self._random.sample(range(self._trial.count), self._trial.count)
        return order, leaves_of(self._trial, [order])

    @cached_property
    def _shuffled(self) -> list[tuple[list[int], Leaves]]:
        return [self._shuffle() for _ in range(_SHUFFLES)]

    def _is_order_free(self) -> bool:
        whole, sliced = self._whole, self._sliced
        if whole.values == sliced.values or sorted(whole.depths) != sorted(sliced.depths):
            return False  # it is the nesting that differs
        if self._follows_input():
            return any(map(_may_all_collide, self._reordered_columns()))
        return not self._is_sorted() or any(map(_may_come_from_set, self._reordered_columns()))

    def _is_tie(self) -> bool:
        """Whether shuffles displace all that was lost, and only ever for other input values."""
        lacking, whole = self._comparison.lacking, self._whole
        gains = [lacking(leaves, whole) for _, leaves in self._shuffled]
        if not all(self._has_input(gained) for gained in gains if gained) or self._follows_input():
            return False
        more = iter(self._shuffle, None) if any(gains) else ()
        shuffled = islice(chain(self._shuffled, more), _MOST_SHUFFLES)
        return self._displace_lost(leaves for _, leaves in shuffled)

    def _is_tie_in_set(self) -> bool:
        """A set's order changes little with a shuffle, but much with its size."""
        contested = {leaf for leaf in self._lost + self._gained if isinstance(leaf, str)}
        if not self._has_input(list(contested)):
            return False
        needed = set(self._whole.values + self._sliced.values) - set.intersection(*self._inputs)
        needed = {leaf for leaf in needed if isinstance(leaf, str)}

        def subset(share: float) -> list[int]:
            values = enumerate(self._inputs)
            kept = [n for n, leaves in values if leaves & needed or self._random.random() < share]
            return self._random.sample(kept, len(kept))

        subsets = (subset(number / _SUBSETS) for number in range(_SUBSETS))
        results = (leaves_of(self._trial, [numbers]) for numbers in subsets)
        return not self._follows_input() and self._displace_lost(results, needs_all=False)

    def _displace_lost(self, results: Iterator[Leaves], needs_all: bool = True) -> bool:
        left = set(self._lost)
        for leaves in results:
            left -= set(self._comparison.lacking(self._whole, leaves))
            if not left or (not needs_all and left != set(self._lost)):
                return True
        return False

    def _follows_input(self) -> bool:
        """Whether each differing leaf comes from one position in the input, as a `first` does."""
        whole, sliced = self._whole.values, self._sliced.values
        results = [leaves.values for _, leaves in self._shuffled]
        if any(len(result) != len(whole) for result in [sliced, *results]) or self._may_all_tie():
            return False
        moving = [
            index
            for index, leaf in enumerate(whole)
            if leaf != sliced[index] and any(result[index] != leaf for result in results)
        ]
        return bool(moving) and all(map(self._has_one_source, moving))

    def _has_one_source(self, index: int) -> bool:
        return any(
            all(leaves.values[index] in self._inputs[order[at]] for order, leaves in self._shuffled)
            for at in range(self._trial.count)
        )

    def _may_all_tie(self) -> bool:
        """Equal scores follow the input too. They are in every value, or in every result."""
        in_values = set.intersection(*self._inputs)
        in_results = set.intersection(*(set(leaves.values) for _, leaves in self._shuffled))
        keys = {leaf for leaf in self._key if self._whole.values.count(leaf) <= self._lengths[0]}
        scores = in_values | (in_results - self._all_inputs - keys)
        return any(map(is_number, scores)) or len(set(map(frozenset, self._inputs))) < 3

    def _reordered_columns(self) -> Iterator[list[Any]]:
        whole = _by_column(self._whole)
        return (
            leaves for column, leaves in _by_column(self._sliced).items() if leaves != whole[column]
        )

    def _is_sorted(self) -> bool:
        """Whether a column is sorted in every undivided result, and not in the sliced one."""
        sliced = _by_column(self._sliced)
        return any(
            len(set(ordered)) >= _LEAST_SORTED
            and _is_monotonic(ordered)
            and not _is_monotonic(sliced[column])
            and all(_by_column(leaves)[column] == ordered for _, leaves in self._shuffled)
            for column, ordered in _by_column(self._whole).items()
        )


def _by_column(leaves: Leaves) -> dict[LeafColumn, list[Any]]:
    columns = defaultdict(list)
    for column, leaf in zip(leaves.columns, leaves.values, strict=True):
        columns[column].append(leaf)
    return columns


def _is_monotonic(leaves: Sequence[Any]) -> bool:
    try:
        return sorted(leaves) in (leaves, leaves[::-1])
    except TypeError:
        return False


def _may_all_collide(leaves: Sequence[Any]) -> bool:
    """Items that want the same slot of a set stay in the order in which they came."""
    return len({hash(leaf) % 256 for leaf in leaves}) < 4


def _may_come_from_set(leaves: Sequence[Any]) -> bool:
    """A set lists whole numbers by their low bits, but for those that collide."""
    are_whole = all(is_number(leaf) and leaf % 1 == 0 for leaf in leaves)
    if not are_whole or len(set(leaves)) < len(leaves):
        return False
    size = max(8, 1 << len(leaves).bit_length())
    while size <= _LARGEST_SET:
        slots = [hash(leaf) % size for leaf in leaves]
        collisions = len(slots) - len(set(slots))
        if sum(later < earlier for earlier, later in pairwise(slots)) <= 2 * collisions:
            return True
        size *= 2
    return False
