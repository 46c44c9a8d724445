"""Where every task and attempt is: queued, running or paused. The scheduler says what moves."""

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import Task
from unskew.scheduling.layout import Layout, Memory
from unskew.scheduling.members import Members
from unskew.scheduling.outlook import Outlook
from unskew.scheduling.policies import Policy, count_arrears
from unskew.scheduling.pools import Pool
from unskew.scheduling.queues import Entry
from unskew.scheduling.state import JobState, Stake, Tally

# A job that has come through a phase, and has next to nothing left, goes before untried ones.
_FIRST_PHASE_S = 0.05
# When the median link changes by this factor, any node may have become slow or ceased to be.
_DRIFT = 1.25


class Books:
    def __init__(self, layout: Layout, policy: Policy) -> None:
        self._layout, self.members = layout, Members()
        self.memory = Memory(self.members.node_of)
        self.pools = [Pool(self.members, policy) for _ in range(layout.pool_count)]
        self.jobs: dict[int, JobState] = {}  # the oldest first
        self.attempts: dict[int, Attempt] = {}
        self._paused: dict[int, Entry] = {}  # by attempt
        self._estimates = policy.preempts
        self._ranked_byte_s = 0.0
        for node in range(layout.nodes):
            self.add_node(node, layout.workers_of(node))

    def add_node(self, node: int, workers: range) -> None:
        self.members.join(node, workers)
        self.memory.add_node(node, len(workers))
        for pool, own in zip(self.pools, self._layout.by_pool(workers), strict=True):
            pool.add_workers(own)
        self._resize_stakes()

    def attempts_on(self, node: int) -> list[Attempt]:
        node_of = self.members.node_of
        return [attempt for attempt in self.attempts.values() if node_of(attempt.worker) == node]

    def remove_node(self, node: int) -> None:
        """Its attempts must have been released."""
        workers = self.members.lose(node)
        self.memory.remove_node(node)
        for pool in self.pools:
            pool.remove_node(node)
        for job in self.jobs.values():
            for stake in job.stakes:
                for entry in stake.queue.take_tied(node, workers):
                    self.enqueue(entry.task)
        self._resize_stakes()

    def measure_link(self, node: int, bytes_per_s: float) -> None:
        self.members.measure(node, bytes_per_s)
        nodes, usual_s = [node], self.members.usual_byte_s
        if not usual_s / _DRIFT <= self._ranked_byte_s <= usual_s * _DRIFT:
            nodes, self._ranked_byte_s = list(self.members.nodes), usual_s
        for pool in self.pools:
            for each in nodes:
                pool.rerank_idle(each)

    def open_job(self, id: int, retries: int, backups: bool) -> None:
        self.jobs[id] = JobState(id, retries, backups, [len(pool.workers) for pool in self.pools])

    def close_job(self, job: JobState) -> None:
        for attempt in list(job.attempts.values()):
            self.release(attempt)
        for pool, stake in zip(self.pools, job.stakes, strict=True):
            pool.withdraw(stake)
        del self.jobs[job.id]

    def add(self, job: JobState, tasks: tuple[Task, ...]) -> None:
        if job.withdrawn_kind is None and not any(stake.demand for stake in job.stakes):
            self._begin_phase(job)
        if any(task.is_reduce == job.withdrawn_kind for task in tasks):
            job.withdrawn_kind = None
        for task in tasks:
            job.outlook.add(task)
            self.enqueue(task)
        self._reassess(job)

    def withdraw(self, attempt: Attempt) -> None:
        """The phase goes on, even if this was its last task."""
        job = self.release(attempt)
        job.outlook.remove(attempt.task)
        job.withdrawn_kind = attempt.task.is_reduce

    def enqueue(self, task: Task) -> None:
        pool, stake = self._place_of(task)
        pool.enqueue(stake, Entry(self.members.untied(task)))

    def seat(self, attempt: Attempt) -> float:
        """Returns the share of its memory that the new attempt gets."""
        pool, stake = self._place_of(attempt.task)
        self.attempts[attempt.id] = stake.job.attempts[attempt.id] = attempt
        pool.seat(stake, attempt)
        return self.memory.grant(attempt)

    def pause(self, attempt: Attempt, now_s: float) -> None:
        pool, stake = self._place_of(attempt.task)
        attempt.pause(now_s)
        self.memory.pause(attempt)
        pool.unseat(attempt)
        homes = (self.members.node_of(attempt.worker),)
        entry = Entry(attempt.task._replace(homes=homes, is_bound=True), attempt)
        self._paused[attempt.id] = entry
        pool.enqueue(stake, entry)

    def resume(self, attempt: Attempt, worker: int, now_s: float) -> None:
        pool, stake = self._place_of(attempt.task)
        del self._paused[attempt.id]
        self.memory.unpause(attempt)
        attempt.resume(worker, now_s)
        pool.seat(stake, attempt)

    def release(self, attempt: Attempt) -> JobState:
        pool, stake = self._place_of(attempt.task)
        del self.attempts[attempt.id], stake.job.attempts[attempt.id]
        self.memory.release(attempt)
        if attempt.twin is not None:
            attempt.twin.twin = None
        if entry := self._paused.pop(attempt.id, None):
            self.memory.unpause(attempt)
            stake.queue.remove(entry)
            pool.rerank(stake)
        else:
            pool.unseat(attempt)
        return stake.job

    def running(self) -> list[Attempt]:
        return [attempt for pool in self.pools for attempt, _ in pool.running.values()]

    def pass_time(self, elapsed_s: float) -> None:
        for place, pool in enumerate(self.pools):
            pool.end_delays()
            wanting = [job.stakes[place] for job in self.jobs.values() if job.stakes[place].demand]
            for stake in wanting[1:]:
                stake.is_owed = False
            if wanting:
                count_arrears(wanting[0], elapsed_s)
        for job in self.jobs.values():
            self._reassess(job)

    def _resize_stakes(self) -> None:
        for job in self.jobs.values():
            for pool, stake in zip(self.pools, job.stakes, strict=True):
                stake.pool_size = len(pool.workers)
                pool.rerank(stake)

    def _reassess(self, job: JobState) -> None:
        if self._estimates:
            job.remaining_s = job.outlook.remaining_s(job.attempts.values())
            job.remaining_s += _FIRST_PHASE_S * (job.phases == 1)
            for pool, stake in zip(self.pools, job.stakes, strict=True):
                pool.rerank(stake)

    def _begin_phase(self, job: JobState) -> None:
        if len(rates := job.tally.rates()) > 1:
            job.earlier_rates, mean = rates, sum(rates.values()) / len(rates)
            for worker, rate in rates.items():
                for pool in self.pools:
                    if worker in pool.workers:
                        pool.set_speed(worker, rate / mean)
        job.phases += 1
        job.tally, job.outlook = Tally(), Outlook()
        job.finished_rates.clear()

    def _place_of(self, task: Task) -> tuple[Pool, Stake]:
        place = -1 if task.is_reduce else 0
        return self.pools[place], self.jobs[task.job].stakes[place]
