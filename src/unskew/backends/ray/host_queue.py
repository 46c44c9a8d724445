"""The attempts that wait on a host, and which of its workers are free for them.

`scheduling/node_queues.py` has the driver's side.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

Start = TypeVar("Start")


class HostQueue(Generic[Start]):
    def __init__(self, workers: int) -> None:
        self._free = set(range(workers))
        # These two are by attempt.
        self._workers: dict[int, int] = {}
        self._waiting = OrderedDict[int, Start]()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, attempt: int, start: Start, is_first: bool) -> None:
        self._waiting[attempt] = start
        self._waiting.move_to_end(attempt, last=not is_first)

    def recall(self) -> list[int]:
        attempts = list(self._waiting)
        self._waiting.clear()
        return attempts

    def occupy(self, attempt: int, worker: int) -> None:
        self._free.remove(worker)
        self._workers[attempt] = worker

    def remove(self, attempt: int) -> None:
        """Whether it waits, has a worker, or has already gone."""
        self._waiting.pop(attempt, None)
        if (worker := self._workers.pop(attempt, None)) is not None:
            self._free.add(worker)

    def starts(self) -> Iterator[tuple[Start, int]]:
        """What can start now, and on which worker. The caller must `occupy` each in turn."""
        while self._waiting and self._free:
            yield self._waiting.popitem(last=False)[1], min(self._free)
