"""One job's waiting tasks and paused attempts, found by where they may run."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from functools import partial

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import Task


class QueuedTask:
    __slots__ = ("declined_s", "is_queued", "paused", "task")

    def __init__(self, task: Task, paused: Attempt | None = None) -> None:
        self.task, self.paused, self.is_queued = task, paused, True
        self.declined_s: float | None = None  # when a slow link first left it to others

    @property
    def is_movable(self) -> bool:
        return self.task.worker is None and not self.task.is_bound


_Heap = list[tuple[bool, bool, int, float, int, int, QueuedTask]]
Declines = Callable[[QueuedTask], bool]


class Queue:
    """An entry may be in several heaps. Once taken, it leaves the others as it surfaces."""

    def __init__(self) -> None:
        self.by_worker: dict[int, _Heap] = {}
        self.by_node: dict[int, _Heap] = {}
        self._homeless: _Heap = []
        self._with_homes: _Heap = []
        self._fixed: dict[QueuedTask, None] = {}
        self._movable: dict[QueuedTask, None] = {}
        self._serials = itertools.count()
        self._passed_up_s: float | None = None

    def __len__(self) -> int:
        return len(self._fixed) + len(self._movable)

    def __iter__(self) -> Iterator[QueuedTask]:
        return itertools.chain(self._fixed, self._movable)

    def add(self, entry: QueuedTask) -> None:
        """What holds memory goes first; then heavy keys, which no one can help with later.

        Then comes the earliest phase, with its costliest task: costs compare only within a phase.
        """
        task = entry.task
        order = entry.paused is None, not task.is_one_key, task.phase, -task.cost, task.id
        row = (*order, next(self._serials), entry)
        (self._movable if entry.is_movable else self._fixed)[entry] = None
        if task.worker is not None:
            heapq.heappush(self.by_worker.setdefault(task.worker, []), row)
            return
        for node in task.homes:
            heapq.heappush(self.by_node.setdefault(node, []), row)
        if not task.is_bound:
            heapq.heappush(self._with_homes if task.homes else self._homeless, row)

    def remove(self, entry: QueuedTask) -> None:
        entry.is_queued = False
        del (self._movable if entry.is_movable else self._fixed)[entry]
        if not self._movable:
            self._passed_up_s = None

    def take_tied(self, node: int, workers: range) -> list[QueuedTask]:
        """All that is pinned, bound or homed on the node."""
        heaps = [self.by_node.pop(node, []), *(self.by_worker.pop(each, []) for each in workers)]
        return [entry for heap in heaps for entry in iter(partial(self._take, heap), None)]

    def take_pinned(self, worker: int) -> QueuedTask | None:
        return self._take_at(self.by_worker, worker)

    def take_local(self, node: int) -> QueuedTask | None:
        if entry := self._take_at(self.by_node, node):
            self._passed_up_s = None
        return entry

    def take_any(
        self, delay_s: float, now_s: float, declines: Declines | None
    ) -> QueuedTask | None:
        """A task leaves home only once the job has passed up other nodes for `delay_s`."""
        if not self._movable:
            return None
        if entry := self._take(self._homeless, declines):
            return entry
        if self._passed_up_s is None:
            self._passed_up_s = now_s
        may_leave = now_s - self._passed_up_s >= delay_s
        return self._take(self._with_homes, declines) if may_leave else None

    def _take_at(self, heaps: dict[int, _Heap], place: int) -> QueuedTask | None:
        if place not in heaps:
            return None
        entry = self._take(heaps[place])
        if not heaps[place]:
            del heaps[place]
        return entry

    def _take(self, heap: _Heap, declines: Declines | None = None) -> QueuedTask | None:
        while heap:
            if declines and heap[0][-1].is_queued and declines(heap[0][-1]):
                return None
            if (entry := heapq.heappop(heap)[-1]).is_queued:
                self.remove(entry)
                return entry
        return None
