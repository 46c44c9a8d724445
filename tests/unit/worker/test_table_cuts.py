"""The law of a cut, for tables, whose runs hold a key's rows in chunks that a cut may divide."""

import math
from random import Random

import pyarrow as pa
import pytest

from tests.support.sample_tables import comparable, random_table, rows_of
from tests.support.source_cuts import Trial

ORDERS = {
    "none": {},
    "one number": {"a": (pa.int8(), False)},
    "floats, descending": {"a": (pa.float64(), True)},
    "text": {"a": (pa.string(), False)},
    "two columns": {"a": (pa.int32(), True), "b": (pa.binary(), False)},
}


def in_order(rows, order):
    """Stable, with NaN above all numbers, and with nulls last in either direction."""
    for name, (_, descending) in reversed(order.items()):
        present = [row for row in rows if row[name] is not None]
        present.sort(key=lambda row: _rank(row[name]), reverse=descending)
        rows = present + [row for row in rows if row[name] is None]
    return rows


def _rank(value):
    if isinstance(value, float) and math.isnan(value):
        return True, 0
    return False, value.encode() if isinstance(value, str) else value


def grouped_trial(bench, order, rows, runs, resolution, payload=0):
    def seen(group):
        return bench.step(group)

    def job(data):
        order_by = [(name, "descending") if down else name for name, (_, down) in order.items()]
        return data.map_groups("k", seen, merge=lambda group: group, order_by=order_by or None)

    chance = Random(rows)
    kinds = {name: kind for name, (kind, _) in order.items()}
    table = random_table(chance, kinds | {"carried": pa.large_list(pa.list_(pa.string()))}, rows)
    keys = chance.choices(["hot", "warm", None, "x"], [30, 8, 1, 1], k=rows)
    table = table.append_column("k", pa.array(keys))
    table = table.append_column("payload", pa.array(["." * payload] * rows))
    size = -(-rows // runs)
    splits = [[table[start : start + size]] for start in range(0, rows, size)]
    span = bench.span(job, splits, resolution, table.schema)

    def joined(tables):
        return [row for each in tables for row in rows_of(each.select(table.column_names))]

    # The order of the keys is the engine's own.
    found = dict.fromkeys(key for each in bench.read(span).records for key in each["k"].to_pylist())
    assert found.keys() == set(keys)
    groups = ([row for row in table.to_pylist() if row["k"] == key] for key in found)
    expected = [comparable(row) for group in groups for row in in_order(group, order)]
    return Trial(bench, span, expected, joined)


def cut_at_random(trial, times):
    chance = Random(0)
    for _ in range(times):
        step, shares = chance.randint(1, 4), [chance.choice([0.2, 0.5, 0.9, 1]) for _ in "abc"]
        trial.cut([(step, shares[0]), (step + 1, shares[1])], [(1, shares[2])])
    assert trial.seen["divided keys"] and trial.seen["cuts of tails"]


@pytest.mark.parametrize("resolution", [8, 200])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_a_hot_key_is_cut_between_any_two_rows_of_its_order(bench, order, resolution):
    cut_at_random(grouped_trial(bench, order, 2000, 3, resolution), 5)


@pytest.mark.parametrize("runs", [3, 7])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_runs_that_a_node_merged_interleave_and_keep_their_cuts(bench, order, runs):
    bench.merges = True
    trial = grouped_trial(bench, order, 1200, runs, 8)
    assert bench.runs_in(trial.source) == 2
    cut_at_random(trial, 2)


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_runs_that_were_merged_for_want_of_memory_keep_their_cuts(bench, order):
    bench.starve()
    trial = grouped_trial(bench, order, 1200, 7, 8, payload=40)
    assert bench.runs_in(trial.cut([(1, 0.5)]).tails[0]) < bench.runs_in(trial.source)
    cut_at_random(trial, 3)


def test_a_key_that_takes_many_rounds_to_merge_keeps_its_order(bench):
    cut_at_random(grouped_trial(bench, ORDERS["one number"], 3000, 4, 50, payload=1000), 3)
