"""The scheduler: events go in, commands come out, and time is an argument.

      .------Retry------.                       .--> FailJob, once the task has had its tries
      v                 |                       |
    queued --Launch--> running --AttemptFailed, AttemptLost, NodeLost or silence
      ^                 | ^ '----AttemptFinished--> Commit; its twin, if any, is killed
      |                 | '--Pause, Resume--> paused
      |                 | RequestCut
      '---the tail--CutAccepted: the running task is now only the head

An event about an attempt that is over is ignored. So a task commits at most once, and a tail
exists only if its head has shrunk. On a large cluster, a task may also pass through a node's own
queue, as `node_queues.py` describes.

A subclass may override `new_pools` and `halves`, as the simulator's model of Hadoop does.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from statistics import median_high

from unskew.frozen import frozen
from unskew.scheduling import pacing, preemption, stragglers
from unskew.scheduling.attempts import Attempt, by_phase
from unskew.scheduling.events import (
    AttemptBlocked,
    AttemptFailed,
    AttemptFinished,
    AttemptLost,
    AttemptSetBack,
    AttemptsRecalled,
    AttemptStarted,
    Command,
    Commit,
    CutAccepted,
    CutReason,
    CutRefused,
    Dequeue,
    Divide,
    Event,
    FailJob,
    HeartbeatReceived,
    JobEnded,
    JobStarted,
    Kill,
    Launch,
    LinkMeasured,
    NodeJoined,
    NodeLost,
    NodeReported,
    Pause,
    RequestCut,
    Resume,
    Retry,
    Task,
    TasksAdded,
    Tick,
    Withdraw,
)
from unskew.scheduling.job_state import MOST_LOSSES, JobState
from unskew.scheduling.node_queues import NodeQueues
from unskew.scheduling.policies import POLICIES, Policy
from unskew.scheduling.pools import WorkerPool
from unskew.scheduling.scheduler_state import SchedulerState
from unskew.scheduling.stealing import Thieves
from unskew.scheduling.topology import Topology

# Between ticks, the search for stragglers looks at no more attempts than this for each event.
_SEARCHED_PER_EVENT = 32


@frozen(kw_only=True)
class JobActivity:
    """How many attempts a job has now, and how far they have come."""

    running: int = 0
    paused: int = 0
    running_work: Mapping[int, float] = field(default_factory=dict)  # by phase


class Scheduler:
    def __init__(
        self,
        nodes: Sequence[range],
        policy: str,
        heartbeat_timeout_s: float,
        checkpoint_s: float = math.inf,
        usual_silence_s: float = 0,
    ) -> None:
        """`nodes` has the workers of each node that is there from the start.

        A node may hold a busy attempt's heartbeats back for `usual_silence_s`.
        """
        self._usual_silence_s = usual_silence_s
        self._topology = Topology()
        pools = self.new_pools(self._topology, POLICIES[policy])
        self._state = SchedulerState(self._topology, pools, POLICIES[policy])
        for node, workers in enumerate(nodes):
            self._state.add_node(node, workers)
        self._jobs, self._attempts = self._state.jobs, self._state.attempts
        self._preempts = POLICIES[policy].preempts
        self._timeout_s, self._checkpoint_s = heartbeat_timeout_s, checkpoint_s
        self._cut_latencies_s = deque([0.0], maxlen=9)  # of the latest cuts
        self._next_attempt, self._events_since_search = itertools.count(1).__next__, 0
        self._node_queues = NodeQueues(self._state, self._next_attempt)
        self._now_s = self._ticked_s = self._searched_s = 0.0

    def handle(self, event: Event, now_s: float) -> list[Command]:
        self._now_s = now_s
        if isinstance(event, HeartbeatReceived):
            attempt = self._record_heartbeat(event)
            if attempt and len(self._attempts) <= pacing.FEW_ATTEMPTS:
                attempt.lag_s = 0  # with so few, the nodes soon cease to batch
            return []
        if isinstance(event, NodeReported):
            heard = list(filter(None, map(self._record_heartbeat, event.heartbeats)))
            for attempt in heard:
                attempt.lag_s = event.lag_s
            return self._checkpoints(filter(self._state.is_running, heard))
        if not self._attempts:  # an idle engine sends no ticks, and that time is no job's wait
            self._ticked_s = now_s
        commands = self._apply(event)
        for pool in self._state.pools:
            commands += self._launches(pool)
            if self._preempts and isinstance(event, (Tick, TasksAdded)):
                commands += self._preemptions(pool) + self._launches(pool)
        if pacing.is_large(len(self._topology.nodes)):
            commands += self._node_queues.fill(self._nodes_to_fill(event, commands), now_s)
        commands += self._node_queues.recalls()
        if self._is_time_to_search(event):
            for pool in self._state.pools:
                if pool.idle:
                    commands += self._steals(pool) + self._backups(pool)
        return commands

    def activity(self, job: int) -> JobActivity:
        if job not in self._jobs:
            return JobActivity()
        attempts = self._jobs[job].attempts.values()
        running = sum(len(pool.shares[job].running) for pool in self._state.pools)
        work = {
            phase: sum(min(attempt.work, attempt.task.cost) for attempt in group)
            for phase, group in by_phase(attempts).items()
        }
        return JobActivity(running=running, paused=len(attempts) - running, running_work=work)

    def backlog_s(self) -> float:
        """The work that is left. It is 0 while a worker is idle, since more would not help."""
        if any(pool.idle for pool in self._state.pools):
            return 0
        if self._preempts and len(self._attempts) > pacing.FEW_ATTEMPTS:
            return sum(job.remaining_s for job in self._jobs.values())  # as of the last tick
        return sum(job.estimate_remaining_s() for job in self._jobs.values())

    def new_pools(self, topology: Topology, policy: Policy) -> list[WorkerPool]:
        return [WorkerPool(topology, policy)]

    def halves(self, attempt: Attempt, cut: CutAccepted) -> tuple[Task, Task]:
        """The head and the tail into which the cut divides the attempt's task."""
        whole, reason = attempt.task, attempt.cut_reason
        tail_size = whole.size * cut.tail_cost / (cut.head_cost + cut.tail_cost or 1)
        head = replace(whole, cost=cut.head_cost, size=whole.size - tail_size)
        homes, is_bound = whole.homes, whole.is_bound
        if attempt.thief is not None:  # it was sized for that node's link
            homes, is_bound = (self._topology.node_of(attempt.thief),), False
        elif reason == "steals":  # its thief is idle now, wherever that is
            homes, is_bound = (), False
        elif whole.size:  # what was fetched stays there
            homes = (self._topology.node_of(attempt.worker),)
        tail = replace(
            whole,
            id=cut.tail,
            cost=cut.tail_cost,
            is_one_key=False,
            is_set_back=False,
            to_fetch=0,
            slackness=attempt.slackness(self._now_s) + (reason == "preemptions"),
            size=tail_size,
            homes=homes,
            is_bound=is_bound,
        )
        return head, tail

    def _is_time_to_search(self, event: Event) -> bool:
        self._events_since_search += 1
        attempts = len(self._attempts)
        if isinstance(event, Tick) or (
            self._events_since_search * _SEARCHED_PER_EVENT >= attempts
            and self._now_s - self._searched_s >= pacing.search_interval_s(attempts)
        ):
            self._events_since_search, self._searched_s = 0, self._now_s
        return not self._events_since_search

    def _nodes_to_fill(self, event: Event, commands: list[Command]) -> list[int]:
        if isinstance(event, Tick):
            return list(self._topology.nodes)
        workers = (each.worker for each in commands if isinstance(each, (Launch, Dequeue)))
        return [self._topology.node_of(worker) for worker in workers if worker is not None]

    def _record_heartbeat(self, heartbeat: HeartbeatReceived) -> Attempt | None:
        if attempt := self._attempts.get(heartbeat.attempt):
            attempt.heard_s = self._now_s
            if heartbeat.work >= attempt.work and heartbeat.fetched >= attempt.fetched:
                gained = heartbeat.work - attempt.work, heartbeat.busy_s - attempt.busy_s
                self._state.phase_of(attempt.task).worker_rates.add(attempt.worker, *gained)
                attempt.progress(heartbeat, self._now_s)
        return attempt

    def _apply(self, event: Event) -> list[Command]:
        match event:
            case AttemptFinished() if attempt := self._attempts.get(event.attempt):
                return self._commit(attempt, event.output)
            case AttemptStarted() if event.attempt in self._node_queues.queued:
                return self._node_queues.start(event.attempt, event.worker, self._now_s)
            case AttemptsRecalled():
                return self._node_queues.take_back(event.attempts)
            case Tick():
                self._state.pass_time(self._now_s - self._ticked_s)
                self._ticked_s = self._now_s
                commands = self._drop_silent_attempts() + self._checkpoints(self._state.running())
                return commands + self._early_steals()
            case AttemptFailed() if attempt := self._attempts.get(event.attempt):
                job = self._jobs[attempt.task.job]
                job.failures[attempt.task.id] += 1
                again = event.retryable and job.failures[attempt.task.id] <= job.retries
                return self._retry(attempt) if again else self._fail(attempt)
            case AttemptLost() if attempt := self._attempts.get(event.attempt):
                return self._lose(attempt)
            case AttemptSetBack() if attempt := self._attempts.get(event.attempt):
                self._jobs[attempt.task.job].losses.pop(attempt.task.id, None)
                attempt.task = replace(attempt.task, is_set_back=True)
                return self._kill_twin(attempt) + self._retry(attempt)
            case AttemptBlocked() if attempt := self._attempts.get(event.attempt):
                kills = self._kill_twin(attempt)
                self._state.release(attempt)
                self._state.phase_of(attempt.task).withdraw(attempt.task)
                return [*kills, Withdraw(attempt=attempt.id, task=attempt.task)]
            case CutAccepted() if attempt := self._awaiting(event):
                return self._divide(attempt, event)
            case CutRefused() if attempt := self._awaiting(event):
                attempt.cut_asked_s, attempt.refuses_cuts = None, event.for_good
                attempt.refused_s = self._now_s
            case JobStarted():
                self._state.open_job(
                    JobState(event.job, event.retries, event.backups, event.may_queue)
                )
            case TasksAdded() if event.tasks and event.tasks[0].job in self._jobs:
                self._state.add(self._jobs[event.tasks[0].job], event.tasks, event.later_stages)
            case JobEnded() if event.job in self._jobs:
                return self._end(self._jobs[event.job])
            case NodeJoined() if self._topology.is_new(event.node):
                self._state.add_node(event.node, event.workers)
            case NodeLost():
                return self._lose_node(event.node)
            case LinkMeasured():
                self._state.measure_link(event.node, event.bytes_per_s)
        return []

    def _awaiting(self, answer: CutAccepted | CutRefused) -> Attempt | None:
        """The attempt, unless it is over or this is not the answer to its open request."""
        attempt = self._attempts.get(answer.attempt)
        is_awaited = attempt and attempt.cut_asked_s is not None and attempt.cuts == answer.number
        return attempt if is_awaited else None

    def _launches(self, pool: WorkerPool) -> list[Command]:
        launches: list[Command] = []
        for entry, worker in pool.matches(self._now_s):
            if entry.paused is None:
                launches.append(self._launch(entry.task, worker))
            else:
                self._state.resume(entry.paused, worker, self._now_s)
                launches.append(Resume(attempt=entry.paused.id, worker=worker))
        return launches

    def _launch(self, task: Task, worker: int, twin: Attempt | None = None) -> Launch:
        attempt = Attempt(self._next_attempt(), task, worker, self._now_s, self._usual_silence_s)
        memory = self._state.launch(attempt)
        if twin is not None:
            attempt.twin, twin.twin = twin, attempt
        job = self._jobs[task.job]
        return Launch(
            attempt=attempt.id,
            task=task,
            worker=worker,
            last_chance=job.is_last_chance(task),
            may_retry=job.may_retry(task),
            is_backup=twin is not None,
            memory_share=memory,
            failures=job.failures.get(task.id, 0),
        )

    def _cut(
        self, attempt: Attempt, share: float, reason: CutReason, thief: int | None = None
    ) -> RequestCut:
        attempt.cuts += 1
        attempt.cut_asked_s, attempt.cut_reason, attempt.thief = self._now_s, reason, thief
        return RequestCut(attempt=attempt.id, number=attempt.cuts, share=share)

    def _preemptions(self, pool: WorkerPool) -> list[Command]:
        commands: list[Command] = []
        memory, now_s = self._state.memory, self._now_s
        victims = preemption.VictimSearch(pool, memory, now_s).victims()
        pool.yielding_s = {each.worker: pool.yielding_s.get(each.worker, now_s) for each in victims}
        for attempt in victims:
            waited_s = now_s - pool.yielding_s[attempt.worker]
            if preemption.should_cut(attempt, waited_s):
                commands.append(self._cut(attempt, 1.0, "preemptions"))
            elif self._topology.node_of(attempt.worker) in pool.withheld:
                continue  # its queue is being recalled, and would take the worker
            elif preemption.should_pause(attempt, waited_s) and memory.has_room_to_pause(attempt):
                self._state.pause(attempt, now_s)
                commands.append(Pause(attempt=attempt.id))
        return commands

    def _steals(self, pool: WorkerPool) -> list[Command]:
        cuts: list[Command] = []
        cut_latency_s = median_high(self._cut_latencies_s)
        running = [attempt for attempt, _ in pool.running.values()]
        if victims := stragglers.victims(running, cut_latency_s, self._now_s):
            for thief, victim, share in Thieves(pool, self._now_s).steals(victims):
                cuts.append(self._cut(victim, share, "steals", thief if victim.task.size else None))
        return cuts

    def _early_steals(self) -> list[Command]:
        return [
            self._cut(attempt, share, "steals")
            for pool in self._state.pools
            for held in (() if pool.idle else pool.holding)
            for attempt, share in stragglers.early_steals(
                held.job, held.running.values(), self._now_s
            )
        ]

    def _checkpoints(self, attempts: Iterable[Attempt]) -> list[Command]:
        return [
            self._cut(attempt, 1.0, "checkpoints")
            for attempt in attempts
            if stragglers.is_due_a_checkpoint(attempt, self._now_s, self._checkpoint_s)
        ]

    def _backups(self, pool: WorkerPool) -> list[Command]:
        launches: list[Command] = []
        most = stragglers.most_backups(self._topology.workers)
        for job_share in [job_share for job_share in pool.holding if job_share.job.backups]:
            for worker in Thieves(pool, self._now_s).free:
                twins = [each for each in self._attempts.values() if each.twin is not None]
                # Every job may have one backup, or other jobs' could use up the limit for good.
                if len(twins) // 2 >= most and any(
                    twin.task.job == job_share.job.id for twin in twins
                ):
                    break
                running = job_share.running.values()
                if late := stragglers.late_attempt(job_share.job, running, worker, self._now_s):
                    launches.append(self._launch(late.task, worker, twin=late))
        return launches

    def _divide(self, attempt: Attempt, cut: CutAccepted) -> list[Command]:
        assert attempt.cut_asked_s is not None
        self._cut_latencies_s.append(
            min(stragglers.CUT_DEADLINE_S, self._now_s - attempt.cut_asked_s)
        )
        # A backup that started while the answer was on its way covers more than the head.
        commands = self._kill_twin(attempt)
        whole, reason = attempt.task, attempt.cut_reason
        head, tail = self.halves(attempt, cut)
        attempt.task, attempt.cut_asked_s = head, None
        attempt.refuses_cuts = reason != "steals"  # the other cuts leave nothing to take
        self._state.phase_of(whole).divide(whole, head, tail)
        self._state.enqueue(tail)
        return [*commands, Divide(head=head, tail=tail, reason=reason)]

    def _commit(self, attempt: Attempt, output: float) -> list[Command]:
        commands = self._kill_twin(attempt)
        self._state.release(attempt)
        self._state.phase_of(attempt.task).commit(attempt, output)
        commit = Commit(
            attempt=attempt.id,
            task=attempt.task,
            worker=attempt.worker,
            work=attempt.work,
            busy_s=attempt.busy_s,
        )
        return [*commands, commit]

    def _kill_twin(self, attempt: Attempt) -> list[Command]:
        if (twin := attempt.twin) is None:
            return []
        self._state.release(twin)
        return [Kill(attempt=twin.id)]

    def _drop_silent_attempts(self) -> list[Command]:
        commands: list[Command] = []
        nodes, timeout_s = len(self._topology.nodes), self._timeout_s
        timeout_s += pacing.report_wait_s(nodes, timeout_s) if pacing.is_large(nodes) else 0
        for attempt in self._state.running():
            # An earlier loss in this loop may have ended the attempt's job.
            if self._now_s - attempt.heard_s > timeout_s and attempt.id in self._attempts:
                commands += [Kill(attempt=attempt.id), *self._lose(attempt)]
        return commands

    def _lose_node(self, node: int) -> list[Command]:
        commands = self._node_queues.take_back(self._node_queues.on(node))
        for attempt in self._state.attempts_on(node):
            if attempt.id in self._attempts:  # or else an earlier loss has ended its job
                commands += self._lose(attempt)
        self._state.remove_node(node)
        return commands

    def _lose(self, attempt: Attempt) -> list[Command]:
        if attempt.twin is not None:
            # Running two at once may have exhausted the memory, so the survivor goes on alone.
            attempt.twin.task = replace(attempt.twin.task, may_back_up=False)
            return self._retry(attempt)
        losses = self._jobs[attempt.task.job].losses
        losses[attempt.task.id] += 1
        again = losses[attempt.task.id] < MOST_LOSSES
        return self._retry(attempt) if again else self._fail(attempt)

    def _retry(self, attempt: Attempt) -> list[Command]:
        self._state.release(attempt)
        if attempt.twin is None:
            self._state.enqueue(attempt.task)
        return [Retry(attempt=attempt.id, task=attempt.task)]

    def _fail(self, attempt: Attempt) -> list[Command]:
        return [
            FailJob(attempt=attempt.id, task=attempt.task),
            *self._end(self._state.release(attempt)),
        ]

    def _end(self, job: JobState) -> list[Command]:
        # The queued ones go first, or they would take the others' workers.
        kills = self._node_queues.end(job.id) + [Kill(attempt=attempt) for attempt in job.attempts]
        self._state.close_job(job)
        return kills
