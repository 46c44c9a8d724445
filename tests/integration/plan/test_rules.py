"""A rule changes how a job runs, and never what it gives."""

import numpy as np
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import paths_in, size_of
from unskew import UserCodeError, from_arrow, from_items

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True


def skewed_table(seed, rows=20_000):
    chance = np.random.default_rng(seed)
    users = chance.zipf(1.3, rows) % 500
    return pa.table({"u": pa.array(users, mask=users == 7), "x": chance.integers(0, 99, rows)})


def in_batches(group):
    """So that a group's results lie in several batches."""
    for start in range(0, len(group), 300):
        yield group.select(["x"]).slice(start, 300)


def concatenated(results):
    return results.select(["x"])


SECOND_STEPS = {
    "aggregate": lambda rows: rows.aggregate("u", n="count", mean=("x", "mean"), top=("x", "max")),
    "distinct": lambda rows: rows.distinct("u"),
    "map_groups": lambda rows: rows.map_groups("u", lambda g: g["x"].to_pylist()[::7]),
    "in batches": lambda rows: rows.map_groups("u", lambda g: sum(map(len, g)), batches=True),
    "after a filter": lambda rows: rows.filter(lambda row: row["x"] > 50).aggregate("u", n="count"),
    "renamed": lambda rows: rows.select("x", user="u").aggregate("user", n=("x", "sum")),
}


@pytest.mark.parametrize("merge", [None, concatenated])
@pytest.mark.parametrize("second", SECOND_STEPS)
def test_a_step_on_the_same_keys_needs_no_second_shuffle(second, merge, tmp_path):
    table = from_arrow(skewed_table(seed=1))
    grouped = table.map_groups("u", in_batches, merge=merge, schema={"x": int})
    report = SECOND_STEPS[second](grouped).write_parquet(tmp_path / "out").report
    assert len(report.to_dict()["steps"]) == 1
    shuffled_again = SECOND_STEPS[second](grouped.cache())
    assert unskew.read_parquet(tmp_path / "out").collect() == shuffled_again.collect()


def test_keys_that_a_function_may_change_are_shuffled_again():
    table = from_arrow(pa.table({"u": [1, 2, 3, 4]}))
    halved = table.map_groups("u", lambda g: {"u": g["u"][0].as_py() % 2}, schema={"u": int})
    assert halved.aggregate("u", n="count").sort("u").collect() == [
        {"u": 0, "n": 2},
        {"u": 1, "n": 2},
    ]


@pytest.mark.parametrize("merge", [None, lambda results: results])
def test_a_changed_key_that_schema_lacks_is_refused_only_where_a_shuffle_was_skipped(merge):
    table = from_arrow(pa.table({"u": [0, 1, 2], "x": [5, 6, 7]}))
    capped = table.map_groups(
        "u", lambda g: g.assign(u=g.u.clip(0, 1)), merge=merge, format="pandas", schema={"x": int}
    )
    assert sorted(row["u"] for row in capped.collect()) == [0, 1, 1]
    with pytest.raises(unskew.RecordError, match=r"(?s)changed its key, 'u'.*the key 2"):
        capped.filter(bool).aggregate("u", n="count").collect()
    with pytest.raises(unskew.RecordError, match="the function of cogroup changed its key"):
        table.cogroup(table, "u", lambda a, b: {"u": 9, "n": 1}, schema={"n": int}).distinct(
            "u"
        ).collect()


def test_a_function_may_give_its_key_back_unchanged():
    table = from_arrow(pa.table({"u": [float("nan"), None, -0.0, 0.0], "x": [1, 2, 3, 4]}))
    same = table.map_groups("u", lambda group: group, schema={"x": int})
    assert sorted(row["n"] for row in same.aggregate("u", n=("x", "sum")).collect()) == [1, 2, 7]


@pytest.mark.parametrize(
    "hide",
    [
        lambda t: t.map_groups("User", lambda g: {"User": "anon", "n": len(g)}, schema={"n": int}),
        lambda t: t.aggregate("user", user="count").select("user"),
    ],
)
def test_a_key_that_only_seems_to_reach_the_output_is_not_named(hide, tmp_path):
    hide(from_arrow(pa.table({"User": ["secret"] * 9}))).write_jsonl(tmp_path / "out")
    assert "secret" not in (tmp_path / "out/_report.json").read_text()


@pytest.mark.parametrize("bad_key", [1, 2, 3])
def test_an_error_in_a_step_without_a_shuffle_names_its_own_key(bad_key):
    counts = from_arrow(pa.table({"u": [1, 2, 3]})).aggregate("u", n="count")
    failing = counts.map_groups("u", lambda group: 1 / (group["u"][0].as_py() - bad_key))
    with pytest.raises(UserCodeError, match=f"the key {bad_key}"):
        failing.collect(reducers=1)


@pytest.mark.parametrize("rows", [0, 1, 40, 30_000])
@pytest.mark.parametrize("descending", [False, True])
def test_the_top_of_a_sort_is_that_of_the_whole_sort(rows, descending):
    table = skewed_table(seed=2).append_column("serial", pa.array(range(20_000)))
    expected = sorted(table.to_pylist(), key=lambda row: row["x"], reverse=descending)[:rows]
    options = {"split_size": "64KB"}
    top = from_arrow(table).sort("x", descending=descending).limit(rows)
    assert top.collect(**options) == expected
    records = from_items(table.to_pylist()).sort(lambda row: row["x"], descending=descending)
    assert records.limit(rows).collect(**options) == expected


@pytest.mark.embedded_only
def test_a_sort_before_a_limit_shuffles_only_each_task_s_first_records(tmp_path):
    def with_size_of_scratch(record):
        return record[0], size_of(paths_in(tmp_path, "**/*"))

    records = from_items(range(10_000)).map(lambda n: (n, bytes(1000)))
    top = records.sort(descending=True).map(with_size_of_scratch).limit(2)
    with unskew.Engine(workers=2, scratch_dir=tmp_path):
        numbers, sizes = zip(*top.collect(), strict=True)
    assert numbers == (9999, 9998)
    assert sizes[0] < 1000 * 1000


def test_a_filter_between_a_sort_and_a_limit_sees_all_it_needs():
    odd = from_items(range(1000)).sort(descending=True).filter(lambda n: n % 100 == 1)
    assert odd.limit(3).collect() == [901, 801, 701]
