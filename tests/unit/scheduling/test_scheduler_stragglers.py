"""What the pure scheduler does about slow attempts."""

import random
from itertools import pairwise

import pytest

from tests.support.fake_cluster import Cluster, only
from unskew.scheduling.attempts import Attempt
from unskew.scheduling.events import (
    AttemptFinished,
    Commit,
    Divide,
    FailJob,
    HeartbeatReceived,
    Kill,
    Launch,
    RequestCut,
    Task,
    Tick,
)

STEALABLE = {"may_cut": True, "may_steal": True}


def test_the_victim_has_the_longest_time_left_not_the_most_work():
    cluster = Cluster(3)
    cluster.start(1, [1000, 100, 10], **STEALABLE)
    cluster.work(1, {0: 500, 1: 10, 2: 10})
    assert cluster.asked(cluster.finish(2)) == [1]


@pytest.mark.parametrize(("thief_rate", "share"), [(10, 1 / 2), (30, 3 / 4), (5, 1 / 3)])
def test_a_tail_is_sized_so_that_both_workers_end_together(thief_rate, share):
    cluster = Cluster(2)
    cluster.start(1, [1000, thief_rate], **STEALABLE)
    cluster.work(1, {0: 10, 1: thief_rate})
    [cut] = only(RequestCut, cluster.finish(1))
    assert cut.share == pytest.approx(share)


def test_a_victim_that_is_a_thousand_times_slower_is_taken_to_have_costly_data():
    cluster = Cluster(2)
    cluster.start(1, [1000, 10_000], **STEALABLE)
    victim, thief = sorted(cluster.running, key=lambda worker: cluster.running[worker].task.cost)
    cluster.work(1, {victim: 10, thief: 10_000})
    [cut] = only(RequestCut, cluster.finish(thief))
    assert cut.share == 0.5


def test_a_victim_that_was_as_fast_in_the_last_phase_is_taken_to_have_costly_data():
    cluster = Cluster(2)
    cluster.start(1, [10, 10], **STEALABLE)
    cluster.work(1, {0: 10, 1: 10})
    cluster.drain()
    cluster.add(1, [1000, 40], **STEALABLE)
    victim, thief = sorted(cluster.running, key=lambda worker: -cluster.running[worker].task.cost)
    cluster.work(1, {victim: 10, thief: 40})
    [cut] = only(RequestCut, cluster.finish(thief))
    assert 0.5 < cut.share < 0.6


def test_a_tail_is_handed_out_only_after_its_cut_is_accepted():
    cluster = Cluster(2)
    cluster.start(1, [100], **STEALABLE)
    [cut] = cluster.work(0.1, {0: 10})
    assert cluster.work(0.1, {0: 10}) == []
    divide, launch = cluster.accept(cut, 60, 40)
    assert (divide.head.cost, divide.tail.cost, launch.task) == (60, 40, divide.tail)
    assert cluster.accept(cut, 30, 30) == []


def test_after_a_loss_only_the_head_runs_again_and_a_late_acceptance_is_void():
    cluster = Cluster(3)
    cluster.start(1, [100], **STEALABLE)
    [first] = cluster.work(0.1, {0: 10})
    [second] = only(RequestCut, cluster.accept(first, 60, 40))
    [again] = only(Launch, cluster.lose(0))
    assert again.task.cost == 60
    assert only(Divide, cluster.accept(second, 30, 30)) == []


@pytest.mark.parametrize(("for_good", "cuts"), [(True, 1), (False, 2)])
def test_a_refusal_ends_the_asking_unless_it_was_too_early(for_good, cuts):
    cluster = Cluster(2)
    cluster.start(1, [100], **STEALABLE)
    [cut] = cluster.work(0.1, {0: 10})
    cluster.refuse(cut, for_good)
    cluster.work(0.1, {0: 10})
    assert len(only(RequestCut, cluster.commands)) == cuts


def test_a_thief_that_is_told_to_wait_turns_to_the_next_victim():
    cluster = Cluster(3)
    cluster.start(1, [900, 100], **STEALABLE)
    [cut] = cluster.work(0.1, {0: 10, 1: 10})
    assert cluster.asked([cut]) == [0]
    assert cluster.asked(cluster.refuse(cut, for_good=False)) == [1]


def test_a_thief_gives_up_on_a_victim_that_does_not_answer():
    cluster = Cluster(3)
    cluster.start(1, [900, 100], **STEALABLE)
    assert cluster.asked(cluster.work(0.1, {0: 10, 1: 10})) == [0]
    assert cluster.asked(cluster.work(0.6, {0: 10, 1: 10})) == [1]


@pytest.mark.parametrize(("cost", "may_steal"), [(100.1, True), (1000, False)])
def test_nothing_is_stolen_from_a_task_about_to_end_or_under_a_fixed_partitioner(cost, may_steal):
    cluster = Cluster(2)
    cluster.start(1, [cost], may_cut=True, may_steal=may_steal)
    assert cluster.work(1, {0: 100}) == []


def test_a_task_that_meets_costly_records_is_robbed_before_its_mean_rate_shows_that():
    cluster = Cluster(2)
    cluster.start(1, [1000], may_cut=True, may_steal=True)
    assert cluster.work(0.1, {0: 9900}) == []
    assert cluster.asked(cluster.work(0.1, {0: 4950})) == [0]


def test_an_indivisible_key_starts_first_on_the_fastest_worker():
    cluster = Cluster(3)
    cluster.start(1, [10, 10, 10])
    cluster.work(1, {0: 5, 1: 9, 2: 3})
    cluster.drain()
    launches = cluster.add(1, [50, 40, 30, 20], one_key=3)
    assert [(launch.worker, launch.task.cost) for launch in launches] == [(1, 20), (0, 50), (2, 40)]


@pytest.mark.parametrize(("cost", "shares"), [(1000, [1]), (51, [])])
def test_a_long_task_is_checkpointed_unless_it_is_about_to_end(cost, shares):
    cluster = Cluster(1, checkpoint_s=5)
    cluster.start(1, [cost], may_cut=True)
    assert cluster.work(4, {0: 10}) == []
    assert [cut.share for cut in cluster.work(1, {0: 10})] == shares


def backed_up(workers, rates, backups=True):
    cluster = Cluster(workers)
    cluster.start(1, [1000] * len(rates), backups=backups, may_back_up=True)
    assert cluster.work(0.5, dict(enumerate(rates))) == []
    return cluster, cluster.work(1, dict(enumerate(rates)))


def test_late_backs_up_the_longest_times_left_on_a_tenth_of_the_workers():
    _, launches = backed_up(20, [50, 3, 50, 1, 2, *[50] * 7])
    assert [(launch.task.id, launch.is_backup) for launch in launches] == [(3, True), (4, True)]


def test_late_leaves_alone_all_but_the_slowest_quarter():
    _, launches = backed_up(40, [50, 1, 40, 30])
    assert [launch.task.id for launch in launches] == [1]


def test_there_are_no_backups_unless_asked_for():
    assert backed_up(4, [50, 1], backups=False)[1] == []


def test_a_slow_worker_runs_no_backup():
    cluster = Cluster(5)
    cluster.start(1, [1000] * 4 + [2], backups=True, may_back_up=True)
    cluster.work(2, {0: 50, 1: 50, 2: 50, 3: 5, 4: 1})
    assert only(Launch, cluster.finish(4)) == []
    assert [launch.worker for launch in only(Launch, cluster.finish(0))] == [0]


def test_a_backup_that_dies_is_neither_repeated_nor_held_against_the_task():
    cluster, [backup] = backed_up(2, [1])
    assert only(Launch | FailJob, cluster.lose(backup.worker)) == []
    assert cluster.work(2, {0: 1}) == []
    assert len(only(Commit, cluster.finish(0))) == 1


def test_each_job_may_have_a_backup():
    cluster = Cluster(4)
    for job in 1, 2:
        cluster.start(job, [1000], backups=True, may_back_up=True)
    assert [launch.task.job for launch in cluster.work(2, {0: 1, 1: 1})] == [1, 2]


@pytest.mark.parametrize("winner", [0, 1])
def test_the_first_twin_to_finish_counts_and_the_other_is_killed(winner):
    cluster, _ = backed_up(2, [1])
    loser = cluster.running[1 - winner]
    kill, commit = cluster.finish(winner)
    assert (kill, commit.worker) == (Kill(attempt=loser.attempt), winner)
    assert cluster.send(AttemptFinished(attempt=loser.attempt)) == []


@pytest.mark.parametrize("seed", range(40))
def test_commits_tile_the_work_whatever_races_with_the_cuts(seed):
    chance = random.Random(seed)
    cluster = Cluster(chance.randint(3, 12), checkpoint_s=chance.choice([0.5, 3]))
    cluster.start(1, [1e6, 1e6], backups=True, may_back_up=True, **STEALABLE)
    spans, answers = {0: (0, 1e6), 1: (1e6, 2e6)}, []
    for _ in range(400):
        if not cluster.running:
            break
        cluster.now_s += chance.expovariate(5)
        for alive in cluster.running.values():  # with no news of its attempt
            cluster.send(HeartbeatReceived(attempt=alive.attempt, work=-1, busy_s=0))
        launch, draw = chance.choice(list(cluster.running.values())), chance.random()
        if draw < 0.3 and answers:  # late, and out of order
            cut = answers.pop(chance.randrange(len(answers)))
            commands = cluster.accept(cut, 1e6, 1e6)
        elif draw < 0.34 and len(spans) > 4:
            commands = cluster.finish(launch.worker)
        elif draw > 0.99:
            commands = cluster.lose(launch.worker)
        else:
            busy_s = cluster.now_s - cluster.started_s[launch.worker]
            cluster.send(HeartbeatReceived(attempt=launch.attempt, work=busy_s, busy_s=busy_s))
            commands = cluster.send(Tick())
        answers += only(RequestCut, commands)
        for divide in only(Divide, commands):
            low, high = spans[divide.head.id]
            at = chance.uniform(low, high)
            spans[divide.head.id], spans[divide.tail.id] = (low, at), (at, high)
            runners = [
                launch for launch in cluster.running.values() if launch.task.id == divide.head.id
            ]
            assert cut.attempt in [launch.attempt for launch in runners]
            assert all(launch.attempt == cut.attempt or launch in commands for launch in runners)
    cluster.drain()
    committed = sorted(spans[task.id] for task in cluster.tasks_of(Commit))
    assert len(committed) > 4 and not cluster.tasks_of(FailJob)
    assert (committed[0][0], committed[-1][1]) == (0, 2e6)
    assert all(before[1] == after[0] for before, after in pairwise(committed))


def test_a_slow_map_is_cut_while_the_others_still_read_so_that_all_sort_together():
    cluster = Cluster(3)
    cluster.start(1, [100] * 3, ends_with_sort=True, **STEALABLE)
    rates = {0: 20, 1: 10, 2: 20}
    [cut] = commands = cluster.work(1, rates)
    assert cluster.asked(commands) == [1]
    # The others read for four more seconds, in which it gets through 40 of its 90.
    assert cut.share == pytest.approx(50 / 90)
    assert not only(Launch, cluster.accept(cut, 50, 50))
    assert cluster.work(1, rates) == []


@pytest.mark.parametrize(
    ("tasks", "slow_rate", "ends_with_sort"),
    [(3, 10, False), (3, 16, True), (9, 10, True)],
    ids=["no sort", "a small difference", "many tasks wait"],
)
def test_otherwise_a_steal_waits_for_an_idle_worker(tasks, slow_rate, ends_with_sort):
    cluster = Cluster(3)
    cluster.start(1, [100] * tasks, ends_with_sort=ends_with_sort, **STEALABLE)
    assert cluster.work(1, {0: 20, 1: slow_rate, 2: 20}) == []


def test_only_a_silence_beyond_the_usual_lowers_a_rate():
    attempt = Attempt(1, Task(id=0, job=1, cost=100), worker=0, now_s=0, usual_silence_s=0.25)
    attempt.progress(HeartbeatReceived(attempt=1, work=10, busy_s=0.5), now_s=0.5)
    assert [attempt.rate(now_s) for now_s in (0.5, 0.75, 1.25)] == [20, 20, 10]
