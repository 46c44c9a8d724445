"""Where every task and attempt is: queued, running or paused. The scheduler says what moves."""

from dataclasses import replace

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import Task
from unskew.scheduling.job_state import JobShare, JobState, PhaseState
from unskew.scheduling.memory import NodeMemory
from unskew.scheduling.pacing import FEW_ATTEMPTS
from unskew.scheduling.policies import Policy
from unskew.scheduling.pools import WorkerPool
from unskew.scheduling.queues import QueuedTask
from unskew.scheduling.topology import Topology

# Added to the estimate of a job in its first phase, so that a nearly finished job goes before it.
_FIRST_PHASE_S = 0.05
# When the median link changes by this factor, any node may have become slow or ceased to be.
_DRIFT = 1.25


class SchedulerState:
    def __init__(self, topology: Topology, pools: list[WorkerPool], policy: Policy) -> None:
        self.topology, self.pools = topology, pools
        self.memory = NodeMemory(topology.node_of)
        self.jobs: dict[int, JobState] = {}  # the oldest first
        self.attempts: dict[int, Attempt] = {}
        self._paused: dict[int, QueuedTask] = {}  # by attempt
        self._estimates = policy.preempts
        self._ranked_byte_s = 0.0

    @property
    def has_paused(self) -> bool:
        return bool(self._paused)

    def add_node(self, node: int, workers: range) -> None:
        self.topology.join(node, workers)
        self.memory.add_node(node, len(workers))
        for pool in self.pools:
            pool.add_workers(workers)

    def attempts_on(self, node: int) -> list[Attempt]:
        node_of = self.topology.node_of
        return [attempt for attempt in self.attempts.values() if node_of(attempt.worker) == node]

    def remove_node(self, node: int) -> None:
        """Its attempts must have been released."""
        workers = self.topology.lose(node)
        self.memory.remove_node(node)
        for pool in self.pools:
            pool.remove_node(node)
            for job_share in pool.shares.values():
                for entry in job_share.queue.take_all_on(node, workers):
                    self.enqueue(entry.task)

    def measure_link(self, node: int, bytes_per_s: float | None) -> None:
        self.topology.measure(node, bytes_per_s)
        nodes, usual_s = [node], self.topology.usual_byte_s
        if not usual_s / _DRIFT <= self._ranked_byte_s <= usual_s * _DRIFT:
            nodes, self._ranked_byte_s = list(self.topology.nodes), usual_s
        for pool in self.pools:
            for each in nodes:
                pool.rerank_idle(each)

    def open_job(self, job: JobState) -> None:
        self.jobs[job.id] = job
        for pool in self.pools:
            pool.open_job(job)

    def close_job(self, job: JobState) -> None:
        for attempt in list(job.attempts.values()):
            self.release(attempt)
        for pool in self.pools:
            pool.close_job(job)
        del self.jobs[job.id]

    def add(self, job: JobState, tasks: tuple[Task, ...], later_stages: int) -> None:
        job.later_stages = later_stages
        for task in tasks:
            if task.phase not in job.phases or job.phases[task.phase].is_over:
                self._begin_phase(job, task.phase)
            job.phases[task.phase].add(task)
            self.enqueue(task)
        # An estimate looks at every attempt, so a few tasks among many wait for the next tick's.
        if len(job.attempts) <= FEW_ATTEMPTS * len(tasks):
            self._update_estimate(job)

    def phase_of(self, task: Task) -> PhaseState:
        return self.jobs[task.job].phases[task.phase]

    def enqueue(self, task: Task) -> None:
        pool, job_share = self._pool_and_share(task)
        pool.enqueue(job_share, QueuedTask(self.topology.without_lost_nodes(task)))

    def launch(self, attempt: Attempt) -> float:
        """Returns the share of its memory that the new attempt gets."""
        pool, job_share = self._pool_and_share(attempt.task)
        self.attempts[attempt.id] = job_share.job.attempts[attempt.id] = attempt
        pool.occupy(job_share, attempt)
        return self.memory.grant(attempt)

    def pause(self, attempt: Attempt, now_s: float) -> None:
        pool, job_share = self._pool_and_share(attempt.task)
        attempt.pause(now_s)
        self.memory.pause(attempt)
        pool.vacate(attempt)
        homes = (self.topology.node_of(attempt.worker),)
        entry = QueuedTask(replace(attempt.task, homes=homes, is_bound=True), attempt)
        self._paused[attempt.id] = entry
        pool.enqueue(job_share, entry)

    def resume(self, attempt: Attempt, worker: int, now_s: float) -> None:
        pool, job_share = self._pool_and_share(attempt.task)
        del self._paused[attempt.id]
        self.memory.unpause(attempt)
        attempt.resume(worker, now_s)
        pool.occupy(job_share, attempt)

    def release(self, attempt: Attempt) -> JobState:
        pool, job_share = self._pool_and_share(attempt.task)
        del self.attempts[attempt.id], job_share.job.attempts[attempt.id]
        self.memory.release(attempt)
        if attempt.twin is not None:
            attempt.twin.twin = None
        if entry := self._paused.pop(attempt.id, None):
            self.memory.unpause(attempt)
            job_share.queue.remove(entry)
            pool.rerank(job_share)
        else:
            pool.vacate(attempt)
        return job_share.job

    def is_running(self, attempt: Attempt) -> bool:
        return attempt.id not in self._paused

    def running(self) -> list[Attempt]:
        return [attempt for pool in self.pools for attempt, _ in pool.running.values()]

    def pass_time(self, elapsed_s: float) -> None:
        for pool in self.pools:
            pool.pass_time(elapsed_s)
        for job in self.jobs.values():
            self._update_estimate(job)

    def _update_estimate(self, job: JobState) -> None:
        if self._estimates:
            job.remaining_s = job.estimate_remaining_s()
            job.remaining_s += 0 if job.ended_phases_s else _FIRST_PHASE_S
            for pool in self.pools:
                pool.rerank(pool.shares[job.id])

    def _begin_phase(self, job: JobState, number: int) -> None:
        for ended in [each for each, phase in job.phases.items() if phase.is_over]:
            phase = job.phases.pop(ended)
            self._learn_speeds(job, phase)
            job.ended_phases_s.append(phase.remaining_work.spent_s(()))
        job.phases[number] = PhaseState()

    def _learn_speeds(self, job: JobState, ended: PhaseState) -> None:
        if len(rates := ended.worker_rates.rates()) > 1:
            job.earlier_rates, mean = rates, sum(rates.values()) / len(rates)
            for worker, rate in rates.items():
                for pool in self.pools:
                    if worker in pool.workers:
                        pool.set_speed(worker, rate / mean)

    def _pool_and_share(self, task: Task) -> tuple[WorkerPool, JobShare]:
        for pool in self.pools:
            if pool.takes(task):
                return pool, pool.shares[task.job]
        raise AssertionError(f"no pool takes {task}")
