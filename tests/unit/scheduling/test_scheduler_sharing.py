"""How the pure scheduler shares workers among jobs."""

import pytest

from tests.support.fake_cluster import Cluster, only
from unskew.scheduling.events import (
    AttemptFinished,
    Commit,
    Divide,
    HeartbeatReceived,
    JobEnded,
    Kill,
    Launch,
    Pause,
    RequestCut,
    Resume,
    Retry,
)
from unskew.scheduling.preemption import MOST_SLACKNESS

HUGE, LARGE, TINY = 1e12, 1e10, 100


def busy(workers=2, policy="fcs", **traits):
    cluster = Cluster(workers, policy)
    cluster.start(1, [HUGE] * workers, **traits)
    cluster.work(1, dict.fromkeys(range(workers), 2e7))
    return cluster


def paused(**traits):
    cluster = busy(**traits)
    cluster.start(2, [TINY], **traits)
    pause, launch = cluster.wait(0.2)
    return cluster, pause, launch


@pytest.mark.parametrize("policy", ["fifo", "fair"])
def test_only_fcs_preempts(policy):
    cluster = busy(policy=policy, may_cut=True)
    assert cluster.start(2, [TINY]) + cluster.wait(5) == []


def test_fair_gives_max_min_shares():
    cluster = Cluster(7, "fair")
    cluster.start(0, [1] * 7)
    for job, tasks in (1, 9), (2, 1), (3, 9):
        cluster.start(job, [1] * tasks)
    cluster.send(JobEnded(job=0))
    assert sorted(cluster.jobs()) == [1, 1, 1, 2, 3, 3, 3]


def test_the_head_of_a_preempted_task_commits_and_its_tail_runs_after_the_small_job():
    cluster = busy(may_cut=True)
    [cut] = cluster.start(2, [TINY])
    assert cut.share == 1 and cluster.wait(0.05) == []
    [divide] = cluster.accept(cut, 2e7, HUGE)
    worker = cluster.workers[cut.attempt]
    commit, launch = cluster.finish(worker)
    assert (divide.reason, commit.task, launch.task.job) == ("preemptions", divide.head, 2)
    assert only(Launch, cluster.finish(worker))[0].task == divide.tail


def test_the_victim_is_the_newest_attempt_of_the_job_with_the_most_remaining():
    cluster = Cluster(4, "fcs")
    for job, costs in (1, [LARGE]), (2, [HUGE, HUGE]), (3, [LARGE]):
        cluster.start(job, costs, may_cut=True)
    assert cluster.asked(cluster.start(4, [TINY])) == [2]


def test_remaining_work_is_measured_not_read_from_the_costs():
    cluster = Cluster(2, "fcs")
    cluster.start(1, [1e9], may_cut=True)
    cluster.start(2, [1e6], may_cut=True)
    for _ in range(3):
        cluster.work(1, {0: 1e8, 1: 10})
    assert cluster.asked(cluster.start(3, [TINY])) == [1]


def test_a_job_stuck_in_a_long_call_has_much_remaining_whatever_it_claimed():
    cluster = Cluster(1, "fcs")
    cluster.start(1, [10])
    for busy_s in 0.01, 5:
        cluster.send(HeartbeatReceived(attempt=cluster.running[0].attempt, work=10, busy_s=busy_s))
    cluster.start(2, [TINY])
    assert only(Pause, cluster.wait(0.1) + cluster.wait(0.2))


def test_what_the_maps_write_counts_as_remaining():
    cluster = Cluster(2, "fcs")
    cluster.start(1, [1e8, 1e8], may_cut=True)
    cluster.start(2, [1e9], may_cut=True)
    cluster.send(AttemptFinished(attempt=cluster.running[0].attempt, output=HUGE))
    cluster.wait(0.1)
    assert cluster.jobs() == [2, 1] and cluster.asked(cluster.start(3, [TINY])) == [1]


def test_bytes_left_to_fetch_count_as_remaining():
    cluster = Cluster(2, "fcs")
    cluster.start(1, [LARGE], may_cut=True, to_fetch=LARGE)
    cluster.start(2, [2 * LARGE], may_cut=True)
    cluster.send(
        HeartbeatReceived(
            attempt=cluster.running[0].attempt, work=0, busy_s=0, fetched=1000, fetch_s=1
        )
    )
    cluster.wait(0.1)
    assert cluster.asked(cluster.start(3, [TINY])) == [0]


@pytest.mark.parametrize(("cost", "cuts"), [(HUGE / 1.5, 0), (LARGE, 4), (TINY, 1)])
def test_a_job_clears_only_as_many_workers_as_it_is_worth(cost, cuts):
    assert len(busy(4, may_cut=True).start(2, [cost] * 4)) == cuts


def test_an_attempt_that_refuses_is_paused_and_goes_on_with_the_first_free_worker():
    cluster = busy(may_cut=True)
    [cut] = cluster.start(2, [TINY])
    cluster.refuse(cut)
    pause, launch = cluster.wait(0.2)
    assert (pause, launch.task.job) == (Pause(attempt=cut.attempt), 2)
    other = 1 - launch.worker
    assert cluster.finish(other)[1:] == [Resume(attempt=cut.attempt, worker=other)]


def test_no_one_is_paused_for_a_job_that_found_a_worker_meanwhile():
    cluster = busy()
    cluster.start(2, [TINY])
    cluster.finish(0)
    assert cluster.wait(0.2) == []


def test_a_pause_is_not_silence():
    cluster, _, launch = paused()
    for _ in range(3):
        cluster.wait(9)
    cluster.finish(launch.worker)
    cluster.work(1, {})
    assert only(Kill | Retry, cluster.commands) == []


def test_a_paused_attempt_may_turn_out_to_have_finished_and_is_killed_with_its_job():
    cluster, pause, launch = paused()
    assert only(Commit, cluster.send(AttemptFinished(attempt=pause.attempt)))
    assert only(Resume, cluster.finish(launch.worker)) == []
    cluster, pause, launch = paused()
    assert Kill(attempt=pause.attempt) in cluster.send(JobEnded(job=1))
    assert only(Resume, cluster.finish(launch.worker)) == []


def test_a_newcomer_gets_only_the_memory_that_paused_attempts_leave():
    cluster = busy(1, memory=85)
    cluster.start(2, [LARGE], memory=60)
    _, launch = cluster.wait(0.2)
    assert launch.memory_share * 60 == pytest.approx(5)


def test_long_jobs_nest_three_deep_in_a_small_ones_way_and_no_deeper():
    cluster = busy(1, memory=85)
    for job, cost in (2, HUGE / 10), (3, HUGE / 100), (4, HUGE / 1000):
        cluster.start(job, [cost], memory=85)
        cluster.wait(0.2)
        assert cluster.jobs() == [job]
    assert cluster.start(5, [TINY]) + cluster.wait(0.2) == []


def test_a_job_that_is_all_but_done_goes_before_untried_ones():
    cluster = Cluster(1, "fcs")
    for job in 1, 2, 3:
        cluster.start(job, [10])
    cluster.finish(0)
    cluster.add(1, [1000], is_reduce=True)
    cluster.finish(0)
    assert cluster.jobs() == [1]


def test_a_task_with_high_slackness_is_left_alone_until_it_has_run_a_while():
    cluster = busy(1)
    for job in range(2, 20):
        if not only(Pause, cluster.start(job, [TINY]) + cluster.wait(0.11)):
            break
        cluster.finish(0)
    assert MOST_SLACKNESS <= job - 2 < 18
    assert only(Pause, cluster.wait(0.2) + cluster.wait(0.11))


def test_a_tail_inherits_slackness():
    cluster = Cluster(1, "fcs")
    cluster.start(1, [HUGE], may_cut=True, slackness=2)
    [cut] = cluster.start(2, [TINY])
    [divide] = only(Divide, cluster.accept(cut, 0, HUGE))
    assert divide.tail.slackness == 3


def test_a_repeated_answer_is_not_taken_for_that_of_a_later_cut():
    cluster = Cluster(3)
    cluster.start(1, [100], may_cut=True, may_steal=True)
    [first] = cluster.work(0.1, {0: 10})
    [second] = only(RequestCut, cluster.accept(first, 60, 40))
    assert second.attempt == first.attempt
    assert cluster.accept(first, 60, 40) == []


@pytest.mark.parametrize(("nodes", "delay_s"), [(4, 0.2), (1024, 1.0)])
def test_a_task_waits_for_its_home_for_longer_in_a_larger_cluster(nodes, delay_s):
    cluster = Cluster(1, "fcs", nodes=nodes)
    assert [launch.worker for launch in cluster.start(1, [1, 1, 1], homes=(3,))] == [3]
    assert [launch.worker for launch in only(Launch, cluster.finish(3))] == [3]
    assert cluster.wait(0) + cluster.wait(delay_s - 0.01) == []
    assert [launch.worker for launch in cluster.wait(0.02)] == [0]
