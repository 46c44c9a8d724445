"""A back end for the pure scheduler that is nothing but its books."""

import itertools
import math

from unskew.scheduling.events import (
    AttemptFinished,
    Commit,
    Cut,
    CutAccepted,
    FailJob,
    Heartbeat,
    JobStarted,
    KillWorker,
    Launch,
    Retry,
    Task,
    TasksAdded,
    Tick,
)
from unskew.scheduling.scheduler import Scheduler

TIMEOUT_S = 10


class Cluster:
    """Checks each command against the books."""

    def __init__(self, workers, policy="fifo", checkpoint_s=math.inf):
        self.scheduler = Scheduler(workers, policy, TIMEOUT_S, checkpoint_s)
        self.now_s = 0
        self.running = {}  # the launch on each worker
        self.started_s = {}
        self.commands = []
        self.tasks = []
        self.tails = itertools.count(1_000_000)

    def send(self, event):
        commands = self.scheduler.handle(event, self.now_s)
        for command in commands:
            if isinstance(command, Launch):
                assert command.worker not in self.running
                assert command.is_backup or command.task.worker in (None, command.worker)
                self.running[command.worker] = command
                self.started_s[command.worker] = self.now_s
            elif isinstance(command, Cut):
                assert self.running[command.worker].attempt == command.attempt
                assert 0 < command.share <= 1
            elif isinstance(command, Commit):
                assert self.running.pop(command.worker).attempt == command.attempt
            elif isinstance(command, Retry | FailJob | KillWorker):
                self.running.pop(command.worker, None)
        self.commands += commands
        return commands

    def start(self, job, costs, retries=0, pins=None, backups=False, **traits):
        self.send(JobStarted(job, retries, backups))
        return self.add(job, costs, pins, **traits)

    def add(self, job, costs, pins=None, one_key=None, **traits):
        tasks = [
            Task(len(self.tasks) + place, job, cost, pins and pins[place], **traits)._replace(
                is_one_key=place == one_key
            )
            for place, cost in enumerate(costs)
        ]
        self.tasks += tasks
        return self.send(TasksAdded(tuple(tasks)))

    def work(self, seconds, rates):
        """Time passes, in which each worker in `rates` has kept its rate since its launch."""
        self.now_s += seconds
        for worker, rate in rates.items():
            busy_s = self.now_s - self.started_s[worker]
            self.send(Heartbeat(worker, self.running[worker].attempt, rate * busy_s, busy_s))
        return self.send(Tick())

    def accept(self, cut, head_cost, tail_cost):
        return self.send(CutAccepted(cut.attempt, head_cost, next(self.tails), tail_cost))

    def finish(self, worker):
        return self.send(AttemptFinished(self.running[worker].attempt))

    def drain(self):
        while self.running:
            self.finish(min(self.running))

    def tasks_of(self, kind):
        return [command.task for command in only(kind, self.commands)]


def only(kind, commands):
    return [command for command in commands if isinstance(command, kind)]
