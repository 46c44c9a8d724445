"""What the scheduler knows of jobs and of running attempts."""

import heapq
from collections import Counter

from unskew.scheduling.events import Task


class Attempt:
    def __init__(self, id: int, task: Task, worker: int, now_s: float) -> None:
        self.id, self.task, self.worker = id, task, worker
        self.heard_s = now_s
        self.work = 0.0
        self.busy_s = 0.0


class JobState:
    def __init__(self, id: int, retries: int) -> None:
        self.id, self.retries = id, retries
        self.running = 0
        self.unfinished_cost = 0.0
        self.failures: Counter[int] = Counter()
        self.losses: Counter[int] = Counter()
        # A heap for each worker's own tasks, and one under None for the rest.
        self._queues: dict[int | None, list[tuple[float, int, Task]]] = {}

    def enqueue(self, task: Task) -> None:
        heapq.heappush(self._queues.setdefault(task.worker, []), (-task.cost, task.id, task))

    def has_task_for(self, worker: int) -> bool:
        return bool(self._queues.get(worker) or self._queues.get(None))

    def take_task_for(self, worker: int) -> Task:
        """The heaviest, so that the tasks that end the phase are short."""
        return heapq.heappop(self._queues.get(worker) or self._queues[None])[-1]
