"""The planners and the sampler, as pure functions."""

import math
import os
import subprocess
import sys
from collections import Counter
from itertools import combinations, pairwise
from random import Random

import pytest

from unskew.errors import ConfigError, RecordError
from unskew.planning import plan
from unskew.planning.bdcp import Timing, assign, common_sample, measured_speeds
from unskew.planning.sampling import reservoir, sample_masks
from unskew.planning.tiling import distinct_speeds, tile

ZIPF = {f"key{rank}": 100_000 // rank for rank in range(1, 2001)}


def is_uniform(counts, cells):
    """Chi-square, which is within five standard deviations of its mean for a fair draw."""
    expected = sum(counts.values()) / len(cells)
    statistic = sum((counts[cell] - expected) ** 2 / expected for cell in cells)
    return statistic < len(cells) + 5 * math.sqrt(2 * len(cells))


def test_a_heavy_key_seen_last_is_still_balanced():
    assert plan({"a": 3, "b": 3, "c": 3, "hot": 9}, reducers=2).loads == [9, 9]


@pytest.mark.parametrize("partitioner", ["auto", "bdcp", "hash", "range", lambda k, n: len(k) % n])
def test_loads_are_the_sizes_of_the_keys_that_each_reducer_gets(partitioner):
    planned, loads = plan(ZIPF, 7, partitioner=partitioner), [0] * 7
    for key, size in ZIPF.items():
        loads[planned.partition(key)] += size
    assert planned.loads == loads
    assert planned.partition("unseen") in range(7)
    assert plan({}, 3, partitioner=partitioner).loads == [0, 0, 0]


def test_bdcp_comes_near_the_bound_where_hash_does_not():
    share = sum(ZIPF.values()) / 6
    assert max(plan(ZIPF, 6).loads) < 1.001 * share
    assert max(plan(ZIPF, 6, partitioner="hash").loads) > 1.1 * share


def test_bdcp_loads_follow_the_speeds():
    speeds = [1, 0.67, 0.53]
    shares = [sum(ZIPF.values()) * speed / sum(speeds) for speed in speeds]
    assert plan(ZIPF, 3, speeds=speeds).loads == pytest.approx(shares, rel=0.001)


def test_bdcp_hashes_the_keys_that_it_has_not_seen():
    planned, hashed = plan(ZIPF, 5), plan({}, 5, partitioner="hash")
    assert all(planned.partition(key) == hashed.partition(key) for key in range(200))


@pytest.mark.parametrize(
    "make", [int, lambda n: n << 20, "user{}".format, lambda n: (n % 70, n // 70), "{:040}".format]
)
def test_hash_spreads_regular_keys_evenly(make):
    hashed = plan({}, 16, partitioner="hash")
    assert is_uniform(Counter(hashed.partition(make(n)) for n in range(8000)), range(16))


def test_hash_is_the_same_in_every_process():
    keys = ["foo", b"foo", None, ("a", None), frozenset("abc")]
    script = f"""
from unskew.planning import plan
print([plan({{}}, 1000, partitioner="hash").partition(key) for key in {keys}])
"""
    expected = [plan({}, 1000, partitioner="hash").partition(key) for key in keys]
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=environment, text=True
        )
        assert printed.strip() == str(expected)


def test_range_cuts_the_sorted_keys_into_equal_weights():
    planned = plan({30: 2, -5: 6, 2.5: 3, 10: 3, 100: 4}, 3, partitioner="range")
    assert planned.loads == [6, 6, 6]
    keys = [-99, -5, 2.5, 7, 10, 30, 100, 10**30, None]
    assert [planned.partition(key) for key in keys] == [0, 0, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize("partitioner", ["auto", "bdcp", "hash", "range"])
def test_a_plan_depends_on_the_keys_values_not_on_their_types_or_order(partitioner):
    sizes = {n: 1 + n % 3 for n in range(50)}
    respelled = {float(n): size for n, size in reversed(sizes.items())}
    assert plan(sizes, 4, partitioner=partitioner) == plan(respelled, 4, partitioner=partitioner)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reducers": 0}, "reducers is 0"),
        ({"reducers": 2.5}, "reducers is 2.5"),
        ({"partitioner": "best"}, "partitioner is 'best'"),
        ({"speeds": [1]}, "give 2 positive numbers"),
        ({"speeds": [1, 0]}, "give 2 positive numbers"),
        ({"sizes": {"k": -1}}, "'k' has the size -1"),
        ({"sizes": {"k": math.nan}}, "'k' has the size nan"),
    ],
)
def test_plan_refuses_what_it_cannot_use(arguments, message):
    with pytest.raises(ConfigError, match=message):
        plan(**{"sizes": {"k": 1}, "reducers": 2} | arguments)


def test_plan_refuses_a_partition_out_of_range():
    with pytest.raises(RecordError, match="returned -1 for the key 'k'"):
        plan({"k": 1}, 2, partitioner=lambda key, count: -1)


def test_equal_reducers_take_the_largest_cluster_by_least_load():
    sizes = {b"e": 2, b"d": 4, b"c": 5, b"b": 6, b"a": 8}
    assert assign(sizes, [1, 1]) == {b"a": 0, b"b": 1, b"c": 1, b"d": 0, b"e": 1}


def test_unequal_reducers_take_the_largest_cluster_by_most_share_left():
    # The shares are 4 and 16. By least load, or by earliest finish, the first would take b or c.
    sizes = {b"a": 8, b"b": 3.5, b"c": 3.25, b"d": 3, b"e": 2.25}
    assert assign(sizes, [1, 4]) == {b"a": 1, b"b": 1, b"c": 1, b"d": 0, b"e": 1}


@pytest.mark.parametrize(("made_by_y", "reducer"), [(6, 1), (5, 0), (4, 0)])
def test_a_node_keeps_a_cluster_if_it_made_more_than_half(made_by_y, reducer):
    produced = {b"a": {"y": made_by_y, "maps only": 10 - made_by_y}}
    table = assign({b"a": 10, b"b": 9}, [1, 1], ["x", "y"], produced)
    assert table == {b"a": reducer, b"b": 1 - reducer}


def test_a_node_keeps_clusters_only_while_it_has_share_left_and_spreads_them_by_load():
    sizes = {bytes([n]): 1 for n in range(9)}
    table = assign(sizes, [1, 1, 1], ["x", "y", "y"], {key: {"y": 1} for key in sizes})
    assert [table[key] for key in sizes] == [1, 2, 1, 2, 1, 2, 0, 0, 0]


def test_on_one_node_locality_decides_nothing():
    sizes = {key.encode(): size for key, size in ZIPF.items()}
    produced = {key: {"x": size} for key, size in sizes.items()}
    assert assign(sizes, [1, 2, 3], ["x"] * 3, produced) == assign(sizes, [1, 2, 3])


@pytest.mark.parametrize(
    ("work", "busy_s", "speeds"),
    [
        pytest.param([100, 100], [1, 4], [1, 0.25], id="slow"),
        pytest.param([1000, 10], [10, 0.1], [1, 1], id="got little of the sample"),
        pytest.param([100, 100], [1, 1.05], [1, 1], id="within the noise"),
        pytest.param([100, 100], [1e-4, 1e-3], [1, 1], id="too short to tell"),
        pytest.param([100, 50, 0], [1, 1, 0], [1, 0.5, 0.75], id="one got nothing"),
        pytest.param([0, 0], [0, 0], [1, 1], id="all got nothing"),
    ],
)
def test_speed_is_work_per_busy_second(work, busy_s, speeds):
    assert measured_speeds(list(map(Timing, work, busy_s))) == pytest.approx(speeds)


def test_waiting_for_a_core_is_chance_among_peers_but_slows_a_busy_node():
    waits_s = [0, 0.1, 3, 5]
    timings = [Timing(100, 1 + waited_s, waited_s, "busy") for waited_s in waits_s]
    assert measured_speeds(timings) == [1] * 4
    speeds = measured_speeds([*timings, Timing(100, 1, 0, "idle")])
    assert speeds == pytest.approx([4 / 12.1] * 4 + [1])


def test_waiting_does_not_make_a_rehearsal_long_enough_to_tell():
    assert measured_speeds([Timing(100, 0.5, 0.499), Timing(100, 0.5, 0.49)]) == [1, 1]


def test_one_slow_worker_does_not_make_the_noise_of_the_others_count():
    timings = [Timing(100, busy_s) for busy_s in (0.9, 1, 1.1, 4)]
    assert measured_speeds(timings) == pytest.approx([1, 1, 1, 0.25])


def test_speeds_are_confirmed_on_the_slowest_sample_that_took_long_enough():
    assert common_sample([Timing(100, 1), Timing(100, 1.1)]) is None
    assert common_sample([Timing(900, 1), Timing(100, 1), Timing(1, 0.1)]) == (1, 50)


@pytest.mark.parametrize("seed", range(40))
def test_tiles_cover_all_positions_and_no_other_cuts_give_a_lighter_heaviest(seed):
    random = Random(seed)
    weights = [random.choice([0, 1, 2, 7, 40]) for _ in range(random.randint(1, 9))]
    costs, count = {bytes([n]): weight for n, weight in enumerate(weights)}, random.randint(1, 5)
    tiles = tile(costs, count)
    assert len(tiles) <= count
    assert [each.low for each in tiles] + [None] == [None] + [each.high for each in tiles]
    for low, high, cost in tiles:
        assert cost == sum(costs[key] for key in costs if (low or b"") <= key < (high or b"\xff"))
    assert max(each.cost for each in tiles) == min(
        max(sum(weights[start:stop]) for start, stop in pairwise([0, *cuts, len(weights)]))
        for cuts in combinations(range(1, len(weights)), min(count, len(weights)) - 1)
    )


def test_a_heavy_key_does_not_make_the_other_tiles_heavier():
    costs = {bytes([n]): 1000 if n == 20 else 1 for n in range(41)}
    assert [each.cost for each in tile(costs, 5)] == [10, 10, 1000, 10, 10]


def test_tiles_are_sized_by_the_workers_speeds():
    costs = {bytes([number]): 1 for number in range(100)}
    assert [each.cost for each in tile(costs, 3, speeds=[1, 0.6, 0.4])] == [50, 30, 20]


def test_a_heavy_key_can_have_a_tile_to_itself():
    tiles = tile({b"a": 1, b"b": 5, b"c": 1}, 1, alone=[b"b"])
    assert tiles == [(None, b"b", 1), (b"b", b"c", 5), (b"c", None, 1)]


def test_speeds_that_differ_by_no_more_than_noise_count_as_equal():
    assert distinct_speeds([95, 50, 100, 108, 200]) == [2, 1, 1, 1, 0.5]


def test_no_keys_give_one_tile_of_everything():
    assert tile({}, 4) == [(None, None, 0)]


@pytest.mark.parametrize(("count", "size"), [(2, 1), (7, 1), (7, 3), (8, 7)])
def test_every_set_of_records_is_an_equally_likely_reservoir(count, size):
    random = Random(count * size)
    draws = Counter(tuple(sorted(reservoir(count, size, random))) for _ in range(20_000))
    sets = list(combinations(range(count), size))
    assert set(draws) == set(sets)
    assert is_uniform(draws, sets)


def test_every_stretch_of_a_long_split_is_equally_sampled():
    masks = [b"".join(sample_masks(5000, 0.1, seed)) for seed in range(100)]
    assert {sum(mask) for mask in masks} == {500}
    stretches = Counter(n // 100 for mask in masks for n, taken in enumerate(mask) if taken)
    assert is_uniform(stretches, range(50))


def test_the_test_of_uniformity_catches_a_slight_bias():
    drawn = Random(0).choices(range(7), weights=[6] + [7] * 6, k=20_000)
    assert not is_uniform(Counter(drawn), range(7))


@pytest.mark.parametrize(("count", "ratio", "size"), [(0, 0.1, 0), (3, 0.01, 1), (9, 1, 9)])
def test_a_samples_size_at_the_edges(count, ratio, size):
    mask = b"".join(sample_masks(count, ratio, seed=0))
    assert (len(mask), sum(mask)) == (count, size)


def test_a_long_split_is_sampled_in_bounded_stretches():
    masks = list(sample_masks(1 << 20, 1 / 64, seed=0))
    assert max(map(len, masks)) < 1 << 20
    assert (sum(map(len, masks)), sum(map(sum, masks))) == (1 << 20, 1 << 14)
