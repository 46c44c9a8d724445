"""The pure scheduler as nodes come and go, and as their links differ."""

import pytest

from tests.support.fake_cluster import Cluster, only
from unskew.scheduling.events import (
    AttemptBlocked,
    Divide,
    FailJob,
    HeartbeatReceived,
    Kill,
    Launch,
    LinkMeasured,
    NodeJoined,
    NodeLost,
    RequestCut,
    Retry,
    Withdraw,
)
from unskew.scheduling.job_state import MOST_LOSSES


def joined(*sizes, policy="fcs", **options):
    cluster = Cluster(0, policy, nodes=0, **options)
    for node, size in enumerate(sizes):
        cluster.send(
            NodeJoined(node=node, workers=range(sum(sizes[:node]), sum(sizes[:node]) + size))
        )
    return cluster


@pytest.mark.parametrize("policy", ["fifo", "fair", "fcs"])
def test_tasks_wait_while_there_is_no_worker(policy):
    cluster = joined(policy=policy)
    assert cluster.start(1, [1, 1, 1]) + cluster.wait(20) == []
    assert len(cluster.send(NodeJoined(node=0, workers=range(2)))) == 2
    assert [type(command) for command in cluster.send(NodeLost(node=0))] == [Retry, Retry]
    assert cluster.wait(20) + cluster.send(NodeJoined(node=0, workers=range(2))) == []
    cluster.send(NodeJoined(node=1, workers=range(2, 6)))
    assert sorted(cluster.running) == [2, 3, 4]


@pytest.mark.parametrize("tie", [{"pins": [0, 0]}, {"homes": (0,), "is_bound": True}])
def test_ties_to_a_lost_node_lapse(tie):
    cluster = joined(1, 4)
    cluster.start(1, [1, 1], **tie)
    assert list(cluster.running) == [0]
    cluster.send(NodeLost(node=0))
    cluster.add(1, [1, 1], **tie)
    assert sorted(cluster.running) == [1, 2, 3, 4]


def test_a_paused_attempt_is_lost_with_its_node():
    cluster = joined(1)
    cluster.start(1, [1e12])
    cluster.start(2, [1])
    cluster.wait(0.2)
    assert cluster.paused
    assert len(only(Retry, cluster.send(NodeLost(node=0)))) == 2
    cluster.send(NodeJoined(node=1, workers=range(1, 3)))
    assert sorted(cluster.jobs()) == [1, 2] and not cluster.paused


def test_a_task_that_outlives_no_node_fails_its_job():
    cluster = joined(*[1] * MOST_LOSSES)
    cluster.start(1, [1])
    for node in range(MOST_LOSSES):
        cluster.send(NodeLost(node=node))
    assert len(cluster.tasks_of(Retry)) == MOST_LOSSES - 1 and cluster.tasks_of(FailJob)


def test_a_blocked_task_leaves_with_its_twin():
    cluster = joined(2)
    cluster.start(1, [100], backups=True, may_back_up=True)
    [backup] = only(Launch, cluster.wait(2))
    assert cluster.send(AttemptBlocked(attempt=1)) == [
        Kill(attempt=backup.attempt),
        Withdraw(attempt=1, task=backup.task),
    ]
    assert cluster.send(AttemptBlocked(attempt=1)) + cluster.wait(1) == []


def test_a_task_that_comes_back_continues_its_phase():
    cluster = joined(2)
    cluster.start(1, [10, 10, 10])
    cluster.work(1, {0: 10, 1: 5})
    cluster.finish(0)
    cluster.finish(1)
    cluster.send(AttemptBlocked(attempt=cluster.running[0].attempt))
    cluster.add(1, [1000], may_cut=True, may_steal=True)
    # By a phase before, the thief would count as half as fast as its victim.
    [cut] = only(RequestCut, cluster.work(1, {0: 5}))
    assert cut.share == pytest.approx(0.5)


def test_the_tail_of_a_checkpoint_stays_near_what_was_fetched():
    cluster = joined(1, 1, checkpoint_s=1)
    cluster.start(1, [100], homes=(0, 1), may_cut=True, size=1000)
    [cut] = only(RequestCut, cluster.work(2, {0: 10}))
    [divide] = only(Divide, cluster.accept(cut, 20, 80))
    assert (divide.head.size, divide.tail.size, divide.tail.homes) == (200, 800, (0,))


def linked(*rates, sizes=None):
    cluster = joined(*sizes or [1] * len(rates), policy="fifo")
    for node, rate in enumerate(rates):
        cluster.send(LinkMeasured(node=node, bytes_per_s=rate))
    return cluster


def steal(cluster, home):
    """From a task that has 10 s and 1 GB left."""
    cluster.start(1, [110], homes=(home,), size=1.1e9, may_cut=True, may_steal=True)
    return only(RequestCut, cluster.work(1, dict.fromkeys(cluster.running, 10)))


def test_a_thief_on_the_victims_node_comes_first_and_fetches_nothing():
    cluster = linked(1, 1, sizes=[1, 2])
    [cut] = steal(cluster, home=1)
    assert cut.share == 0.5
    assert [launch.worker for launch in only(Launch, cluster.accept(cut, 60, 50))] == [2]


@pytest.mark.parametrize(("rate", "shares"), [(1e8, [1 / 3]), (1e7, [1 / 20]), (1e5, [])])
def test_a_thief_elsewhere_takes_less_or_nothing(rate, shares):
    assert [cut.share for cut in steal(linked(1e8, rate), home=0)] == pytest.approx(shares)


def test_a_link_whose_rate_is_stale_counts_as_the_others_do():
    cluster = linked(1e8, 1e5)
    cluster.send(LinkMeasured(node=1, bytes_per_s=None))
    assert [cut.share for cut in steal(cluster, home=0)] == pytest.approx([1 / 3])


@pytest.mark.parametrize(("rate", "shares"), [(1e8, [1 / 2]), (1e7, [])])
def test_only_a_thief_with_a_good_link_steals_from_a_victim_that_waits_for_input(rate, shares):
    cluster = linked(1e8, rate)
    cluster.start(1, [110], homes=(0,), size=1.1e9, may_cut=True, may_steal=True)
    assert [cut.share for cut in only(RequestCut, cluster.work(1, {0: 0}))] == shares


@pytest.mark.parametrize(("is_streaming", "share"), [(False, 1 / 3), (True, 1 / 4)])
def test_a_thief_shares_its_link_with_a_task_whose_input_still_streams(is_streaming, share):
    cluster = linked(1e8, 1e8, sizes=[1, 2])
    [reader] = cluster.start(2, [1], homes=(1,), size=1e9)
    cluster.start(1, [110], homes=(0,), size=1.1e9, may_cut=True, may_steal=True)
    for now_s, fetched in (0.1, 1e6), (0.9, 2e6 if is_streaming else 1e6):
        cluster.now_s = now_s
        cluster.send(HeartbeatReceived(attempt=reader.attempt, work=0, busy_s=0.1, fetched=fetched))
    assert [cut.share for cut in only(RequestCut, cluster.work(0.1, {0: 10}))] == [
        pytest.approx(share)
    ]


def test_a_slow_link_is_not_worth_a_small_tail():
    cluster = linked(1e6, 1e5)
    cluster.start(1, [110], homes=(0,), size=1.1e7, may_cut=True, may_steal=True)
    assert not only(RequestCut, cluster.work(1, {0: 10}))


def test_a_slow_link_is_the_last_choice():
    cluster = linked(1e6, 1e8, 1e8)
    cluster.start(1, [1e8, 1e8], size=1e8)
    assert sorted(cluster.running) == [1, 2]


def test_a_slow_link_leaves_a_large_task_but_not_for_ever():
    cluster = linked(1e6, 1e8)
    cluster.start(1, [1e8, 1e8], size=1e8)
    cluster.wait(90)
    assert list(cluster.running) == [1]
    cluster.wait(10)
    assert sorted(cluster.running) == [0, 1]


@pytest.mark.parametrize(("tasks", "size"), [(2, 1e5), (100, 1e8)])
def test_a_slow_link_helps_with_small_fetches_and_long_queues(tasks, size):
    cluster = linked(1e6, 1e8)
    cluster.start(1, [1e8] * tasks, size=size)
    assert sorted(cluster.running) == [0, 1]
