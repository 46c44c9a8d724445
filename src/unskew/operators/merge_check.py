"""`check_merge`: tries forced cuts on some groups, to see that their result stays the same."""

import cmath
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any

from unskew.errors import RecordError
from unskew.operators.counters import uncounted
from unskew.shuffle.values import pack, unpack

# A larger group is tried on its first values.
MOST_VALUES = 1000
_MOST_BYTES = 1 << 20
# A task tries its first groups, its large ones, and then one in so many.
_FIRST_GROUPS = 32
_ONE_IN = 64
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}

Bounds = Sequence[tuple[int, int]]


class Picker:
    """Chooses the groups to try."""

    def __init__(self) -> None:
        self._seen = 0

    def picks(self, count: int) -> bool:
        self._seen += count > 1
        is_due = self._seen <= _FIRST_GROUPS or self._seen % _ONE_IN == 0
        return count > 1 and (is_due or count >= MOST_VALUES)


def checked_groups(
    groups: Iterator[tuple[Any, Iterator[Any]]],
    result_of: Callable[[Any, Sequence[list[Any]]], list[Any]],
) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The same groups. `result_of` reduces each of a key's slices, and merges the results."""

    def sliced(key: Any, packed: bytes, bounds: Bounds) -> list[Any]:
        values = unpack(packed)  # afresh, since the functions may change them
        return result_of(key, [values[start:stop] for start, stop in bounds])

    picker = Picker()
    for key, values in groups:
        packed, count = pack(values, MOST_VALUES, _MOST_BYTES)
        if picker.picks(count):
            check_cuts(count, partial(sliced, key, packed))
        yield key, chain(unpack(packed), values)


def check_cuts(count: int, result_of: Callable[[Bounds], list[Any]]) -> None:
    """`result_of` gets the start and the stop of each slice of `count` values."""
    tried = [(count // 2,), (1,), (count - 1,), tuple(range(1, min(count, 8)))]
    with uncounted():
        whole = result_of([(0, count)])
        for cuts in dict.fromkeys(tried):
            sliced = result_of(list(pairwise((0, *cuts, count))))
            if not _same(whole, sliced):
                raise RecordError(
                    f"check_merge failed: {count} values give {whole!r:.200} whole, but "
                    f"{sliced!r:.200} when cut after {', '.join(map(str, cuts))}; "
                    "merge must give the same result for every slicing"
                )


def _same(first: Any, second: Any, tolerance: float = 1e-9) -> bool:
    """Equality, but for the rounding of floats."""
    if hasattr(first, "tolist") and hasattr(second, "tolist"):
        tolerance = _TOLERANCES.get(str(getattr(first, "dtype", "")), tolerance)
        first, second = first.tolist(), second.tolist()
    if isinstance(first, float | complex) and isinstance(second, float | complex):
        both_nan = cmath.isnan(first) and cmath.isnan(second)
        return both_nan or cmath.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance)
    if isinstance(first, tuple | list) and type(first) is type(second):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(_same(*pair, tolerance) for pair in pairs)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    with suppress(ValueError):  # from an array inside them
        if (first == second) is True:
            return True
    if type(first) is type(second) and not callable(first):
        # What pickle would store: the attributes or slots, and a container's items after them.
        ours, theirs = (one.__reduce_ex__(2) for one in (first, second))
        if isinstance(ours, tuple) and ours[2:3] not in ((), (None,)) and not any(ours[3:]):
            return _same(ours[1:3], theirs[1:3])
    return pickle.dumps(first) == pickle.dumps(second)
