"""The trials of `reduce_by_key` and `reduce_groups`."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import reduce
from typing import Any

from unskew.operators.contracts.trials import (
    MOST_BYTES,
    MOST_RECORDS,
    Inconclusive,
    Result,
    Slicing,
    Trial,
    is_equal,
)
from unskew.operators.instances import Function
from unskew.operators.reduce_by_key import Fold
from unskew.operators.reduce_groups import GroupReducer, yielding
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.user_objects import has_flush_or_close
from unskew.shuffle.packing import value_under
from unskew.shuffle.values import pack, unpack


def pair_trials(operation: ShuffleOperator, key: Any, packed: list[bytes]) -> list[Trial]:
    return [kind(operation, key, packed) for kind in _kinds_of_trial(operation)]


def _kinds_of_trial(operation: ShuffleOperator) -> list[type["_PairTrial"]]:
    if isinstance(operation, Fold):
        return [] if has_flush_or_close(operation.op) else [_FoldTrial]
    assert isinstance(operation, GroupReducer)
    if operation.merger is None:
        return [] if has_flush_or_close(operation.combiner) else [_LoneCombineTrial]
    if any(map(has_flush_or_close, [operation.combiner, operation.reducer, operation.merger])):
        return []
    return [_CombineTrial, _MergeTrial] if operation.combines else [_MergeTrial]


class _PairTrial(Trial):
    """Values pass from call to call as bytes, as they do in a job."""

    def __init__(self, operation: Any, key: Any, packed: list[bytes]) -> None:
        self._operation, self.key, self._packed, self.count = operation, key, packed, len(packed)

    def values(self) -> list[Any]:
        return unpack(b"".join(self._packed))

    def with_numbers(self, change: Callable[[Any], Any]) -> Trial:
        changed = copy(self)
        changed._packed = [_packed([_with_numbers(value, change)]) for value in self.values()]
        return changed

    def _slices(self, slicing: Slicing) -> list[bytes]:
        return [b"".join(self._packed[number] for number in numbers) for numbers in slicing]

    def _combined(self, slicing: Slicing) -> list[bytes]:
        combine = self._operation.combiner
        return [
            self._call(combine, packed) if combine else packed for packed in self._slices(slicing)
        ]

    def _call(self, function: Function, values: bytes) -> bytes:
        """Calls a function on packed values, and packs the values of the pairs that it yields."""
        pairs = yielding(function, "")(self.key, iter(unpack(values)))
        return _packed(value_under(self.key, pair, "") for pair in pairs)

    def _merged(self, slices: list[bytes]) -> Result:
        reduced = b"".join(
            self._call(self._operation.reducer, packed) for packed in slices if packed
        )
        records = yielding(self._operation.merger, "")(self.key, iter(unpack(reduced)))
        return Result(unpack(_packed(records)), unpack(reduced))


class _FoldTrial(_PairTrial):
    rule = "the op of reduce_by_key must be associative"

    def run(self, slicing: Slicing) -> Result:
        op = self._operation.op
        folded = _packed(reduce(op, unpack(packed)) for packed in self._slices(slicing))
        return Result([(self.key, reduce(op, unpack(folded)))], unpack(folded))


class _MergeTrial(_PairTrial):
    def run(self, slicing: Slicing) -> Result:
        return self._merged(self._combined(slicing))


class _CombineTrial(_PairTrial):
    """A job combines each value exactly once, so no trial leaves `combine` out or repeats it."""

    rule = "combine must lead to the same result for every slicing"

    def run(self, slicing: Slicing) -> Result:
        return self._merged([b"".join(self._combined(slicing))])


class _LoneCombineTrial(_CombineTrial):
    """A `reduce` with no `merge` may have side effects, so `combine` stands in for it.

    That is exact if they are one function. Otherwise it is fair only to a `combine` that gives one
    value, and gives that value again when it gets it back.
    """

    def __init__(self, operation: GroupReducer, key: Any, packed: list[bytes]) -> None:
        super().__init__(operation, key, packed)
        self.is_form_free = operation.combiner is not operation.reducer

    def run(self, slicing: Slicing) -> Result:
        combine, combined = self._operation.combiner, self._combined(slicing)
        for packed in combined if self.is_form_free else ():
            again = self._call(combine, packed)
            if len(unpack(packed)) != 1 or not (
                again == packed or is_equal(unpack(again), unpack(packed))
            ):
                raise Inconclusive
        if not (partials := b"".join(combined)):
            return Result([], [])
        values = unpack(self._call(combine, partials))
        return Result([(self.key, value) for value in values], unpack(partials))


def _packed(records: Iterable[Any]) -> bytes:
    packed, count = pack(iter(records), MOST_RECORDS, MOST_BYTES)
    if count >= MOST_RECORDS or len(packed) >= MOST_BYTES:
        raise Inconclusive
    return packed


def _with_numbers(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return change(value)
    if isinstance(value, dict):
        return {name: _with_numbers(item, change) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_with_numbers(item, change) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value
