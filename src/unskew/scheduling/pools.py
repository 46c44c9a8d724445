"""A pool of workers, and the jobs that hold or want them. The engine has all its workers in one.

After `matches`, no idle worker could take any waiting task. So the next call need look only at the
workers that were freed and the queues that grew since, however large the cluster is.
"""

from collections.abc import Iterator

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import Task
from unskew.scheduling.job_state import JobShare, JobState
from unskew.scheduling.policies import Policy, count_arrears
from unskew.scheduling.queues import Declines, QueuedTask
from unskew.scheduling.ranking import Ranking
from unskew.scheduling.topology import Topology


class WorkerPool:
    def __init__(self, topology: Topology, policy: Policy) -> None:
        self.topology, self._policy = topology, policy
        self.rank, self.gives_way = policy.rank, policy.gives_way
        # Each worker's speed against the mean, in the last phase that measured it.
        self.workers: dict[int, float] = {}
        self.shares: dict[int, JobShare] = {}  # by job, the oldest first
        self.running: dict[int, tuple[Attempt, JobShare]] = {}  # by worker
        self.idle: Ranking[int] = Ranking()  # the fastest first, and slow links last
        self.waiting: Ranking[JobShare] = Ranking()  # by the claim to one more worker
        self.holding: Ranking[JobShare] = Ranking()  # by the claim to the last one
        # Since when the attempts on these workers have been asked to give way.
        self.yielding_s: dict[int, float] = {}
        # For each node that has a queue of its own, the workers that have come free for that.
        self.withheld: dict[int, set[int]] = {}
        self._delay_s = 0.0
        self._idle_on: dict[int, set[int]] = {}
        # Since the last `matches`: the workers that came free, each with whether a preemption
        # freed it, and the jobs whose queues grew.
        self._freed: dict[int, bool] = {}
        self._grown: dict[JobShare, None] = {}

    def takes(self, task: Task) -> bool:
        return True

    def add_workers(self, workers: range) -> None:
        """Adds the workers of a node that has joined."""
        self._delay_s = self._policy.delay_s(len(self.topology.nodes))
        for worker in workers:
            self.workers[worker] = 1.0
            self._make_idle(worker)
            self._freed[worker] = False
        self._resize_shares()

    def remove_node(self, node: int) -> None:
        """Its workers must be idle."""
        self._delay_s = self._policy.delay_s(len(self.topology.nodes))
        for worker in self._idle_on.pop(node, ()):
            del self.workers[worker]
            self.idle.discard(worker)
            self._freed.pop(worker, None)
        self._resize_shares()

    def open_job(self, job: JobState) -> None:
        self.shares[job.id] = JobShare(job, len(self.workers))

    def close_job(self, job: JobState) -> None:
        """Its attempts must have been released."""
        self.waiting.discard(self.shares.pop(job.id))

    def set_speed(self, worker: int, speed: float) -> None:
        self.workers[worker] = speed
        if worker in self.idle.ranks:
            self._make_idle(worker)

    def idle_on(self, node: int) -> set[int]:
        return self._idle_on.get(node, set())

    def rerank_idle(self, node: int) -> None:
        for worker in sorted(self.idle_on(node)):
            self._make_idle(worker)

    def enqueue(self, job_share: JobShare, entry: QueuedTask) -> None:
        job_share.queue.add(entry)
        self._grown[job_share] = None
        self.rerank(job_share)

    def occupy(self, job_share: JobShare, attempt: Attempt) -> None:
        worker, node = attempt.worker, self.topology.node_of(attempt.worker)
        self.running[worker], job_share.running[attempt.id] = (attempt, job_share), attempt
        if node in self.withheld:
            self.withheld[node].remove(worker)
        else:
            self.idle.discard(worker)
            self._idle_on[node].remove(worker)
            if not self._idle_on[node]:
                del self._idle_on[node]
        self.rerank(job_share)

    def vacate(self, attempt: Attempt) -> None:
        _, job_share = self.running.pop(attempt.worker)
        del job_share.running[attempt.id]
        was_cleared = self.yielding_s.pop(attempt.worker, None) is not None
        if (node := self.topology.node_of(attempt.worker)) in self.withheld:
            self.withheld[node].add(attempt.worker)
        else:
            self._make_idle(attempt.worker)
            self._freed[attempt.worker] = was_cleared
        self.rerank(job_share)

    def take_ahead(self, job_share: JobShare, node: int, now_s: float) -> QueuedTask | None:
        """A task for the node's own queue. The node must have no idle worker."""
        if entry := job_share.queue.take_local(node) or self._take_any(job_share, node, now_s):
            self.withheld.setdefault(node, set())
        return entry

    def stop_withholding(self, node: int) -> None:
        for worker in sorted(self.withheld.pop(node)):
            self._make_idle(worker)
            self._freed[worker] = False

    def rerank(self, job_share: JobShare) -> None:
        held = len(job_share.running)
        if job_share.queue:
            self.waiting.put(job_share, self.rank(job_share, held + 1))
        else:
            self.waiting.discard(job_share)
        if held:
            self.holding.put(job_share, self.rank(job_share, held))
        else:
            self.holding.discard(job_share)

    def pass_time(self, elapsed_s: float) -> None:
        # Time alone can let a task leave home, so `matches` must look at every queue.
        self._grown = dict.fromkeys(self.waiting)
        wanting = [job_share for job_share in self.shares.values() if job_share.demand]
        for job_share in wanting[1:]:
            job_share.is_owed = False
        if wanting:
            count_arrears(wanting[0], elapsed_s)

    def matches(self, now_s: float) -> Iterator[tuple[QueuedTask, int]]:
        """What should start, and on which worker. The caller must `occupy` each in turn."""
        if not self._freed and not self._grown:
            return
        freed, grown = self._freed, self._grown
        self._freed, self._grown = {}, {}
        for worker in sorted(freed, key=self.idle.ranks.__getitem__):
            if entry := self._entry_for(worker, freed[worker], now_s):
                yield entry, worker
        ranks = self.waiting.ranks
        for job_share in sorted((each for each in grown if each in ranks), key=ranks.__getitem__):
            if self.idle:
                yield from self._workers_for(job_share, now_s)

    def _entry_for(self, worker: int, was_cleared: bool, now_s: float) -> QueuedTask | None:
        node = self.topology.node_of(worker)
        for job_share in self.waiting:
            queue = job_share.queue
            entry = queue.take_pinned(worker) or queue.take_local(node)
            if entry is None and was_cleared:  # a job that passed it up would only preempt again
                entry = queue.take_any(0, now_s, None)
            if entry := entry or self._take_any(job_share, node, now_s):
                return entry
        return None

    def _workers_for(self, job_share: JobShare, now_s: float) -> Iterator[tuple[QueuedTask, int]]:
        queue = job_share.queue
        for worker in sorted(queue.by_worker.keys() & self.idle.ranks.keys()):
            if entry := queue.take_pinned(worker):
                yield entry, worker
        for node in sorted(queue.by_node.keys() & self._idle_on.keys()):
            while node in self._idle_on and (entry := queue.take_local(node)):
                yield entry, min(self._idle_on[node], key=self.idle.ranks.__getitem__)
        while self.idle:
            worker = next(iter(self.idle))
            if not (entry := self._take_any(job_share, self.topology.node_of(worker), now_s)):
                return
            yield entry, worker

    def _take_any(self, job_share: JobShare, node: int, now_s: float) -> QueuedTask | None:
        declines = self._declines(job_share, node, now_s) if self.topology.lag_s(node) else None
        return job_share.queue.take_any(self._delay_s, now_s, declines)

    def _declines(self, job_share: JobShare, node: int, now_s: float) -> Declines:
        """A node with a slow link leaves a task that would end sooner by waiting for another."""
        topology = self.topology
        sharers = 1 + sum(worker in self.running for worker in topology.workers_of(node))
        # The queue must drain, after running tasks that are half done on average.
        turns = len(job_share.queue) / len(self.workers) + 0.5

        def declines(entry: QueuedTask) -> bool:
            task = entry.task
            lag_s = task.size * topology.lag_s(node) * sharers
            work_s = job_share.job.phases[task.phase].remaining_work.work_s(task)
            if lag_s <= turns * (work_s + task.size * topology.usual_byte_s):
                return False
            if entry.declined_s is None:
                entry.declined_s = now_s
            # The others may be held for long, so it waits no longer than it stood to lose.
            return now_s - entry.declined_s < lag_s

        return declines

    def _resize_shares(self) -> None:
        for job_share in self.shares.values():
            job_share.pool_size = len(self.workers)
            self.rerank(job_share)

    def _make_idle(self, worker: int) -> None:
        node = self.topology.node_of(worker)
        self.idle.put(worker, (self.topology.lag_s(node), -self.workers[worker], worker))
        self._idle_on.setdefault(node, set()).add(worker)
