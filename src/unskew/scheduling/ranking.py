"""Items in the order of their ranks, which change often."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

Item = TypeVar("Item")
# A rank ends in an id, so no two are equal.
Rank = tuple[float, ...]


class Ranking(Generic[Item]):
    def __init__(self) -> None:
        self.ranks: dict[Item, Rank] = {}
        self._rows: list[tuple[Rank, Item]] = []

    def put(self, item: Item, rank: Rank) -> None:
        if self.ranks.get(item) != rank:
            self.discard(item)
            self.ranks[item] = rank
            insort(self._rows, (rank, item))

    def discard(self, item: Item) -> None:
        if (rank := self.ranks.pop(item, None)) is not None:
            del self._rows[bisect_left(self._rows, rank, key=itemgetter(0))]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Item]:
        return map(itemgetter(1), self._rows)

    def __reversed__(self) -> Iterator[Item]:
        return map(itemgetter(1), reversed(self._rows))
