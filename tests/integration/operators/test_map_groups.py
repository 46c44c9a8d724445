"""A function on each group of a table: what it gets, what it may give, and hot keys."""

import os
import signal
import time
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet

import unskew
from tests.support.processes import is_alone
from unskew import RecordError, UserCodeError, from_arrow

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True

TABLE = pa.table({"k": pa.array([1, 2, 1], pa.int16()), "v": [10, 20, 30]})


def skewed_table(hot, cold=100):
    keys = np.concatenate([np.zeros(hot, int), np.arange(1, cold + 1)])
    return from_arrow(pa.table({"k": keys, "id": np.arange(hot + cold)}))


def by_key(data, **options):
    return sorted(data.collect(**options), key=lambda row: (row["k"] is None, row["k"]))


def yield_mixed_results(group):
    yield None
    yield {"a": 1, "b": "x"}
    yield pa.table({"b": ["x"], "a": [2]})


@pytest.mark.parametrize(
    "give",
    [
        lambda group: pa.table({"a": [1, 2], "b": ["x", "x"]}),
        lambda group: pa.record_batch({"a": [1, 2], "b": ["x", "x"]}),
        lambda group: pd.DataFrame({"a": [1, 2], "b": "x"}, index=[4, 3]),
        lambda group: pl.DataFrame({"a": [1, 2], "b": "x"}),
        lambda group: [{"a": 1, "b": "x"}, {"b": "x", "a": np.int8(2)}],
        lambda group: {"a": [1, 2], "b": "x"},
        lambda group: {"a": np.array([1, 2]), "b": np.str_("x")},
        lambda group: {"a": pa.array([1, 2]), "b": pa.scalar("x")},
        lambda group: {"a": pd.Series([1, 2]), "b": np.array(["x", "x"])},
        yield_mixed_results,
    ],
)
def test_every_kind_of_result_gets_its_key(give):
    got = from_arrow(TABLE).map_groups("k", give).sort("k").to_arrow()
    assert got.to_pydict() == {"k": [1, 1, 2, 2], "a": [1, 2, 1, 2], "b": ["x"] * 4}
    assert got.schema.field("k").type == pa.int16()


def test_results_of_different_shapes_keep_their_order_and_unify():
    def give(group):
        key = group["k"][0]
        shapes = [{"a": 1}, {"b": np.array([0.5]), "a": 2}, None, [{"a": 2.5, "k": key}], {}, []]
        return shapes[key % 6]

    data = skewed_table(1, cold=599)
    order = [row["k"] for row in data.map_groups("k", lambda group: {"x": 0}).collect()]
    got = data.map_groups("k", give, format="numpy").to_arrow()
    assert got["k"].to_pylist() == [key for key in order if key % 6 in (0, 1, 3)]
    assert got["a"].to_pylist() == [{0: 1, 1: 2, 3: 2.5}[key % 6] for key in got["k"].to_pylist()]
    assert got["b"].null_count == 200


def test_a_conflict_between_groups_is_an_error():
    mixed = from_arrow(TABLE).map_groups("k", lambda group: {"x": 1 if len(group) > 1 else "one"})
    with pytest.raises(RecordError, match=r"'x' is (int64|string) in some rows"):
        mixed.collect()


def test_scalars_of_arrow_and_decimals_make_columns():
    def give(group):
        return {"s": pc.sum(group["v"]), "d": Decimal(10) ** (len(group) * 3 - 5)}

    assert by_key(from_arrow(TABLE).map_groups("k", give)) == [
        {"k": 1, "s": 40, "d": Decimal(10)},
        {"k": 2, "s": 20, "d": Decimal("0.01")},
    ]


def test_a_function_may_change_its_group_and_reuse_its_result():
    result = np.zeros(1, int)

    def give(group):
        group["k"][:] = 99
        group["v"] += 1
        result[0] = group["v"].sum()
        return {"sum": result}

    many = from_arrow(pa.table({"k": np.arange(200) // 2, "v": np.arange(200)}))
    got = by_key(many.map_groups("k", give, format="numpy"))
    assert got == [{"k": key, "sum": 4 * key + 3} for key in range(100)]


def test_the_null_group_s_key_is_none_in_numpy():
    table = pa.table({"k": [None, 1, None], "f": [None, np.nan, None]})

    def seen(group):
        return {"k": group["k"][0], "seen": f"{group['k'].tolist()} {group['f'].tolist()}"}

    got = by_key(from_arrow(table).map_groups(["k", "f"], seen, format="numpy"))
    assert [(row["k"], row["seen"]) for row in got] == [
        (1, "[1] [nan]"),
        (None, "[None, None] [None, None]"),
    ]


def test_a_schema_describes_the_last_function_and_may_leave_out_the_keys():
    data = from_arrow(TABLE).map_groups(
        "k",
        lambda group: {"part": len(group)},
        merge=lambda parts: {"n": pc.sum(parts["part"])},
        schema={"n": pa.int8()},
    )
    assert data.schema == pa.schema({"k": pa.int16(), "n": pa.int8()})
    assert by_key(data) == [{"k": 1, "n": 2}, {"k": 2, "n": 1}]


def test_a_merge_sees_the_types_of_its_own_key_s_results():
    def give(group):
        return {"x": 1, "only_odd": 1} if group["k"][0] % 2 else {"x": 0.5}

    def merge(parts):
        return {"seen": " ".join(f"{name}:{array.dtype}" for name, array in parts.items())}

    got = skewed_table(1, cold=300).map_groups("k", give, merge=merge, format="numpy").collect()
    assert {(row["k"] % 2, row["seen"]) for row in got} == {
        (0, "k:int64 x:float64"),
        (1, "k:int64 x:int64 only_odd:int64"),
    }


def test_many_tiny_groups():
    table = pa.table({"k": np.arange(1_000_000) % 500_000})
    sizes = from_arrow(table).map_groups("k", lambda group: {"n": len(group["k"])}, format="numpy")
    assert sizes.aggregate("n", groups="count").collect() == [{"n": 2, "groups": 500_000}]


@pytest.mark.parametrize("batches", [False, True])
def test_a_hot_key_with_a_merge_is_shared_and_merged_once_in_order(batches, tmp_path):
    def ids(given):
        for piece in given if batches else [given]:
            assert len(piece["id"])
            yield {"id": piece["id"], "pid": os.getpid()}

    def merge(given):
        pieces = list(given) if batches else [given]
        unskew.increment("merges")
        row_ids = np.concatenate([piece["id"] for piece in pieces])
        return {"rows": len(row_ids), "in_order": (np.diff(row_ids) == 1).all()}

    data = skewed_table(300_000).map_groups("k", ids, merge=merge, format="numpy", batches=batches)
    report = data.write_parquet(tmp_path / "out").report.to_dict()
    rows = parquet.read_table(tmp_path / "out").sort_by("k").to_pylist()
    assert rows[0] == {"k": 0, "rows": 300_000, "in_order": True}
    assert (len(rows), report["counters"]) == (101, {"merges": 101})
    assert report["steps"][0]["divided_keys"] == 1


def test_the_answer_and_its_order_do_not_depend_on_how_the_job_is_run():
    random = np.random.default_rng(0)
    keys, times = random.zipf(1.3, 40_000) % 500, random.integers(0, 99, 40_000)
    data = from_arrow(pa.table({"k": keys, "t": times, "id": np.arange(40_000)}))
    data = data.map_groups("k", lambda group: group, merge=lambda parts: parts, order_by="t")
    wanted = data.to_arrow(reducers=1)
    with unskew.Engine(workers=2, memory="4MB", checkpoint_s=0.01):
        assert data.to_arrow(split_size="50KB", reducers=9) == wanted


def test_a_group_too_large_to_hold_names_its_key_size_and_remedies():
    def count(group):
        return {"n": len(group)}

    with unskew.Engine(workers=2, memory="1MB"):
        with pytest.raises(RecordError, match=r"1,600,000 bytes in 100,000 rows") as caught:
            skewed_table(100_000).map_groups("k", count).collect()
        assert all(w in str(caught.value) for w in ("the key 0", "merge", "batches", "memory"))
        merged = skewed_table(100_000).map_groups(
            "k", count, merge=lambda parts: {"n": pc.sum(parts["n"])}
        )
        assert by_key(merged)[0] == {"k": 0, "n": 100_000}


def test_a_function_that_stops_reading_its_pieces_still_sees_every_group():
    with unskew.Engine(workers=2, memory="1MB"):
        data = skewed_table(50_000).map_groups("k", lambda pieces: next(pieces)[:1], batches=True)
        assert [row["id"] for row in by_key(data)] == [0, *range(50_000, 50_100)]


def test_check_merge_catches_a_mean_of_means():
    def mean(group):
        return {"id": group["id"].mean()}

    def total(group):
        return {"id": (group["id"] / 7).astype(np.float32).sum()}

    def add(parts):
        return {"id": parts["id"].sum()}

    data = skewed_table(50)
    assert data.map_groups("k", total, merge=add, format="numpy").collect(check_merge=True)
    with pytest.raises(RecordError, match=r"check_merge failed: 50 values.*the key 0"):
        data.map_groups("k", mean, merge=mean, format="numpy").collect(check_merge=True)


def test_an_error_names_its_key_and_keeps_its_traceback():
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    table = pa.table({"k": range(300), "t": [moment] * 300})

    def fail(group):
        return {"x": 1 / int(group["k"][0] - 217)}

    with pytest.raises(UserCodeError, match=r"at the key \(217, datetime.*2024(.|\n)*in fail"):
        from_arrow(table).map_groups(["k", "t"], fail, format="numpy").collect()


def test_a_group_that_kills_its_workers_is_named():
    def fatal(group):
        if group["k"][0] == 77:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(unskew.WorkerError, match="the key 77"):
        skewed_table(1).map_groups("k", fatal, format="numpy").collect()


def test_a_slow_whole_key_is_named_in_the_report(tmp_path):
    def slowly(group):
        time.sleep(3 * (len(group) > 1))  # a new worker's imports count as reducing too
        return {"n": len(group)}

    report = skewed_table(5000).map_groups("k", slowly).write_parquet(tmp_path / "out").report
    held = report.to_dict()["steps"][0]["held_up_by"]
    assert (held["key"], held["records"]) == ("0", 5000)


def test_idle_workers_steal_slow_groups_and_none_is_seen_twice(tmp_path):
    def slowly(group):
        time.sleep(0.05 if is_alone(tmp_path) else 0.002)
        unskew.increment("calls")
        return {"pid": os.getpid()}

    data = skewed_table(1, cold=149).map_groups("k", slowly)
    report = data.write_parquet(tmp_path / "out", reducers=1).report.to_dict()
    table = parquet.read_table(tmp_path / "out")
    assert sorted(table["k"].to_pylist()) == list(range(150))
    assert len(set(table["pid"].to_pylist())) > 1
    assert report["counters"] == {"calls": 150}


def test_every_id_of_a_hot_key_comes_once_though_a_worker_dies_in_a_slice(tmp_path):
    def ids(group):
        if 70_000 in group["id"] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return group

    got = skewed_table(100_000, 0).map_groups("k", ids, merge=dict, format="numpy").to_arrow()
    assert got["id"].to_pylist() == list(range(100_000))
    assert (tmp_path / "died").exists()


def test_the_arrays_of_pandas_are_columns():
    def give(group):
        return {"v": group["v"].unique(), "s": pd.Categorical(group["v"].astype(str))}

    rows = from_arrow(TABLE).map_groups("k", give, format="pandas").sort("v").collect()
    assert rows == [row | {"s": str(row["v"])} for row in TABLE.to_pylist()]


@pytest.mark.parametrize("format", ["numpy", "pandas", "polars"])
def test_a_uuid_comes_back_as_one(format):
    table = pa.table({"k": pa.array([bytes(16)], pa.uuid())})
    assert from_arrow(table).map_groups("k", lambda g: g, format=format).to_arrow() == table


def test_a_schema_may_spell_the_key_as_by_does():
    counts = from_arrow(TABLE).map_groups("K", lambda g: {"n": len(g)}, schema={"K": int, "n": int})
    assert by_key(counts) == [{"k": 1, "n": 2}, {"k": 2, "n": 1}]


def test_large_results_are_passed_on_in_small_pieces():
    def blobs(group):
        blob = bytes(200_000)
        return ({"blob": blob} for _ in range(300))

    records = unskew.from_items([0]).flat_map(lambda _: [*[{"blob": b""}] * 600, *blobs(None)])
    for data in records, from_arrow(TABLE[:1]).map_groups("k", blobs):
        # Under a limit, the next step gets the pieces as they were made.
        sizes = data.map_batches(lambda batch: {"size": batch.nbytes}).limit(1000).collect()
        assert max(row["size"] for row in sizes) < 12 << 20


@pytest.mark.parametrize("some_keys", [False, True])
def test_records_with_optional_fields(some_keys):
    def record(n):
        fields = {f"f{bit}": n if bit else n / 2 for bit in range(8) if n >> bit & 1}
        return {"n": n, **fields} | ({"k": 1} if some_keys and n % 3 else {})

    data = from_arrow(TABLE[:1]).map_groups("k", lambda group: list(map(record, range(256))))
    blank = {"k": 1} | {f"f{bit}": None for bit in range(8)}
    assert data.collect() == [blank | record(n) for n in range(256)]


def test_large_results_do_not_wait_long_for_their_merge():
    class Both:
        def __init__(self):
            self.waiting = 0

        def __call__(self, group):
            if "id" in group:
                self.waiting += 1
                return {"blob": bytes(100_000)}
            self.waiting -= 1
            return {"waiting": self.waiting}

    both = Both()
    rows = skewed_table(1, 3000).map_groups("k", both, merge=both, format="numpy").collect()
    assert sorted(row["k"] for row in rows) == list(range(3001))
    assert 0 < max(row["waiting"] for row in rows) < 60
