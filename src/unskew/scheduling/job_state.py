"""What the scheduler knows of jobs."""

from collections import Counter, defaultdict, deque

from unskew.scheduling.attempts import Attempt, by_phase
from unskew.scheduling.events import Task
from unskew.scheduling.queues import TaskQueue
from unskew.scheduling.remaining_work import SHORTEST_MEASURE_S, RemainingWork

# As in Hadoop. A task whose worker dies this many times is taken to be the cause, and fails.
MOST_LOSSES = 4


class WorkerRates:
    """The work that each worker has done in one phase, whose tasks share a unit of cost."""

    def __init__(self) -> None:
        self._work: dict[int, float] = defaultdict(float)
        self._busy_s: dict[int, float] = defaultdict(float)

    def add(self, worker: int, work: float, busy_s: float) -> None:
        self._work[worker] += work
        self._busy_s[worker] += busy_s

    def rate(self, worker: int, shortest_s: float = SHORTEST_MEASURE_S) -> float | None:
        work, busy_s = self._work.get(worker, 0), self._busy_s.get(worker, 0)
        return work / busy_s if busy_s >= shortest_s and work > 0 else None

    def rates(self, shortest_s: float = SHORTEST_MEASURE_S) -> dict[int, float]:
        return {worker: rate for worker in self._work if (rate := self.rate(worker, shortest_s))}


class PhaseState:
    """What was measured of one phase. Its unit of cost says nothing about another phase's."""

    def __init__(self) -> None:
        self.unfinished_tasks = 0
        # None unless withdrawn tasks have yet to come back.
        self.withdrawn_is_reduce: bool | None = None
        self.remaining_work = RemainingWork()
        self.worker_rates = WorkerRates()
        self.finished_rates: deque[float] = deque(maxlen=256)

    @property
    def is_over(self) -> bool:
        return not self.unfinished_tasks and self.withdrawn_is_reduce is None

    def add(self, task: Task) -> None:
        self.unfinished_tasks += 1
        self.remaining_work.add(task)
        if task.is_reduce == self.withdrawn_is_reduce:
            self.withdrawn_is_reduce = None

    def divide(self, whole: Task, head: Task, tail: Task) -> None:
        self.unfinished_tasks += 1
        self.remaining_work.remove(whole)
        self.remaining_work.add(head)
        self.remaining_work.add(tail)

    def withdraw(self, task: Task) -> None:
        """The phase goes on, even if this was its last task."""
        self.unfinished_tasks -= 1
        self.remaining_work.remove(task)
        self.withdrawn_is_reduce = task.is_reduce

    def commit(self, attempt: Attempt, output: float) -> None:
        self.unfinished_tasks -= 1
        self.remaining_work.commit(attempt, output)
        if attempt.busy_s > 0:
            self.finished_rates.append(attempt.work / attempt.busy_s)


class JobState:
    def __init__(self, id: int, retries: int, backups: bool, may_queue: bool) -> None:
        self.id, self.retries, self.backups, self.may_queue = id, retries, backups, may_queue
        self.attempts: dict[int, Attempt] = {}  # the paused ones too
        # A phase that is over stays until another begins, since its output is still to be reduced.
        self.phases: dict[int, PhaseState] = {}
        self.ended_phases_s: list[float] = []  # the work of each
        self.later_stages = 0
        self.remaining_s = 0.0
        self.failures: Counter[int] = Counter()  # by task: how often user code raised
        self.losses: Counter[int] = Counter()  # by task: how often its worker died
        # By worker, all from the last phase that measured several. Only their ratios carry over.
        self.earlier_rates: dict[int, float] = {}

    def is_last_chance(self, task: Task) -> bool:
        return self.losses.get(task.id, 0) + 1 == MOST_LOSSES

    def may_retry(self, task: Task) -> bool:
        return self.failures.get(task.id, 0) < self.retries

    def estimate_remaining_s(self) -> float:
        attempts = by_phase(self.attempts.values())
        phases = [(each.remaining_work, attempts.get(n, ())) for n, each in self.phases.items()]
        left_s = sum(work.remaining_s(running) for work, running in phases)
        # A phase counts the stage that reduces its output. Those after that have no data yet, so
        # each is taken to need as much as the job's phases do on average.
        if self.later_stages <= 1 or not phases:
            return left_s
        spent_s = sum(self.ended_phases_s) + sum(work.spent_s(running) for work, running in phases)
        mean_s = (spent_s + left_s) / (len(self.ended_phases_s) + len(phases))
        return left_s + (self.later_stages - 1) * mean_s


class JobShare:
    """What one job holds and wants in one pool of workers."""

    def __init__(self, job: JobState, pool_size: int) -> None:
        self.job, self.pool_size = job, pool_size
        self.queue = TaskQueue()
        self.running: dict[int, Attempt] = {}
        # How far the job is behind the share that it is guaranteed, and whether it is catching up.
        self.arrears_s = 0.0
        self.is_owed = False

    @property
    def demand(self) -> int:
        return len(self.running) + len(self.queue)
