"""`check_merge=True` passes every right merge, and names the key on which a wrong one fails."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from sequential import Sequential, bag, listed, total

import unskew

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True

# The sums of these round differently with each slicing.
FLOATS = [(f"k{number % 3}", math.sqrt(number) * 1e6) for number in range(300)]
SINGLES = [(f"single{number}", 1) for number in range(200)]


def concatenated(key, results):
    yield key, [value for result in results for value in result]


def mean(key, values):
    values = list(values)
    yield key, sum(values) / len(values)


def checked(pairs, reduce, merge, **functions):
    data = unskew.from_items(pairs).reduce_groups(reduce, merge=merge, **functions)
    return data.collect(check_merge=True)


@pytest.mark.parametrize("order_by", [None, lambda value: -(value % 7)], ids=["input", "order_by"])
@pytest.mark.parametrize("size", [2, 50, 5000])
def test_a_checked_group_still_gets_all_its_values_in_order(size, order_by):
    pairs = [(number % 2, number) for number in range(2 * size)] + SINGLES
    expected = Sequential(pairs).reduce_groups(listed, merge=concatenated, order_by=order_by)
    assert bag(checked(pairs, listed, concatenated, order_by=order_by)) == bag(expected.collect())


def test_a_merge_that_counts_on_order_by_is_checked_on_sorted_slices():
    def ends(key, values):
        values = list(values)
        yield key, (values[0], values[-1])

    def extremes(key, results):
        results = list(results)
        yield key, (min(first for first, _ in results), max(last for _, last in results))

    pairs = [("k", (number * 37 + 11) % 100) for number in range(100)]
    assert checked(pairs, ends, extremes, order_by=lambda value: value) == [("k", (0, 99))]
    with pytest.raises(unskew.Error, match="check_merge"):
        checked(pairs, ends, extremes)


@dataclass
class Moments:
    sums: object


WRAPPERS = {
    "float": (float, float),
    "tuple": (lambda x: (1, [x]), lambda held: held[1][0]),
    "dict": (lambda x: {"sum": x}, lambda held: held["sum"]),
    "dataclass": (Moments, lambda held: held.sums),
    "NumPy scalar": (np.float64, float),
    "NumPy float32": (np.float32, lambda held: held),
    "array": (lambda x: np.array([[x, math.nan]]), lambda held: held[0, 0]),
    "dict of arrays": (lambda x: {"sum": np.array([x, x])}, lambda held: held["sum"][0]),
    "dataclass of arrays": (lambda x: Moments(np.array([x, x])), lambda held: held.sums[0]),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_sums_of_floats_may_differ_in_rounding(kind):
    wrap, unwrap = WRAPPERS[kind]

    def add(key, values):
        result = 0  # sum() would make up for its rounding
        for value in values:
            result = result + unwrap(value)
        yield key, wrap(result)

    sums = checked([(key, wrap(value)) for key, value in FLOATS], add, add)
    expected = dict(Sequential(FLOATS).reduce_groups(total).collect())
    assert {key: float(unwrap(held)) for key, held in sums} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_mean_of_means_is_caught_whatever_holds_it(kind):
    wrap, unwrap = WRAPPERS[kind]

    def average(key, values):
        for _, result in mean(key, map(unwrap, values)):
            yield key, wrap(result)

    pairs = [("culprit", wrap(value)) for _, value in FLOATS]
    with pytest.raises(unskew.Error, match="check_merge failed") as raised:
        checked(pairs, average, average)
    assert "'culprit'" in str(raised.value)


def test_equal_sets_and_dicts_may_come_in_any_order():
    def tally(key, values):
        yield key, Counter(values)

    def add_backwards(key, tallies):
        result = sum(reversed(list(tallies)), Counter())
        yield key, dict(result), set(result)

    pairs = [("k", number % 20 * 8) for number in range(60)]
    counts = dict.fromkeys(range(0, 160, 8), 3)
    assert checked(pairs, tally, add_backwards) == [("k", counts, set(counts))]


def test_functions_may_change_the_values_that_they_are_given():
    def extend_first(key, lists):
        first = next(lists)
        for other in lists:
            first += other
        yield key, first

    pairs = [("k", [number]) for number in range(20)]
    assert checked(pairs, extend_first, extend_first) == [("k", list(range(20)))]


def count(key, values):
    yield key, sum(1 for _ in values)


def count_distinct(key, values):
    yield key, len(set(values))


def backwards(key, results):
    yield from concatenated(key, reversed(list(results)))


def first_two(key, results):
    yield key, sum(list(results)[:2])


def each(key, results):
    for result in results:
        yield key, result


WRONG = {
    "mean of means": (mean, mean),
    "count of counts": (count, count),
    "sum of distinct counts": (count_distinct, total),
    "wrong order": (listed, backwards),
    "only two slices": (total, first_two),
    "a record a slice": (total, each),
}


@pytest.mark.parametrize(("reduce", "merge"), WRONG.values(), ids=WRONG)
def test_a_wrong_merge_fails_by_the_name_of_its_key(reduce, merge):
    # The name is in no result, so only the error's own naming of the key can bring it up.
    def nameless(key, results):
        return [value for _, value in merge(key, results)]

    pairs = SINGLES + [("culprit", number % 7 + number // 9) for number in range(30)]
    with pytest.raises(unskew.Error, match="same result for every slicing") as raised:
        checked(pairs, reduce, nameless)
    assert "key 'culprit'" in str(raised.value)


@pytest.mark.parametrize("partitioner", ["auto", "hash", "range", "bdcp"])
def test_a_wrong_merge_is_caught_under_every_partitioner(tmp_path, partitioner):
    data = unskew.from_items(FLOATS).reduce_groups(mean, merge=mean)
    with pytest.raises(unskew.Error, match="check_merge"):
        data.write_text(tmp_path / "out", check_merge=True, partitioner=partitioner)
    assert not (tmp_path / "out").exists()
    assert len(data.collect(partitioner=partitioner)) == 3


def test_a_hot_key_is_checked_however_many_small_ones_come_first():
    pairs = [(number, 1) for number in range(500) for _ in range(2)]
    pairs += [(777, number) for number in range(3000)]
    data = unskew.from_items(pairs).reduce_groups(mean, merge=mean)
    with pytest.raises(unskew.Error, match="key 777"):
        data.collect(check_merge=True, partitioner="range", reducers=1)


def test_the_check_runs_user_code_again_but_counts_nothing_twice(tmp_path):
    def note(pair):
        unskew.increment("mapped")
        return pair

    def add(key, values):
        values = list(values)
        unskew.increment("values", len(values))
        with open(tmp_path / "seen", "a") as log:
            log.write("x" * len(values))
        yield key, sum(values)

    def merge(key, sums):
        unskew.increment("merges")
        yield key, sum(sums)

    data = unskew.from_items([(number % 10, 1) for number in range(200)]).map(note)
    run = data.reduce_groups(add, merge=merge).write_text(tmp_path / "out", check_merge=True)
    assert run.report.to_dict()["counters"] == {"mapped": 200, "values": 200, "merges": 10}
    assert len((tmp_path / "seen").read_text()) > 200


def test_a_job_without_a_merge_has_nothing_to_check():
    data = unskew.from_items([("k", 1), ("k", 2), ("k", 6)]).reduce_groups(mean)
    assert data.collect(check_merge=True) == [("k", 3)]


@pytest.mark.parametrize("values", [[0, 1, 4], [0, 1, 4, 9, 16]])
def test_a_wrong_merge_is_caught_on_a_key_that_would_be_divided_into_single_values(values):
    with pytest.raises(unskew.RecordError, match="check_merge failed"):
        checked([("key", value) for value in values], mean, mean)
