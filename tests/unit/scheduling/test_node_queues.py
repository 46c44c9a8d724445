"""Tasks that wait on the nodes: the scheduler and the hosts' queues, with late mail between."""

import itertools
import random
from collections import Counter, deque

import pytest

from tests.support.fake_cluster import TIMEOUT_S, only
from unskew.backends.ray.host_queue import HostQueue
from unskew.scheduling import events, pacing
from unskew.scheduling.policies import POLICIES
from unskew.scheduling.scheduler import Scheduler

WORKERS = 2  # of a node


@pytest.fixture(autouse=True)
def three_nodes_are_many(monkeypatch):
    monkeypatch.setattr(pacing, "FEW_NODES", 2)


class Host:
    def __init__(self, node, starts):
        self.queue, self._first, self._starts = HostQueue(WORKERS), node * WORKERS, starts
        self.orders, self.news = deque(), deque()
        self.running, self.paused, self._done = set(), set(), set()

    def take_order(self):
        match order := self.orders.popleft():
            case events.Launch():
                self._start(order, order.worker - self._first)
            case events.Queue():
                self.queue.add(order.attempt, order, order.task.is_bound)
            case events.Recall():
                self.news.append(events.AttemptsRecalled(attempts=self.queue.recall()))
            case events.RequestCut(attempt=attempt, number=number):
                self.news.append(events.CutRefused(attempt=attempt, number=number, for_good=True))
            case events.Pause():
                self.queue.remove(order.attempt)
                self.paused.add(order.attempt)
            case events.Resume():
                self.queue.occupy(order.attempt, order.worker - self._first)
                self.paused.remove(order.attempt)
            case _:
                self.queue.remove(order.attempt)
                self.running.discard(order.attempt)
        self._start_queued()

    def end(self, event):
        self.running.remove(event.attempt)
        self.news.append(event)
        if isinstance(event, events.AttemptFinished):
            self._done.add(event.attempt)
        self._start_queued()

    def _start_queued(self):
        while self.queue and self._done:
            self.queue.remove(self._done.pop())
        for order, worker in self.queue.starts():
            self.news.append(
                events.AttemptStarted(attempt=order.attempt, worker=self._first + worker)
            )
            self._start(order, worker)

    def _start(self, order, worker):
        self.queue.occupy(order.attempt, worker)  # which fails if another attempt has it
        self.running.add(order.attempt)
        self._starts[order.task.id] += 1


class Cluster:
    def __init__(self, nodes=3, policy="fcs"):
        by_node = [range(node * WORKERS, (node + 1) * WORKERS) for node in range(nodes)]
        self.scheduler, self.now_s = Scheduler(by_node, policy, TIMEOUT_S), 0
        self.starts, self.commands, self.tasks = Counter(), [], []
        self.hosts = {node: Host(node, self.starts) for node in range(nodes)}
        self._nodes, self._ids = {}, itertools.count()

    def send(self, event):
        commands = self.scheduler.handle(event, self.now_s)
        for command in commands:
            if isinstance(command, events.Launch):
                self._nodes[command.attempt] = command.worker // WORKERS
            elif isinstance(command, events.Queue):
                self._nodes[command.attempt] = command.node
            elif isinstance(command, events.Dequeue):
                continue
            is_recall = isinstance(command, events.Recall)
            if host := self.hosts.get(command.node if is_recall else self._nodes[command.attempt]):
                host.orders.append(command)
        self.commands += commands
        return commands

    def start(self, job, count, may_queue=True, **traits):
        started = self.send(events.JobStarted(job=job, retries=99, may_queue=may_queue))
        return started + self.add(job, count, **traits)

    def add(self, job, count, cost=1e9, **traits):
        tasks = [
            events.Task(id=next(self._ids), job=job, cost=cost, **traits) for _ in range(count)
        ]
        self.tasks += tasks
        return self.send(events.TasksAdded(tasks=tuple(tasks)))

    def deliver_orders(self):
        for host in self.hosts.values():
            while host.orders:
                host.take_order()

    def deliver_all(self):
        while any(host.orders or host.news for host in self.hosts.values()):
            self.deliver_orders()
            for host in self.hosts.values():
                while host.news:
                    self.send(host.news.popleft())

    def finish_one(self, node):
        host = self.hosts[node]
        host.end(events.AttemptFinished(attempt=min(host.running - host.paused)))

    def drain(self, nodes=None):
        self.deliver_all()
        while busy := [
            node
            for node, host in self.hosts.items()
            if host.running - host.paused and (nodes is None or node in nodes)
        ]:
            for node in busy:
                self.finish_one(node)
            self.deliver_all()

    def committed(self):
        return Counter(commit.task.id for commit in only(events.Commit, self.commands))


def test_a_node_goes_on_to_its_next_tasks_before_the_driver_has_heard():
    cluster = Cluster()
    cluster.start(1, 40)
    cluster.deliver_orders()
    for _ in range(WORKERS):
        cluster.finish_one(0)
    assert len(cluster.hosts[0].running) == WORKERS and not cluster.committed()
    cluster.drain()
    assert cluster.starts == cluster.committed() == Counter(range(40))
    assert not only(events.Recall, cluster.commands)


@pytest.mark.parametrize(
    ("nodes", "tasks", "traits"),
    [(2, 40, {}), (3, 12, {}), (3, 40, {"may_queue": False}), (3, 40, {"worker": 1})],
)
def test_nothing_is_queued_for_few_nodes_few_tasks_or_tasks_that_cannot_go(nodes, tasks, traits):
    cluster = Cluster(nodes)
    cluster.start(1, tasks, **traits)
    cluster.drain()
    assert not only(events.Queue, cluster.commands) and len(cluster.committed()) == tasks


def test_idle_workers_get_the_tasks_that_wait_on_a_stuck_node():
    cluster = Cluster()
    cluster.start(1, 40)
    cluster.drain(nodes=(1, 2))
    assert only(events.Recall, cluster.commands) == [events.Recall(node=0)]
    assert len(cluster.committed()) == 40 - WORKERS


def test_a_bound_task_passes_those_in_its_nodes_queue():
    cluster = Cluster()
    cluster.start(1, 40)
    cluster.deliver_all()
    cluster.add(1, 1, homes=(1,), is_bound=True, phase=1)
    for _ in range(2):
        cluster.finish_one(1)
        cluster.deliver_all()
    assert cluster.starts[40] == 1


def test_a_short_job_preempts_once_the_queues_are_back():
    cluster = Cluster()
    cluster.start(1, 40)
    cluster.deliver_all()
    assert len(only(events.Recall, cluster.start(2, 1, cost=1))) == 3
    cluster.now_s = 1
    assert not only(events.Pause, cluster.send(events.Tick()))
    cluster.deliver_all()
    [launch] = only(events.Launch, cluster.send(events.Tick()))
    assert launch.task.job == 2


def test_a_job_that_ends_leaves_nothing_to_start():
    cluster = Cluster()
    cluster.start(1, 40)
    cluster.deliver_all()
    cluster.send(events.JobEnded(job=1))
    cluster.deliver_all()
    assert len(cluster.starts) == 3 * WORKERS
    assert not any(host.queue or host.running for host in cluster.hosts.values())


def test_a_report_is_answered_with_the_checkpoints_that_are_due():
    scheduler = Scheduler([range(2)], "fifo", TIMEOUT_S, checkpoint_s=10)
    scheduler.handle(events.JobStarted(job=1, retries=0), 0)
    tasks = tuple(events.Task(id=id, job=1, cost=100, may_cut=True) for id in range(2))
    slow, quick = scheduler.handle(events.TasksAdded(tasks=tasks), 0)
    heartbeats = [
        events.HeartbeatReceived(attempt=launch.attempt, work=work, busy_s=12)
        for launch, work in [(slow, 20), (quick, 99)]
    ]
    [cut] = scheduler.handle(events.NodeReported(heartbeats=heartbeats, lag_s=6), 12)
    assert (cut.attempt, cut.share) == (slow.attempt, 1)


def simulate(seed, policy):
    """Returns the cluster, the jobs that were cancelled, and the tasks queued on lost nodes."""
    chance, cluster = random.Random(seed), Cluster(5, policy)
    cancelled, unheard, guests = set(), Counter(), []
    cluster.start(0, 300, may_cut=True)
    for step in range(1, 2000):
        node, host = chance.choice(list(cluster.hosts.items()))
        running, draw = sorted(host.running - host.paused), chance.random()
        if draw < 0.36 and host.orders:
            host.take_order()
        elif 0.36 <= draw < 0.72 and host.news:
            cluster.send(host.news.popleft())
        elif 0.72 <= draw < 0.92 and running:
            kind = events.AttemptLost if chance.random() < 0.05 else events.AttemptFinished
            host.end(kind(attempt=chance.choice(running)))
        elif 0.92 <= draw < 0.97:
            cluster.now_s += chance.expovariate(3)
            cluster.send(events.Tick())
        elif 0.97 <= draw < 0.975:
            traits = chance.choice(
                [{"homes": (node,), "is_bound": True}, {"worker": node * WORKERS}]
            )
            cluster.add(0, 1, **traits)
        elif 0.975 <= draw < 0.978:
            guests.append(step)
            cluster.start(step, chance.choice([2, 30]), cost=chance.choice([1, 1e9]))
        elif 0.978 <= draw < 0.999 and guests:
            cancelled.add(job := guests.pop(0))
            cluster.send(events.JobEnded(job=job))
        elif draw >= 0.999 and len(cluster.hosts) > 3:
            del cluster.hosts[node]
            back = {
                each.attempt
                for each in only(events.Dequeue, cluster.send(events.NodeLost(node=node)))
            }
            unheard.update(
                q.task.id for q in only(events.Queue, cluster.commands) if q.attempt in back
            )
    cluster.drain()
    return cluster, cancelled, unheard


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(10))
def test_a_task_starts_again_only_after_a_failure_and_commits_once(seed, policy):
    cluster, cancelled, unheard = simulate(seed, policy)
    retries = Counter(retry.task.id for retry in only(events.Retry, cluster.commands))
    committed = cluster.committed()
    assert only(events.Queue, cluster.commands) and only(events.Recall, cluster.commands)
    assert not only(events.FailJob, cluster.commands)
    for task in cluster.tasks:
        assert cluster.starts[task.id] <= 1 + retries[task.id] + unheard[task.id]
        assert committed[task.id] == 1 or (task.job in cancelled and not committed[task.id])
