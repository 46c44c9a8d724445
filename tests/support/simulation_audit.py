"""Follows a simulation from the commands alone, and checks the invariants at each event."""

from collections import Counter, defaultdict
from itertools import pairwise

from unskew.scheduling.events import (
    Commit,
    Divide,
    FailJob,
    Kill,
    Launch,
    NodeJoined,
    NodeLost,
    Pause,
    Resume,
    Retry,
    Withdraw,
)
from unskew.scheduling.memory import LEAST_MEMORY

LONGEST_RUN_S = 100_000


class Audit:
    def __init__(self, cluster):
        self.cluster, model = cluster, cluster.model
        self.reduce_slots = model.reduce_slots if model.as_hadoop else 0
        self.nodes = dict(enumerate(model.first_workers()))
        self.node_of = {worker: node for node, workers in self.nodes.items() for worker in workers}
        self.launches = {}  # of the live attempts
        self.workers = {}  # of those that are running
        self.modelled = {}
        self.committed = defaultdict(list)  # by job and kind: what attempts really went through
        self.commands = []
        cluster.watcher = self

    def __call__(self, event, commands):
        assert self.cluster.clock.now_s < LONGEST_RUN_S, "some job never ends"
        self.modelled |= self.cluster.attempts
        self.commands += commands
        if isinstance(event, NodeJoined):
            self.nodes[event.node] = event.workers
            self.node_of |= dict.fromkeys(event.workers, event.node)
        elif isinstance(event, NodeLost):
            del self.nodes[event.node]
        for command in commands:
            self._enter(command)
            self._check_memory()
        assert all(self.node_of[launch.worker] in self.nodes for launch in self.launches.values())
        assert self.launches.keys() == self.cluster.attempts.keys()
        for id in self.launches.keys() - self.workers.keys():
            assert self.modelled[id].is_stopped
        if any(isinstance(command, Commit | Divide | Retry | Withdraw) for command in commands):
            self._check_tiling()

    def check_end(self):
        assert not self.launches
        for job in self.cluster.jobs:
            assert job.ended_s is not None and (job.has_failed or not job.withdrawn)
            assert job.has_failed or (
                not job.spans and job.has_reduces == bool(job.profile.shuffle)
            )
        self._check_tiling()

    def _enter(self, command):
        if isinstance(command, Launch):
            twins = [
                launch for launch in self.launches.values() if launch.task.id == command.task.id
            ]
            assert len(twins) == command.is_backup
            self.launches[command.attempt] = command
            self._seat(command, command.worker)
            if command.task.is_bound:
                assert self.node_of[command.worker] in command.task.homes
        elif isinstance(command, Resume):
            launch = self.launches[command.attempt]
            assert self.node_of[command.worker] == self.node_of[launch.worker]
            self._seat(launch, command.worker)
        elif isinstance(command, Pause):
            del self.workers[command.attempt]
        elif isinstance(command, Commit | Kill | Retry | Withdraw | FailJob):
            self.launches.pop(command.attempt, None)
            self.workers.pop(command.attempt, None)
        if isinstance(command, Commit):
            attempt = self.modelled[command.attempt]
            assert attempt.worked == attempt.span.size
            self.committed[command.task.job, command.task.is_reduce].append(attempt.span)

    def _seat(self, launch, worker):
        assert launch.attempt not in self.workers and worker not in self.workers.values()
        node_workers = self.nodes[self.node_of[worker]]
        if self.reduce_slots:
            assert (worker in node_workers[-self.reduce_slots :]) == launch.task.is_reduce
        self.workers[launch.attempt] = worker

    def _check_memory(self):
        held = Counter()
        for launch in self.launches.values():
            memory = launch.memory_share * launch.task.memory
            assert memory > LEAST_MEMORY - 1e-6
            held[self.node_of[launch.worker]] += memory
        for node, workers in self.nodes.items():
            assert held[node] < 100 * len(workers) + 1e-6

    def _check_tiling(self):
        for job in self.cluster.jobs:
            for is_reduce, size in enumerate([job.profile.input, job.profile.shuffle]):
                spans = [span for span in job.spans.values() if span.is_reduce == is_reduce]
                spans += self.committed[job.id, is_reduce] + job.withdrawn * is_reduce
                counts = Counter((span.low, span.high) for span in spans)
                counts.subtract((span.low, span.high) for span in job.replayed if not is_reduce)
                if bounds := sorted(counts.elements()):
                    assert (bounds[0][0], bounds[-1][1]) == (0, size)
                    assert all(before[1] == after[0] for before, after in pairwise(bounds))
