"""The scheduler: events go in, commands come out, and time is an argument.

    queued --Launch--> running --AttemptFinished--> Commit
      ^                   |
      '------Retry--------+ AttemptFailed, WorkerLost or silence
                          |
                          '--> FailJob, once the task has had its tries

An event about an attempt that is no longer running is ignored, so a task commits at most once.
"""

from unskew.scheduling.events import (
    AttemptFailed,
    AttemptFinished,
    Command,
    Commit,
    Event,
    FailJob,
    Heartbeat,
    JobEnded,
    JobStarted,
    KillWorker,
    Launch,
    Retry,
    TasksAdded,
    Tick,
    WorkerLost,
)
from unskew.scheduling.policies import POLICIES
from unskew.scheduling.state import Attempt, JobState

# As in Hadoop. A task that outlives no worker in this many tries is taken to be what kills them.
MOST_LOSSES = 4


class Scheduler:
    def __init__(self, workers: int, policy: str, heartbeat_timeout_s: float) -> None:
        self._rank = POLICIES[policy]
        self._timeout_s = heartbeat_timeout_s
        self._jobs: dict[int, JobState] = {}
        self._attempts: dict[int, Attempt] = {}
        self._attempt_on: dict[int, Attempt] = {}
        self._idle = list(range(workers))
        self._last_attempt = 0

    def handle(self, event: Event, now_s: float) -> list[Command]:
        return self._apply(event, now_s) + self._launches(now_s)

    def running_work(self, job: int) -> float:
        running = (attempt for attempt in self._attempts.values() if attempt.task.job == job)
        return sum(min(attempt.work, attempt.task.cost) for attempt in running)

    def _apply(self, event: Event, now_s: float) -> list[Command]:
        match event:
            case Heartbeat() if attempt := self._attempt_on.get(event.worker):
                attempt.heard_s = now_s
                if event.attempt == attempt.id:
                    attempt.work, attempt.busy_s = event.work, event.busy_s
            case Tick():
                return self._drop_silent_workers(now_s)
            case AttemptFinished() if attempt := self._attempts.get(event.attempt):
                self._release(attempt).unfinished_cost -= attempt.task.cost
                return [
                    Commit(attempt.id, attempt.task, attempt.worker, attempt.work, attempt.busy_s)
                ]
            case AttemptFailed() if attempt := self._attempts.get(event.attempt):
                job = self._release(attempt)
                job.failures[attempt.task.id] += 1
                again = event.retryable and job.failures[attempt.task.id] <= job.retries
                return self._retry(attempt) if again else self._fail(attempt)
            case WorkerLost() if attempt := self._attempt_on.get(event.worker):
                return self._lose(attempt)
            case JobStarted():
                self._jobs[event.job] = JobState(event.job, event.retries)
            case TasksAdded():
                for task in event.tasks:
                    if task.job in self._jobs:
                        self._jobs[task.job].enqueue(task)
                        self._jobs[task.job].unfinished_cost += task.cost
            case JobEnded() if event.job in self._jobs:
                return self._end(event.job)
        return []

    def _launches(self, now_s: float) -> list[Command]:
        launches: list[Command] = []
        for worker in list(self._idle):
            wanting = [job for job in self._jobs.values() if job.has_task_for(worker)]
            if not wanting:
                continue
            job = min(wanting, key=self._rank)
            task = job.take_task_for(worker)
            self._last_attempt += 1
            attempt = Attempt(self._last_attempt, task, worker, now_s)
            self._attempts[attempt.id] = self._attempt_on[worker] = attempt
            self._idle.remove(worker)
            job.running += 1
            last_chance = job.losses[task.id] + 1 == MOST_LOSSES
            may_retry = job.failures[task.id] < job.retries
            launches.append(Launch(attempt.id, task, worker, last_chance, may_retry))
        return launches

    def _release(self, attempt: Attempt) -> JobState:
        del self._attempts[attempt.id], self._attempt_on[attempt.worker]
        self._idle.append(attempt.worker)
        job = self._jobs[attempt.task.job]
        job.running -= 1
        return job

    def _drop_silent_workers(self, now_s: float) -> list[Command]:
        commands: list[Command] = []
        for attempt in list(self._attempts.values()):
            # An earlier loss in this loop may have ended the attempt's job.
            if attempt.id in self._attempts and now_s - attempt.heard_s > self._timeout_s:
                commands += [KillWorker(attempt.worker), *self._lose(attempt)]
        return commands

    def _lose(self, attempt: Attempt) -> list[Command]:
        job = self._release(attempt)
        job.losses[attempt.task.id] += 1
        again = job.losses[attempt.task.id] < MOST_LOSSES
        return self._retry(attempt) if again else self._fail(attempt)

    def _retry(self, attempt: Attempt) -> list[Command]:
        self._jobs[attempt.task.job].enqueue(attempt.task)
        return [Retry(attempt.id, attempt.task, attempt.worker)]

    def _fail(self, attempt: Attempt) -> list[Command]:
        return [FailJob(attempt.id, attempt.task, attempt.worker), *self._end(attempt.task.job)]

    def _end(self, job: int) -> list[Command]:
        running = [attempt for attempt in self._attempts.values() if attempt.task.job == job]
        for attempt in running:
            self._release(attempt)
        del self._jobs[job]
        return [KillWorker(attempt.worker) for attempt in running]
