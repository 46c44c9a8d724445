"""What the scheduler knows of jobs and of running attempts."""

import heapq
import math
from collections import Counter, defaultdict, deque

from unskew.scheduling.events import Task

# An attempt's rate is taken over about this long, so that a change of pace soon shows.
_RATE_WINDOW_S = 0.5
_SHORTEST_MEASURE_S = 0.03


class Attempt:
    def __init__(self, id: int, task: Task, worker: int, now_s: float) -> None:
        self.id, self.task, self.worker = id, task, worker
        self.started_s = self.heard_s = now_s
        self.work = 0.0
        self.busy_s = 0.0
        # The other attempt at the same task: its backup, or the one that it backs up.
        self.twin: Attempt | None = None
        self.cut_asked_s: float | None = None
        self.cut_is_steal = False
        self.refused_cut = False
        self._history = deque([(now_s, 0.0)])

    @property
    def can_be_cut(self) -> bool:
        is_free = self.twin is None and self.cut_asked_s is None and not self.refused_cut
        return self.task.may_cut and is_free

    @property
    def cost_left(self) -> float:
        # Costs are estimates: one that has been overrun is likely to be overrun as far again.
        return max(abs(self.task.cost - self.work), self.task.cost / 100)

    def progress(self, work: float, busy_s: float, now_s: float) -> None:
        if self.busy_s == 0:  # the wait for a worker that was starting is not the task's
            self._history = deque([(now_s - busy_s, 0.0)])
        self.work, self.busy_s = work, busy_s
        self._history.append((now_s, work))
        while now_s - self._history[1][0] >= _RATE_WINDOW_S:
            self._history.popleft()

    def rate(self, now_s: float) -> float:
        then_s, work = self._history[0]
        return max(0, self.work - work) / (now_s - then_s) if now_s > then_s else 0

    def time_left_s(self, now_s: float) -> float:
        rate = self.rate(now_s)
        return self.cost_left / rate if rate else math.inf


class Tally:
    """The work that each worker has done in one phase, whose tasks share a unit of cost."""

    def __init__(self) -> None:
        self._work: dict[int, float] = defaultdict(float)
        self._busy_s: dict[int, float] = defaultdict(float)

    def add(self, worker: int, work: float, busy_s: float) -> None:
        self._work[worker] += work
        self._busy_s[worker] += busy_s

    def rates(self, shortest_s: float = _SHORTEST_MEASURE_S) -> dict[int, float]:
        return {
            worker: self._work[worker] / busy_s
            for worker, busy_s in self._busy_s.items()
            if busy_s >= shortest_s and self._work[worker] > 0
        }


class JobState:
    def __init__(self, id: int, retries: int, backups: bool) -> None:
        self.id, self.retries, self.backups = id, retries, backups
        self.running = 0
        self.unfinished_cost = 0.0
        self.failures: Counter[int] = Counter()
        self.losses: Counter[int] = Counter()
        self.tally = Tally()
        self.earlier_rates: dict[int, float] = {}  # by worker, in the last phase that told them
        self.finished_rates: deque[float] = deque(maxlen=256)
        # A heap for each worker's own tasks, and one under None for the rest.
        self._queues: dict[int | None, list[tuple[bool, float, int, Task]]] = {}

    @property
    def has_queued_tasks(self) -> bool:
        return any(self._queues.values())

    def enqueue(self, task: Task) -> None:
        row = not task.is_one_key, -task.cost, task.id, task
        heapq.heappush(self._queues.setdefault(task.worker, []), row)

    def has_task_for(self, worker: int) -> bool:
        return bool(self._queues.get(worker) or self._queues.get(None))

    def take_task_for(self, worker: int) -> Task:
        """Heavy keys, which no one can help with later; then the heaviest of the rest."""
        return heapq.heappop(self._queues.get(worker) or self._queues[None])[-1]
