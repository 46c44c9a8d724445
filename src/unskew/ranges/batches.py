"""Decoded records that a task has in hand, of which a cut may still take the unclaimed ones."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from operator import length_hint
from typing import Any

from unskew.ranges.truncation import truncate


class Batch(ABC):
    """Consecutive records of one range. The first starts at `start`.

    The record after the last starts at `end` or later.
    """

    def __init__(self, start: int, end: int, count: int) -> None:
        self.start, self.end, self.count = start, end, count
        # Whether it is known to end its file, which matters to a range with an open end.
        self.is_last = False

    @property
    @abstractmethod
    def claimed(self) -> int:
        """How many records the task has been given."""

    @abstractmethod
    def start_of(self, record: int) -> int:
        """The offset of a record, by its number in the batch."""

    @abstractmethod
    def _truncate(self, count: int) -> int:
        """Keeps `count` records, or as many more as it must, and returns how many it kept."""

    @property
    def reached(self) -> float:
        """About where the next record starts. It takes the records to be of equal size."""
        if not self.count:
            return self.end
        return self.start + (self.end - self.start) * self.claimed / self.count

    def keep(self, count: int) -> None:
        """Gives up the records after the first `count`, except those that are claimed."""
        if (kept := self._truncate(count)) < self.count:
            self.end, self.count = self.start_of(kept), kept

    def stop_at(self, stop: int) -> None:
        """Drops the records that start at or after `stop`. None has been claimed yet."""
        self.keep(bisect_left(range(self.count), stop, key=self.start_of))


class ListBatch(Batch):
    """A record is claimed by taking it from `iterator`, so claims take no lock and run no Python.

    Offsets are the records' numbers, unless a subclass says otherwise.
    """

    def __init__(self, records: list[Any], start: int, end: int) -> None:
        super().__init__(start, end, len(records))
        self.records, self.iterator = records, iter(records)

    @property
    def claimed(self) -> int:
        return len(self.records) - length_hint(self.iterator)

    @abstractmethod
    def location(self, record: int) -> object:
        """Its `str` names a record in an error's message."""

    def start_of(self, record: int) -> int:
        return self.start + record

    def _truncate(self, count: int) -> int:
        return truncate(self.records, self.iterator, count)
