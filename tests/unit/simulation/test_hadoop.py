"""The scheduler under Hadoop's conditions."""

import pytest

from tests.support.fake_cluster import Cluster, only
from unskew.scheduling.events import Divide, Launch
from unskew.simulation.hadoop import HadoopScheduler, ReduceCutAccepted

HUGE, LARGE, TINY = 1e12, 1e10, 100


def test_a_reduce_waits_for_a_reduce_slot_while_map_slots_are_idle():
    cluster = Cluster(3, scheduler=HadoopScheduler, reduce_slots=1)
    assert [launch.worker for launch in cluster.start(1, [1, 1], is_reduce=True)] == [2]
    assert [launch.worker for launch in cluster.add(1, [1, 1, 1])] == [0, 1]


@pytest.mark.parametrize(("policy", "reducers"), [("fcs", [1, 2, 2, 2]), ("fair", [1, 1, 1, 1])])
def test_reducers_do_not_sit_on_slots_while_their_maps_wait(policy, reducers):
    cluster = Cluster(8, policy, scheduler=HadoopScheduler, reduce_slots=4)
    cluster.start(0, [LARGE / 10] * 3)
    cluster.start(1, [LARGE] * 5)
    cluster.add(1, [LARGE] * 4, is_reduce=True)
    cluster.start(2, [HUGE] * 4, is_reduce=True)
    cluster.wait(0.2)
    assert sorted(cluster.jobs()[4:]) == reducers


def test_a_tail_stays_where_it_has_fetched():
    cluster = Cluster(2, "fcs", nodes=2, scheduler=HadoopScheduler, reduce_slots=1)
    [cut_later] = cluster.start(1, [HUGE], may_cut=True, is_reduce=True, to_fetch=100)
    [other] = cluster.start(2, [LARGE], may_cut=True, is_reduce=True)
    [cut] = cluster.start(3, [TINY], is_reduce=True)
    commands = cluster.accept(cut, 0, HUGE, ReduceCutAccepted, tail_to_fetch=70, has_fetched=True)
    [divide] = only(Divide, commands)
    assert (divide.head.to_fetch, divide.tail.to_fetch) == (30, 70)
    cluster.finish(cut_later.worker)
    assert only(Launch, cluster.finish(other.worker) + cluster.wait(5)) == []
    assert only(Launch, cluster.finish(cut_later.worker))[0].task == divide.tail
