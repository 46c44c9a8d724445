"""The draws themselves, and the operators on records."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, compress, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unskew.frozen import frozen
from unskew.operators.base import MapOperator
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text

_DRAWN_AT_ONCE, _BITS = 1024, 53


@frozen(eq=False, kw_only=True)
class RandomOperator(MapOperator):
    needs_ordinals = True
    seed: int
    offset: int = 0

    def numbered_from(self, offset: int) -> Self:
        return replace(self, offset=offset)

    def draws(self, context: TaskContext) -> Callable[[int], NDArray[np.uint64]]:
        """Gives the numbers of the task's next records. NumPy never changes a raw stream."""
        stream = np.random.PCG64([*self.name.encode(), self.seed])
        stream.advance(context.first_ordinal + self.offset)
        return lambda count: stream.random_raw(count) >> np.uint64(64 - _BITS)


@frozen(eq=False, kw_only=True)
class Sample(RandomOperator):
    name = "sample"
    fraction: float

    def describe(self) -> str:
        return call_text(self.name, f"{self.fraction:g}", seed=str(self.seed))

    def flags(self, context: TaskContext) -> Callable[[int], NDArray[np.bool_]]:
        draws = self.draws(context)
        return lambda count: draws(count) < round(self.fraction * 2**_BITS)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return compress(stream, _one_by_one(self.flags(context)))


@frozen(eq=False, kw_only=True)
class WithDraws(RandomOperator):
    """Gives pairs of a draw and a record, for a sort."""

    name = "shuffle"
    is_one_to_one = True

    def describe(self) -> str:
        return call_text(self.name, seed=str(self.seed))

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return zip(_one_by_one(self.draws(context)), stream, strict=False)


def _one_by_one(take: Callable[[int], NDArray[Any]]) -> Iterator[Any]:
    return chain.from_iterable(take(count).tolist() for count in repeat(_DRAWN_AT_ONCE))
