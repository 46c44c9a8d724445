"""The scheduler: events go in, commands come out, and time is an argument.

      .------Retry------.                       .--> FailJob, once the task has had its tries
      v                 |                       |
    queued --Launch--> running --AttemptFailed, WorkerLost or silence
      ^                 |   '----AttemptFinished--> Commit; its twin, if any, is killed
      |                 | Cut
      '---the tail--CutAccepted: the running task is now only the head

An event about an attempt that is no longer running is ignored. So a task commits at most once, and
a tail exists only if its head has shrunk.
"""

import math
from collections import deque

from unskew.scheduling import stragglers
from unskew.scheduling.events import (
    AttemptFailed,
    AttemptFinished,
    Command,
    Commit,
    Cut,
    CutAccepted,
    CutRefused,
    Divide,
    Event,
    FailJob,
    Heartbeat,
    JobEnded,
    JobStarted,
    KillWorker,
    Launch,
    Retry,
    Task,
    TasksAdded,
    Tick,
    WorkerLost,
)
from unskew.scheduling.policies import POLICIES
from unskew.scheduling.state import Attempt, JobState, Tally

# As in Hadoop. A task that outlives no worker in this many tries is taken to be what kills them.
MOST_LOSSES = 4


class Scheduler:
    def __init__(
        self, workers: int, policy: str, heartbeat_timeout_s: float, checkpoint_s: float = math.inf
    ) -> None:
        self._rank = POLICIES[policy]
        self._timeout_s, self._checkpoint_s = heartbeat_timeout_s, checkpoint_s
        self._jobs: dict[int, JobState] = {}
        self._attempts: dict[int, Attempt] = {}
        self._attempt_on: dict[int, Attempt] = {}
        self._idle = list(range(workers))
        # Against the mean, in the last phase that measured each.
        self._speeds = [1.0] * workers
        self._answers_s = deque([0.0], maxlen=9)  # how long the last cuts took
        self._last_attempt = 0

    def handle(self, event: Event, now_s: float) -> list[Command]:
        if isinstance(event, Heartbeat):
            self._hear(event, now_s)
            return []
        commands = self._apply(event, now_s)
        self._idle.sort(key=self._speeds.__getitem__, reverse=True)
        commands += self._launches(now_s)
        if self._idle:
            commands += self._steals(now_s) + self._backups(now_s)
        return commands

    def running_work(self, job: int) -> float:
        return sum(min(attempt.work, attempt.task.cost) for attempt in self._attempts_of(job))

    def _hear(self, heartbeat: Heartbeat, now_s: float) -> None:
        if attempt := self._attempt_on.get(heartbeat.worker):
            attempt.heard_s = now_s
            if heartbeat.attempt == attempt.id:
                gained = heartbeat.work - attempt.work, heartbeat.busy_s - attempt.busy_s
                self._jobs[attempt.task.job].tally.add(attempt.worker, *gained)
                attempt.progress(heartbeat.work, heartbeat.busy_s, now_s)

    def _apply(self, event: Event, now_s: float) -> list[Command]:
        match event:
            case Tick():
                return self._drop_silent_workers(now_s) + self._checkpoints(now_s)
            case AttemptFinished() if attempt := self._attempts.get(event.attempt):
                return self._commit(attempt)
            case AttemptFailed() if attempt := self._attempts.get(event.attempt):
                job = self._jobs[attempt.task.job]
                job.failures[attempt.task.id] += 1
                again = event.retryable and job.failures[attempt.task.id] <= job.retries
                return self._retry(attempt) if again else self._fail(attempt)
            case WorkerLost() if attempt := self._attempt_on.get(event.worker):
                return self._lose(attempt)
            case CutAccepted() if attempt := self._attempts.get(event.attempt):
                return self._divide(attempt, event, now_s)
            case CutRefused() if attempt := self._attempts.get(event.attempt):
                attempt.cut_asked_s, attempt.refused_cut = None, event.for_good
            case JobStarted():
                self._jobs[event.job] = JobState(event.job, event.retries, event.backups)
            case TasksAdded():
                self._add(event.tasks)
            case JobEnded() if event.job in self._jobs:
                return self._end(event.job)
        return []

    def _add(self, tasks: tuple[Task, ...]) -> None:
        for job in {task.job for task in tasks} & self._jobs.keys():
            if not self._jobs[job].running and not self._jobs[job].has_queued_tasks:
                self._begin_phase(self._jobs[job])
        for task in tasks:
            if task.job in self._jobs:
                self._jobs[task.job].enqueue(task)
                self._jobs[task.job].unfinished_cost += task.cost

    def _begin_phase(self, job: JobState) -> None:
        if len(rates := job.tally.rates()) > 1:
            job.earlier_rates = rates
            for worker, rate in rates.items():
                self._speeds[worker] = rate * len(rates) / sum(rates.values())
        job.tally = Tally()
        job.finished_rates.clear()

    def _launches(self, now_s: float) -> list[Command]:
        launches: list[Command] = []
        for worker in list(self._idle):
            if wanting := [job for job in self._jobs.values() if job.has_task_for(worker)]:
                task = min(wanting, key=self._rank).take_task_for(worker)
                launches.append(self._launch(task, worker, now_s))
        return launches

    def _launch(self, task: Task, worker: int, now_s: float, twin: Attempt | None = None) -> Launch:
        self._last_attempt += 1
        attempt = Attempt(self._last_attempt, task, worker, now_s)
        self._attempts[attempt.id] = self._attempt_on[worker] = attempt
        self._idle.remove(worker)
        if twin is not None:
            attempt.twin, twin.twin = twin, attempt
        job = self._jobs[task.job]
        job.running += 1
        last_chance = job.losses[task.id] + 1 == MOST_LOSSES
        may_retry = job.failures[task.id] < job.retries
        return Launch(attempt.id, task, worker, last_chance, may_retry, twin is not None)

    def _thieves(self, now_s: float) -> list[int]:
        """The idle workers for whom no tail is on its way."""
        awaited = sum(
            attempt.cut_asked_s is not None and now_s - attempt.cut_asked_s < stragglers.ANSWER_S
            for attempt in self._attempts.values()
        )
        return self._idle[awaited:]

    def _steals(self, now_s: float) -> list[Command]:
        cuts: list[Command] = []
        answer_s = sorted(self._answers_s)[len(self._answers_s) // 2]
        victims = stragglers.victims(list(self._attempts.values()), answer_s, now_s)
        for thief, victim in zip(self._thieves(now_s), victims, strict=False):
            share = stragglers.stolen_share(self._jobs[victim.task.job], thief, victim, now_s)
            victim.cut_asked_s, victim.cut_is_steal = now_s, True
            cuts.append(Cut(victim.id, victim.worker, share))
        return cuts

    def _checkpoints(self, now_s: float) -> list[Command]:
        cuts: list[Command] = []
        for attempt in self._attempts.values():
            if stragglers.is_due_a_checkpoint(attempt, now_s, self._checkpoint_s):
                attempt.cut_asked_s, attempt.cut_is_steal = now_s, False
                cuts.append(Cut(attempt.id, attempt.worker, 1.0))
        return cuts

    def _backups(self, now_s: float) -> list[Command]:
        launches: list[Command] = []
        for job in (job for job in self._jobs.values() if job.backups):
            for worker in self._thieves(now_s):
                running = sum(attempt.twin is not None for attempt in self._attempts.values()) // 2
                own = self._attempts_of(job.id)
                # Every job may have one, or another's vain backup would leave it hanging.
                has_one = any(attempt.twin is not None for attempt in own)
                if has_one and running >= stragglers.most_backups(len(self._speeds)):
                    break
                if late := stragglers.late_attempt(job, own, worker, now_s):
                    launches.append(self._launch(late.task, worker, now_s, twin=late))
        return launches

    def _divide(self, attempt: Attempt, cut: CutAccepted, now_s: float) -> list[Command]:
        if attempt.cut_asked_s is None:
            return []
        self._answers_s.append(min(stragglers.ANSWER_S, now_s - attempt.cut_asked_s))
        # A backup that started while the answer was on its way covers more than the head.
        commands = self._kill_twin(attempt)
        job, whole = self._jobs[attempt.task.job], attempt.task
        attempt.task, attempt.cut_asked_s = whole._replace(cost=cut.head_cost), None
        attempt.refused_cut = not attempt.cut_is_steal  # a checkpoint leaves nothing to take
        tail = whole._replace(id=cut.tail, cost=cut.tail_cost, is_one_key=False)
        job.enqueue(tail)
        job.unfinished_cost += cut.head_cost + cut.tail_cost - whole.cost
        return [*commands, Divide(attempt.task, tail, attempt.cut_is_steal)]

    def _commit(self, attempt: Attempt) -> list[Command]:
        commands = self._kill_twin(attempt)
        job = self._release(attempt)
        job.unfinished_cost -= attempt.task.cost
        if attempt.busy_s > 0:
            job.finished_rates.append(attempt.work / attempt.busy_s)
        commit = Commit(attempt.id, attempt.task, attempt.worker, attempt.work, attempt.busy_s)
        return [*commands, commit]

    def _kill_twin(self, attempt: Attempt) -> list[Command]:
        if (twin := attempt.twin) is None:
            return []
        self._release(twin)
        return [KillWorker(twin.worker)]

    def _release(self, attempt: Attempt) -> JobState:
        del self._attempts[attempt.id], self._attempt_on[attempt.worker]
        self._idle.append(attempt.worker)
        if attempt.twin is not None:
            attempt.twin.twin = None
        job = self._jobs[attempt.task.job]
        job.running -= 1
        return job

    def _attempts_of(self, job: int) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.task.job == job]

    def _drop_silent_workers(self, now_s: float) -> list[Command]:
        commands: list[Command] = []
        for attempt in list(self._attempts.values()):
            # An earlier loss in this loop may have ended the attempt's job.
            if attempt.id in self._attempts and now_s - attempt.heard_s > self._timeout_s:
                commands += [KillWorker(attempt.worker), *self._lose(attempt)]
        return commands

    def _lose(self, attempt: Attempt) -> list[Command]:
        if attempt.twin is not None:
            # Two at once may be what kills, as by their memory, so the survivor goes on alone.
            attempt.twin.task = attempt.twin.task._replace(may_back_up=False)
            return self._retry(attempt)
        losses = self._jobs[attempt.task.job].losses
        losses[attempt.task.id] += 1
        again = losses[attempt.task.id] < MOST_LOSSES
        return self._retry(attempt) if again else self._fail(attempt)

    def _retry(self, attempt: Attempt) -> list[Command]:
        job = self._release(attempt)
        if attempt.twin is None:
            job.enqueue(attempt.task)
        return [Retry(attempt.id, attempt.task, attempt.worker)]

    def _fail(self, attempt: Attempt) -> list[Command]:
        self._release(attempt)
        return [FailJob(attempt.id, attempt.task, attempt.worker), *self._end(attempt.task.job)]

    def _end(self, job: int) -> list[Command]:
        running = self._attempts_of(job)
        for attempt in running:
            self._release(attempt)
        del self._jobs[job]
        return [KillWorker(attempt.worker) for attempt in running]
