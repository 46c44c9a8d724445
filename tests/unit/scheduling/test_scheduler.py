"""The pure scheduler, driven by hand and by seeded chance."""

import random
from collections import Counter

import pytest

from tests.support.fake_cluster import TIMEOUT_S, Cluster, only
from unskew.scheduling.events import (
    AttemptFailed,
    AttemptFinished,
    AttemptLost,
    Commit,
    FailJob,
    HeartbeatReceived,
    JobEnded,
    Kill,
    Launch,
    Retry,
    Task,
    TasksAdded,
    Tick,
)
from unskew.scheduling.job_state import MOST_LOSSES
from unskew.scheduling.policies import POLICIES


def test_the_heaviest_task_starts_first_and_ties_go_by_id():
    cluster = Cluster(2)
    cluster.start(1, [1, 5, 9, 5, 2])
    assert len(cluster.running) == 2
    cluster.drain()
    assert [task.id for task in cluster.tasks_of(Launch)] == [2, 1, 3, 4, 0]


def test_a_pinned_task_waits_for_its_worker_even_after_a_loss():
    cluster = Cluster(2)
    cluster.start(1, [9, 8], pins=[1, 1])
    cluster.lose(1)
    cluster.drain()
    assert [launch.worker for launch in only(Launch, cluster.commands)] == [1, 1, 1]
    assert cluster.tasks_of(Commit) == cluster.tasks


def test_a_worker_takes_its_own_task_before_one_that_any_could():
    cluster = Cluster(2)
    cluster.start(1, [9, 1], pins=[None, 0])
    assert {worker: launch.task.id for worker, launch in cluster.running.items()} == {0: 1, 1: 0}


def test_events_about_an_attempt_that_is_over_are_ignored():
    cluster = Cluster(1)
    cluster.start(1, [1])
    lost = cluster.running[0].attempt
    cluster.lose(0)
    second = cluster.running[0].attempt
    assert (
        cluster.send(AttemptFinished(attempt=lost))
        == cluster.send(AttemptFailed(attempt=lost, retryable=False))
        == []
    )
    cluster.finish(0)
    for event in (
        AttemptFinished(attempt=second),
        AttemptFailed(attempt=second, retryable=True),
        AttemptLost(attempt=second),
        JobEnded(job=7),
    ):
        assert cluster.send(event) == []
    assert [commit.attempt for commit in only(Commit, cluster.commands)] == [second]


def test_only_the_silent_worker_is_killed_and_its_task_runs_again():
    cluster = Cluster(2)
    cluster.start(1, [1, 1])
    silent = cluster.running[1]
    cluster.now_s = TIMEOUT_S - 1
    cluster.send(HeartbeatReceived(attempt=cluster.running[0].attempt, work=0, busy_s=0))
    assert only(Kill, cluster.send(Tick())) == []
    cluster.now_s = TIMEOUT_S + 1
    kill, retry, launch = only(Kill | Retry | Launch, cluster.send(Tick()))
    assert (kill, retry.attempt, launch.task) == (
        Kill(attempt=silent.attempt),
        silent.attempt,
        silent.task,
    )
    assert only(Kill, cluster.send(Tick())) == []


def test_time_spent_idle_is_not_silence():
    cluster = Cluster(1)
    cluster.now_s = 100 * TIMEOUT_S
    cluster.send(Tick())
    cluster.start(1, [1])
    cluster.send(Tick())
    assert only(Kill, cluster.commands) == []


def test_progress_counts_only_for_the_attempt_that_made_it():
    cluster = Cluster(1)
    cluster.start(1, [10, 10])
    first = cluster.running[0].attempt
    cluster.send(HeartbeatReceived(attempt=first, work=4, busy_s=2.0))
    assert cluster.scheduler.activity(1).running_work == {0: 4}
    [commit] = only(Commit, cluster.finish(0))
    assert (commit.work, commit.busy_s) == (4, 2.0)
    cluster.send(HeartbeatReceived(attempt=first, work=10, busy_s=5.0))
    assert cluster.scheduler.activity(1).running_work == {0: 0}


def test_a_task_that_loses_every_worker_fails_its_job():
    cluster = Cluster(2)
    cluster.start(1, [9, 5, 1], retries=100)
    chances = []
    while 0 in cluster.running and len(chances) < 100:
        chances.append(cluster.running[0].last_chance)
        commands = cluster.lose(0)
    assert chances == [False] * (MOST_LOSSES - 1) + [True]
    assert cluster.tasks_of(FailJob) == cluster.tasks[:1]
    assert Kill(attempt=2) in commands
    assert cluster.running == {}


def test_losses_are_counted_by_task():
    cluster = Cluster(1)
    cluster.start(1, [1] * 5)
    for _ in range(5):
        for _ in range(MOST_LOSSES - 1):
            cluster.lose(0)
        cluster.finish(0)
    assert cluster.tasks_of(Commit) == cluster.tasks


@pytest.mark.parametrize(
    ("retries", "retryable", "attempts"), [(0, True, 1), (2, True, 3), (2, False, 1)]
)
def test_an_exception_is_retried_only_as_allowed(retries, retryable, attempts):
    cluster = Cluster(1)
    cluster.start(1, [1], retries)
    for attempt in range(attempts):
        assert cluster.running[0].may_retry == (attempt < retries)
        cluster.send(AttemptFailed(attempt=cluster.running[0].attempt, retryable=retryable))
    assert len(cluster.tasks_of(Retry)) == attempts - 1
    assert cluster.tasks_of(FailJob) == cluster.tasks


def test_an_ended_job_gives_up_its_workers_and_its_queue():
    cluster = Cluster(2)
    cluster.start(1, [1])
    cluster.start(2, [1, 1, 1])
    assert only(Kill, cluster.send(JobEnded(job=2))) == [Kill(attempt=2)]
    cluster.send(TasksAdded(tasks=(Task(id=99, job=2, cost=1),)))
    cluster.drain()
    assert [task.job for task in cluster.tasks_of(Commit)] == [1]


@pytest.mark.parametrize(
    ("policy", "jobs"), [("fifo", [1, 1, 1]), ("fair", [1, 2, 3]), ("fcs", [3, 3, 2])]
)
def test_the_policy_chooses_whom_free_workers_serve(policy, jobs):
    cluster = Cluster(3, policy)
    cluster.start(0, [1, 1, 1])
    cluster.start(1, [1e9] * 4)
    cluster.start(2, [1e8] * 4)
    cluster.start(3, [1.5e8] * 2)
    for worker in range(3):
        cluster.finish(worker)
    assert [cluster.running[worker].task.job for worker in range(3)] == jobs


def simulate(seed, policy):
    chance = random.Random(seed)
    workers = chance.randint(1, 5)
    cluster = Cluster(workers, policy)
    for step in range(300):
        cluster.now_s += chance.expovariate(1)
        if step % 40 == 0:
            pins = chance.choices([None, None, chance.randrange(workers)], k=12)
            cluster.start(step, chance.choices(range(50), k=12), chance.randrange(4), pins)
        # Mostly about what is running; sometimes late, or a repeat.
        launches = list(cluster.running.values()) * 3 + only(Launch, cluster.commands)[-5:]
        launch = chance.choice(launches)
        events = [
            AttemptFinished(attempt=launch.attempt),
            AttemptFailed(attempt=launch.attempt, retryable=chance.random() < 0.9),
            HeartbeatReceived(attempt=launch.attempt, work=chance.random(), busy_s=1),
            AttemptLost(attempt=launch.attempt),
            Tick(),
        ]
        cluster.send(*chance.choices(events, weights=[8, 1, 3, 2, 3]))
        assert_no_worker_idles_beside_work(cluster, workers)
    cluster.drain()
    return cluster


def assert_no_worker_idles_beside_work(cluster, workers):
    failed = {task.job for task in cluster.tasks_of(FailJob)}
    taken = {*cluster.tasks_of(Commit), *(launch.task for launch in cluster.running.values())}
    idle = set(range(workers)) - cluster.running.keys()
    for task in cluster.tasks:
        if task.job not in failed and task not in taken:
            assert not idle if task.worker is None else task.worker not in idle


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(8))
def test_each_task_commits_exactly_once_whatever_happens(seed, policy):
    cluster = simulate(seed, policy)
    commits, failed = Counter(cluster.tasks_of(Commit)), set()
    for command in only(Launch | Commit | FailJob, cluster.commands):
        assert command.task.job not in failed
        if isinstance(command, FailJob):
            failed.add(command.task.job)
    assert cluster.tasks_of(Retry)
    assert set(commits.values()) == {1}
    assert all(task in commits for task in cluster.tasks if task.job not in failed)


def test_a_seed_replays_the_same_commands():
    assert simulate(3, "fcs").commands == simulate(3, "fcs").commands
