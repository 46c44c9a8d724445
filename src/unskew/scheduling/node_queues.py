"""Tasks that wait on a node, whose workers then need not wait for the driver between two.

    waiting here --Queue--> in a node's queue --AttemptStarted--> running
         ^                        |
         '----AttemptsRecalled----'

A node gives its queue any worker that comes free, and tells of that later. So while a node has a
queue, its free workers are withheld from other tasks and none of its attempts is paused. A task
comes back only when its node says so, or is lost, so no task runs twice without a failure.

Only a job that has a large cluster to itself gets queues. They are recalled when another job
starts, or when workers are idle elsewhere.
"""

from collections.abc import Callable, Iterable

from unskew.scheduling import pacing
from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import Command, Dequeue, Kill, Queue, Recall
from unskew.scheduling.job_state import JobShare
from unskew.scheduling.scheduler_state import SchedulerState


class NodeQueues:
    def __init__(self, state: SchedulerState, next_attempt: Callable[[], int]) -> None:
        self._state, self._pool, self._next_attempt = state, state.pools[0], next_attempt
        self.queued: dict[int, Queue] = {}  # by attempt; they all belong to one job
        self._lengths: dict[int, int] = {}  # by node, if it has any
        self._recalled: set[int] = set()  # the nodes that have yet to answer

    def fill(self, nodes: Iterable[int], now_s: float) -> list[Command]:
        """Up to a task for each worker, while as many again would be left waiting here."""
        commands: list[Command] = []
        if (job_share := self._only_job()) is None or self._state.has_paused:
            return commands
        pool, job = self._pool, job_share.job
        for node in nodes:
            if node in self._recalled or pool.idle_on(node):
                continue
            for _ in pool.topology.workers_of(node)[self._lengths.get(node, 0) :]:
                if job_share.queue.movable <= len(pool.workers):
                    return commands
                if (entry := pool.take_ahead(job_share, node, now_s)) is None:
                    break
                task, attempt = entry.task, self._next_attempt()
                self.queued[attempt] = queue = Queue(
                    attempt=attempt,
                    task=task,
                    node=node,
                    last_chance=job.is_last_chance(task),
                    may_retry=job.may_retry(task),
                    failures=job.failures.get(task.id, 0),
                )
                self._lengths[node] = self._lengths.get(node, 0) + 1
                commands.append(queue)
        return commands

    def recalls(self) -> list[Command]:
        """Of every queue, once others want the workers, or idle workers want the tasks."""
        if len(self._recalled) == len(self._lengths):
            return []
        job_share = self._only_job()
        if job_share is not None and (job_share.queue.movable or not self._pool.idle):
            return []
        nodes = [node for node in self._lengths if node not in self._recalled]
        self._recalled.update(nodes)
        return [Recall(node=node) for node in nodes]

    def start(self, attempt: int, worker: int, now_s: float) -> list[Command]:
        self._state.launch(Attempt(attempt, self.queued[attempt].task, worker, now_s))
        self._remove(attempt)
        return [Dequeue(attempt=attempt, worker=worker)]

    def take_back(self, attempts: Iterable[int]) -> list[Command]:
        known = [attempt for attempt in attempts if attempt in self.queued]
        for attempt in known:
            self._state.enqueue(self._remove(attempt).task)
        return [Dequeue(attempt=attempt, worker=None) for attempt in known]

    def on(self, node: int) -> list[int]:
        return [attempt for attempt, queue in self.queued.items() if queue.node == node]

    def end(self, job: int) -> list[Command]:
        ended = [attempt for attempt, queue in self.queued.items() if queue.task.job == job]
        return [Kill(attempt=self._remove(attempt).attempt) for attempt in ended]

    def _only_job(self) -> JobShare | None:
        """The job whose tasks may go to any worker that comes free, if the cluster is large."""
        if len(self._pool.shares) != 1 or not pacing.is_large(len(self._pool.topology.nodes)):
            return None
        [job_share] = self._pool.shares.values()
        return job_share if job_share.job.may_queue and not job_share.queue.by_worker else None

    def _remove(self, attempt: int) -> Queue:
        queue = self.queued.pop(attempt)
        self._lengths[queue.node] -= 1
        if not self._lengths[queue.node]:
            del self._lengths[queue.node]
            self._recalled.discard(queue.node)
            self._pool.stop_withholding(queue.node)
        return queue
