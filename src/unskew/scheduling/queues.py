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


class TaskQueue:
    """An entry may be in several heaps. Once it is taken from one, the others skip it."""

    def __init__(self) -> None:
        self.by_worker: dict[int, _Heap] = {}
        self.by_node: dict[int, _Heap] = {}
        self._without_homes: _Heap = []
        self._with_homes: _Heap = []
        self._fixed: dict[QueuedTask, None] = {}
        self._movable: dict[QueuedTask, None] = {}
        self._serials = itertools.count()
        self._passed_up_s: float | None = None

    def __len__(self) -> int:
        return len(self._fixed) + len(self._movable)

    def __iter__(self) -> Iterator[QueuedTask]:
        return itertools.chain(self._fixed, self._movable)

    @property
    def movable(self) -> int:
        return len(self._movable)

    def add(self, entry: QueuedTask) -> None:
        """Paused attempts go first, since they hold memory; then tasks that cannot be divided.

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
            heapq.heappush(self._with_homes if task.homes else self._without_homes, row)

    def remove(self, entry: QueuedTask) -> None:
        entry.is_queued = False
        del (self._movable if entry.is_movable else self._fixed)[entry]
        if not self._movable:
            self._passed_up_s = None

    def take_all_on(self, node: int, workers: range) -> list[QueuedTask]:
        """Every entry that is pinned to one of the node's workers, or has the node as a home."""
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
        if entry := self._take(self._without_homes, declines):
            return entry
        if self._passed_up_s is None:
            self._passed_up_s = now_s
        may_leave = now_s - self._passed_up_s >= delay_s
        return self._take(self._with_homes, declines) if may_leave else None

    def _take_at(self, heaps: dict[int, _Heap], key: int) -> QueuedTask | None:
        if key not in heaps:
            return None
        entry = self._take(heaps[key])
        if not heaps[key]:
            del heaps[key]
        return entry

    def _take(self, heap: _Heap, declines: Declines | None = None) -> QueuedTask | None:
        while heap:
            if declines and heap[0][-1].is_queued and declines(heap[0][-1]):
                return None
            if (entry := heapq.heappop(heap)[-1]).is_queued:
                self.remove(entry)
                return entry
        return None
