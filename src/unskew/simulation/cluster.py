"""The simulator's back end: it feeds the scheduler and carries out its commands on the model.

With `Faults`, attempts crash, freeze and crawl, messages come late or twice, and nodes join and die
unnoticed for a while. A lost node's maps run again, and the reduce tasks that need them wait or are
withdrawn. A seed replays a run exactly.
"""

import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Sequence

from unskew.scheduling import events
from unskew.scheduling.scheduler import Scheduler
from unskew.simulation.attempts import OVER, START, SimulatedAttempt
from unskew.simulation.clock import Clock
from unskew.simulation.hadoop import HadoopScheduler, ReduceCutAccepted
from unskew.simulation.jobs import SimulatedJob, SimulatedSpan
from unskew.simulation.model import Faults, JobProfile, Model
from unskew.simulation.nodes import SimulatedNodes

_HEARTBEAT_TIMEOUT_S = 10
_CHECKPOINT_S = 10
_CRAWL_SLOWNESS = 20
_LATENESS_S = 1.0
# Nodes come and go within the first of these, and a death is noticed within the second.
_CHURN_S = 60
_NOTICE_S = 15
_NO_FAULTS = Faults()

_AttemptEvent = (
    events.HeartbeatReceived
    | events.AttemptFinished
    | events.AttemptLost
    | events.AttemptBlocked
    | events.CutAccepted
    | events.CutRefused
)
Watcher = Callable[[events.Event, list[events.Command]], None]


class SimulatedCluster:
    def __init__(
        self,
        profiles: Sequence[JobProfile],
        model: Model,
        policy: str,
        seed: int = 0,
        faults: Faults = _NO_FAULTS,
    ) -> None:
        self.model, self._faults, self.clock = model, faults, Clock()
        self._seed, self._rng = seed, random.Random(seed)
        self._scheduler = _new_scheduler(model, policy)
        self._task_ids = itertools.count(1)
        self.jobs = [
            SimulatedJob(id, profile, model, self._task_ids) for id, profile in enumerate(profiles)
        ]
        self.attempts: dict[int, SimulatedAttempt] = {}
        self.counts: Counter[str] = Counter()
        # Called with each event and its commands, once they have been carried out.
        self.watcher: Watcher | None = None
        self.on_job_end: Callable[[JobProfile], None] | None = None
        self._nodes = SimulatedNodes(model)
        self._reducers: dict[int, dict[int, SimulatedAttempt]] = {}  # by job that has started
        self._tails: dict[int, SimulatedSpan] = {}  # of cuts that the scheduler has yet to hear of
        self._cuts_on_hold: dict[int, events.RequestCut] = {}  # for paused attempts
        self._broken: set[int] = set()
        self._last_message_s: dict[int, float] = {}
        self._events: deque[events.Event] = deque()
        self._is_ticking = False

    def run(self) -> "SimulatedCluster":
        for node in self._nodes.workers:
            self._measure_link(node)
        churn = [self._kill_node] * self._faults.lost_nodes + [self._join] * self._faults.new_nodes
        for change in churn:
            self.clock.at(self._rng.uniform(0, _CHURN_S), change)
        for job in self.jobs:
            self.clock.at(job.profile.submitted_s, self._submit, job)
        self.clock.run()
        return self

    def _measure_link(self, node: int) -> None:
        if self.model.schedules_by_links:
            self._tell(events.LinkMeasured(node=node, bytes_per_s=self.model.link_rate_of(node)))

    def _join(self) -> None:
        node = self._nodes.join(self.model.reduce_slots + self._rng.randint(1, 4))
        self.counts["joins"] += 1
        self._tell(events.NodeJoined(node=node, workers=self._nodes.workers[node]))
        self._measure_link(node)

    def _kill_node(self) -> None:
        if not (alive := sorted(self._nodes.workers.keys() - self._nodes.dead)):
            return
        self._nodes.dead.add(node := self._rng.choice(alive))
        for attempt in self.attempts.values():
            if attempt.node == node:
                self._break(attempt, is_noticed=False)
        self.clock.at(self.clock.now_s + self._rng.uniform(0, _NOTICE_S), self._lose_node, node)
        self.clock.at(self.clock.now_s + self._rng.uniform(0, 2 * _NOTICE_S), self._join)

    def _lose_node(self, node: int) -> None:
        del self._nodes.workers[node]
        self.counts["lost nodes"] += 1
        replays = [self.jobs[job].replays(node) for job in self._reducers]
        self._tell(events.NodeLost(node=node))
        for tasks in filter(None, replays):
            self.counts["replays"] += len(tasks)
            self._tell(events.TasksAdded(tasks=tasks))

    def _submit(self, job: SimulatedJob) -> None:
        self._reducers[job.id] = {}
        if not self._is_ticking:
            self._is_ticking = True
            self.clock.at(self.clock.now_s + self.model.heartbeat_s, self._tick)
        self._tell(events.JobStarted(job=job.id, retries=0, backups=job.profile.backups))
        # A generator for this job alone, so that its data lies on the same nodes under any policy.
        rng = random.Random(job.profile.placement_seed(self._seed))
        self._tell(events.TasksAdded(tasks=job.maps(rng)))

    def _tick(self) -> None:
        for attempt in list(self.attempts.values()):
            if not attempt.is_stopped and attempt.activity is not OVER:
                self._beat(attempt)
                attempt.look_for_maps()
        self._tell(events.Tick())
        self._is_ticking = bool(self._reducers)
        if self._is_ticking:
            self.clock.at(self.clock.now_s + self.model.heartbeat_s, self._tick)

    def _beat(self, attempt: SimulatedAttempt) -> None:
        """Nine events in ten are heartbeats. They cause no commands, so they need not queue."""
        if self._faults is _NO_FAULTS and self.watcher is None:
            self._scheduler.handle(attempt.heartbeat(), self.clock.now_s)
            self.counts["events"] += 1
        else:
            self._post(attempt.heartbeat())

    def _post(self, event: _AttemptEvent) -> None:
        """Tells the scheduler as a message would: with faults, perhaps late or twice."""
        if self._faults is _NO_FAULTS:
            self._tell(event)
            return
        rng, due_s = self._rng, self.clock.now_s
        if rng.random() < self._faults.late_message:
            due_s += rng.expovariate(1 / _LATENESS_S)
        due_s = max(due_s, self._last_message_s.get(event.attempt, 0))
        self._last_message_s[event.attempt] = due_s
        self.clock.at(due_s, self._tell, event)
        if rng.random() < self._faults.repeated_message:
            self.clock.at(due_s + rng.expovariate(1 / _LATENESS_S), self._tell, event)

    def _tell(self, event: events.Event) -> None:
        """An event that a command causes waits until the other commands are carried out."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            commands = self._scheduler.handle(self._events[0], self.clock.now_s)
            self.counts["events"] += 1
            for command in commands:
                self._carry_out(command)
            if self.watcher is not None:
                self.watcher(self._events[0], commands)
            self._events.popleft()

    def _carry_out(self, command: events.Command) -> None:
        match command:
            case events.Launch():
                self._launch(command)
            case events.Commit():
                self._commit(command)
            case events.RequestCut():
                self.clock.at(self.clock.now_s + self.model.message_s, self._cut, command)
            case events.Divide(head=head, tail=tail, reason=reason):
                job, span = self.jobs[head.job], self._tails.pop(tail.id)
                job.spans[head.id] = job.spans[head.id]._replace(high=span.low)
                job.spans[tail.id] = span
                job.count_waiting(span.is_reduce, self.clock.now_s)
                self.counts[reason] += 1
            case events.Pause(attempt=id):
                self.attempts[id].stop()
                self._count_waiting(self.attempts[id], 1)
                self.counts["pauses"] += 1
            case events.Resume(attempt=id):
                self._resume(self.attempts[id])
            case events.Kill(attempt=id):
                self._remove(id)
            case events.Retry(attempt=id, task=task):
                self._remove(id)
                self.jobs[task.job].count_waiting(task.is_reduce, self.clock.now_s)
                self.counts["retries"] += 1
            case events.Withdraw(attempt=id, task=task):
                self._remove(id)
                job = self.jobs[task.job]
                job.withdrawn.append(job.spans.pop(task.id))
                self._add_reduces(job, job.unblocked())
                self.counts["withdrawals"] += 1
            case events.FailJob(attempt=id, task=task):
                self._remove(id)
                self.jobs[task.job].has_failed = True
                self._end(self.jobs[task.job])

    def _launch(self, launch: events.Launch) -> None:
        job, rng, faults = self.jobs[launch.task.job], self._rng, self._faults
        node, span = self._nodes.node_of[launch.worker], job.spans[launch.task.id]
        slowness = 1 + self.model.jitter * rng.uniform(-1, 1)
        slowness *= _CRAWL_SLOWNESS if rng.random() < faults.crawl else 1
        attempt = SimulatedAttempt(
            id=launch.attempt,
            job=job,
            span=span,
            node=node,
            slowness=slowness,
            model=self.model,
            clock=self.clock,
            link=self._nodes.links[node],
            on_finish=self._finish,
        )
        self.attempts[attempt.id] = attempt
        if span.is_reduce:
            self._reducers[job.id][attempt.id] = attempt
        if launch.is_backup:
            self.counts["backups"] += 1
        else:
            self._count_waiting(attempt, -1)
        if node in self._nodes.dead:
            self._break(attempt, is_noticed=False)
        elif job.is_blocked(span, node):
            self._break(attempt, is_noticed=False)
            self._post(events.AttemptBlocked(attempt=attempt.id))
        elif (draw := rng.random()) < faults.crash + faults.freeze:
            due_s = self.clock.now_s + rng.uniform(0, span.size * job.byte_s[span.is_reduce])
            self.clock.at(due_s, self._break, attempt, draw < faults.crash)

    def _break(self, attempt: SimulatedAttempt, is_noticed: bool) -> None:
        if attempt.id in self.attempts and attempt.activity is not OVER:
            attempt.stop()
            self._broken.add(attempt.id)
            if is_noticed:
                self._post(events.AttemptLost(attempt=attempt.id))

    def _resume(self, attempt: SimulatedAttempt) -> None:
        self._count_waiting(attempt, -1)
        if attempt.id not in self._broken:
            attempt.resume()
            attempt.look_for_maps()
            if cut := self._cuts_on_hold.pop(attempt.id, None):
                self._carry_out(cut)

    def _cut(self, cut: events.RequestCut) -> None:
        if (attempt := self.attempts.get(cut.attempt)) is None:
            return
        if attempt.is_stopped:
            self._cuts_on_hold[attempt.id] = cut
        elif (tail := attempt.cut(cut.share)) is None:
            self._post(
                events.CutRefused(
                    attempt=attempt.id, number=cut.number, for_good=attempt.activity is not START
                )
            )
        else:
            self._post(self._acceptance(cut, attempt.span, tail))

    def _acceptance(
        self, cut: events.RequestCut, head: SimulatedSpan, tail: SimulatedSpan
    ) -> events.CutAccepted:
        self._tails[id := next(self._task_ids)] = tail
        accepted = events.CutAccepted(
            attempt=cut.attempt,
            number=cut.number,
            head_cost=head.size,
            tail=id,
            tail_cost=tail.size,
        )
        if not (self.model.as_hadoop and tail.is_reduce):
            return accepted
        return ReduceCutAccepted(
            **vars(accepted),
            tail_to_fetch=tail.size * (1 - tail.fetched),
            has_fetched=tail.fetched > 0,
        )

    def _finish(self, attempt: SimulatedAttempt) -> None:
        profile, span = attempt.job.profile, attempt.span
        output = 0 if span.is_reduce else span.size * profile.shuffle / profile.input
        self._beat(attempt)
        self._post(events.AttemptFinished(attempt=attempt.id, output=output))

    def _commit(self, commit: events.Commit) -> None:
        job, now_s = self.jobs[commit.task.job], self.clock.now_s
        self._remove(commit.attempt)
        span = job.spans.pop(commit.task.id)
        if not span.is_reduce:
            job.count_waiting(0, now_s)
            job.commit_map(span, self._nodes.node_of[commit.worker])
        if job.is_ready_to_reduce:
            self._add_reduces(job, job.reduces(self._nodes.workers))
        elif job.withdrawn:
            self._add_reduces(job, job.unblocked())
        elif not job.spans:
            self._end(job)
            self._tell(events.JobEnded(job=job.id))
        elif not span.is_reduce and job.mapped_share == 1:
            for attempt in self._reducers[job.id].values():
                attempt.look_for_maps()

    def _add_reduces(self, job: SimulatedJob, tasks: tuple[events.Task, ...]) -> None:
        if tasks:
            job.count_waiting(len(tasks), self.clock.now_s)
            self._tell(events.TasksAdded(tasks=tasks))

    def _remove(self, id: int) -> None:
        if attempt := self.attempts.pop(id, None):
            attempt.stop()
            self._reducers.get(attempt.job.id, {}).pop(id, None)
            self.counts["worked"] += round(attempt.worked)
            self.counts["fetched"] += round(attempt.fetched)

    def _count_waiting(self, attempt: SimulatedAttempt, change: int) -> None:
        if attempt.span.is_reduce:
            attempt.job.count_waiting(change, self.clock.now_s)

    def _end(self, job: SimulatedJob) -> None:
        job.ended_s = self.clock.now_s
        del self._reducers[job.id]
        if self.on_job_end:
            self.on_job_end(job.profile)


def _new_scheduler(model: Model, policy: str) -> Scheduler:
    nodes = model.first_workers()
    if model.as_hadoop:
        return HadoopScheduler(nodes, policy, _HEARTBEAT_TIMEOUT_S, model.reduce_slots)
    return Scheduler(nodes, policy, _HEARTBEAT_TIMEOUT_S, _CHECKPOINT_S)
