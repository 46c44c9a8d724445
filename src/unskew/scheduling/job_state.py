"""What the scheduler knows of jobs."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.queues import Queue
from unskew.scheduling.remaining_work import SHORTEST_MEASURE_S, RemainingWork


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


class JobState:
    def __init__(self, id: int, retries: int, backups: bool, pool_sizes: Sequence[int]) -> None:
        self.id, self.retries, self.backups = id, retries, backups
        self.job_shares = [JobShare(self, workers) for workers in pool_sizes]
        self.attempts: dict[int, Attempt] = {}  # the paused ones too
        self.remaining_work = RemainingWork()
        self.remaining_s = 0.0
        self.phases = 0
        # Whether the tasks that were withdrawn, and have yet to come back, are reduces.
        self.withdrawn_kind: bool | None = None
        self.failures: Counter[int] = Counter()
        self.losses: Counter[int] = Counter()
        self.tally = WorkerRates()
        self.earlier_rates: dict[int, float] = {}  # by worker, in the last phase that told them
        self.finished_rates: deque[float] = deque(maxlen=256)


class JobShare:
    """What one job holds and wants in one pool of workers."""

    def __init__(self, job: JobState, pool_size: int) -> None:
        self.job, self.pool_size = job, pool_size
        self.queue = Queue()
        self.running: dict[int, Attempt] = {}
        # How far the job is behind the share that it is guaranteed, and whether it is catching up.
        self.arrears_s = 0.0
        self.is_owed = False

    @property
    def demand(self) -> int:
        return len(self.running) + len(self.queue)
