"""Keeps what a task has claimed of its split, and decides where the rest can be cut.

A split is a list of ranges, and a range has the records that start inside it. Offsets count bytes,
rows or records, as the format chooses.

    range 0        range 1                                 range 2
    |==============|=======[=====.....]....................|..........|
                           '-- batch -'
    = claimed      . may be given up

The law of a cut: head and tail together give exactly the records of the whole. It holds because a
cut falls after the last claim, and a batch loses the records beyond a cut before any is claimed.
The task's thread decodes outside the lock, so a cut waits neither for a file nor for user code.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Protocol, Self, TypeVar

from unskew.ranges.batches import Batch

# The `stop` of a range that runs to the end of a file whose unpacked size is not known. The cost
# of such a range is a guess at its length.
OPEN_END = 1 << 62
# Keeps a float's error from turning a whole number of records into the one below.
_ROUNDING = 1e-6


class Range(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def stop(self) -> int: ...

    @property
    def cost(self) -> float:
        """It is taken to be spread evenly over the offsets."""

    def can_cut_at(self, offset: int) -> bool:
        """Whether another task could start reading there."""

    def cut_at(self, offset: int, record_start: int | None) -> tuple[Self, Self]:
        """The records that start before `offset`, and the rest.

        `record_start` is a record's start at or before `offset`, if the task has seen one.
        """


RangeT = TypeVar("RangeT", bound=Range)
BatchT = TypeVar("BatchT", bound=Batch)


class RangeTracker(Generic[RangeT]):
    """One thread takes the batches. Another may ask how far it is, and cut what is left."""

    def __init__(self, ranges: Iterable[RangeT]) -> None:
        self.ranges = [each for each in ranges if each.start < each.stop]
        # Held to claim records, unless the batch's claims are atomic without it.
        self.lock = threading.Lock()
        # Of the range being read. It is past the last one at the end, or once a cut took that one.
        self._index = 0
        self._batch: Batch | None = None
        self._cost_before = 0.0

    def batches(
        self, decode: Callable[[RangeT], Iterable[BatchT]]
    ) -> Iterator[tuple[RangeT, BatchT]]:
        """Each range's batches, less what cuts have taken. Claim all of one before the next.

        `decode` is dropped once a cut is reached, so it may raise for a bad record after it has
        given those before it: only the half that has the record fails.
        """
        while (whole := self._current()) is not None:
            for batch in decode(whole):
                self._hold(batch)
                yield whole, batch
                left = self._current()
                if left is None or (left is not whole and batch.end >= left.stop):
                    break
            self._finish_range()

    def done(self) -> float:
        """The cost of the records that have been claimed."""
        with self.lock:
            if self._index >= len(self.ranges):
                return self._cost_before
            current = self.ranges[self._index]
            passed = self._batch.reached - current.start if self._batch else 0
            return self._cost_before + min(current.cost, passed * _unit_cost(current))

    def cut(self, share: float) -> tuple[list[RangeT], list[RangeT]] | None:
        """Gives up about this share of the unclaimed cost, if any of it can be given up.

        Returns the ranges that the task now reads, from their start, and the rest. The head is
        never empty, so a split cannot be passed on for ever.
        """
        with self.lock:
            if (target := self._target(share)) is None:
                return None
            index, offset, record_start = target[0], int(target[1] + _ROUNDING), None
            if index == self._index and self._batch is not None:
                offset = self._release(self._batch, target[1])
                record_start = self._batch.end
            if index == 0:
                offset = max(offset, self.ranges[0].start + 1)
            head, divided, tail = self.ranges[:index], self.ranges[index], self.ranges[index + 1 :]
            if offset <= divided.start:
                tail.insert(0, divided)
            elif offset >= divided.stop:
                head.append(divided)
            else:
                before, after = divided.cut_at(offset, record_start)
                head, tail = [*head, before], [after, *tail]
            if not tail:
                return None
            self.ranges = head
            return list(head), tail

    def preview(self, share: float) -> tuple[RangeT, int] | None:
        """About where `cut` would fall now: a range, and an offset in it."""
        with self.lock:
            target = self._target(share)
            return target and (self.ranges[target[0]], int(target[1] + _ROUNDING))

    def last_claim(self) -> tuple[Batch, int] | None:
        """The batch in hand and the number of its last claimed record, if it has one."""
        with self.lock:
            batch = self._batch
            return (batch, batch.claimed - 1) if batch and batch.claimed else None

    def _current(self) -> RangeT | None:
        with self.lock:
            return self.ranges[self._index] if self._index < len(self.ranges) else None

    def _hold(self, batch: Batch) -> None:
        with self.lock:
            stop = self.ranges[self._index].stop if self._index < len(self.ranges) else 0
            if batch.end > stop:
                batch.stop_at(stop)
            self._batch = batch

    def _finish_range(self) -> None:
        with self.lock:
            if self._index < len(self.ranges):
                self._cost_before += self.ranges[self._index].cost
            self._index, self._batch = self._index + 1, None

    def _target(self, share: float) -> tuple[int, float] | None:
        """Where the cost that the task keeps ends: a range's index, and an offset in it."""
        if not (coming := self.ranges[self._index :]):
            return None
        start, cost = self._unclaimed(coming[0])
        costs = [cost, *(later.cost for later in coming[1:])]
        kept = sum(costs) * (1 - share)
        for number, (candidate, cost) in enumerate(zip(coming, costs, strict=True)):
            if kept >= cost:
                kept -= cost
                continue
            offset = (candidate.start if number else start) + kept / _unit_cost(candidate)
            if candidate.can_cut_at(int(offset)):
                return self._index + number, offset
            # A range that cannot be entered midway goes whole, unless the task is reading it.
            number = max(1, number)
            return (self._index + number, coming[number].start) if coming[number:] else None
        return None

    def _unclaimed(self, current: RangeT) -> tuple[float, float]:
        """Where the unclaimed records of the range being read start, and their cost."""
        if (batch := self._batch) is None:
            return current.start, current.cost
        if batch.is_last:
            end: float = batch.end
        elif current.stop < OPEN_END:
            end = max(current.stop, batch.end)
        else:  # more may follow, even if the file has outgrown the guess at its length
            end = max(current.start + current.cost, batch.end + 1)
        reached = batch.reached
        return reached, (end - reached) * _unit_cost(current)

    def _release(self, batch: Batch, offset: float) -> int:
        """Takes back the batch's records from about `offset`, and returns where the tail starts."""
        if offset >= batch.end:
            return int(offset + _ROUNDING)
        count = int(batch.count * (offset - batch.start) / (batch.end - batch.start) + _ROUNDING)
        is_split_start = self._index == 0 and batch.start <= self.ranges[0].start
        batch.keep(max(1, count) if is_split_start else count)
        return batch.end


def _unit_cost(whole: Range) -> float:
    return whole.cost / (whole.stop - whole.start) if whole.stop < OPEN_END else 1
