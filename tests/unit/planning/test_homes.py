"""The homes that the scheduler is given for spans."""

import random
from collections import Counter

import pytest

from unskew.planning.homes import assign_homes, span_shares

THREE = {0: 2, 1: 2, 2: 2}


@pytest.mark.parametrize("links", [{}, {0: 1e9}, {0: 100, 1: 100, 2: 100}])
def test_spans_lie_near_their_bytes(links):
    makers = [2, 2, 2, 2, 0, 1, 0, 1, 1, 1, 0, 0]
    held = [{node: 80 if node == maker else 10 for node in THREE} for maker in makers]
    assert assign_homes(held, [100 + span / 10 for span in range(12)], THREE, links, 100) == makers


def test_a_node_that_holds_everything_gets_only_its_share():
    assert Counter(assign_homes([{0: 1}] * 12, [1] * 12, {0: 1, 1: 3}, {0: 1e9}, 1)) == {0: 3, 1: 9}


def test_a_slow_link_gets_fewer_spans_and_an_unmeasured_one_is_usual():
    homes = assign_homes([{9: 100}] * 22, [1] * 22, dict.fromkeys(range(3), 1), {0: 10, 1: 1e9}, 1)
    assert Counter(homes)[0] <= 1 and abs(Counter(homes)[1] - Counter(homes)[2]) <= 1


def test_unequal_spans_end_together_and_go_to_the_nodes_they_were_sized_for():
    held, links = dict.fromkeys(THREE, 300), {0: 100, 1: 10, 2: 100}
    shares = span_shares(held, 900, THREE, links, 100)
    ends_s = [shares[node] * (9 + 2 * 600 / links[node]) for node in THREE]
    assert ends_s == pytest.approx([ends_s[0]] * 3) and 2 * sum(shares.values()) == pytest.approx(1)
    spans = [shares[node] for node in (0, 1, 2, 0, 1, 2)]
    parts = [dict.fromkeys(THREE, 300 * share) for share in spans]
    homes = assign_homes(parts, [900 * share for share in spans], THREE, links, 100)
    assert homes[1] == homes[4] == 1 and Counter(homes) == THREE


def test_empty_spans_and_nodes_without_workers():
    assert assign_homes([], [], {}, {}, 1) == []
    assert sorted(assign_homes([{}, {0: 0}], [0, 0], {0: 0, 1: 1, 2: 1}, {}, 1)) == [1, 2]


def test_a_large_cluster_is_balanced():
    chance, nodes = random.Random(1), range(1000)
    held = [{node: chance.random() for node in chance.sample(nodes, 5)} for _ in range(10_000)]
    costs = [chance.uniform(1, 3) for _ in held]
    links = {node: chance.uniform(50, 200) for node in nodes}
    loads = Counter()
    for home, cost in zip(
        assign_homes(held, costs, dict.fromkeys(nodes, 2), links, 1), costs, strict=True
    ):
        loads[home] += cost
    assert max(loads.values()) < 1.15 * sum(costs) / 1000
