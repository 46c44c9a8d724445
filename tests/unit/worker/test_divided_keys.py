"""Seeded small groups, with ties, nulls and empty sides, cut at every row of their shuffle."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from unskew.operators.map_groups import margins
from unskew.operators.tables import multi_pass

SCHEMA = pa.schema(dict.fromkeys(["k", "t", "n"], pa.int64()))
SEEDS = range(6)


def rows(chance, count, first=0):
    times = [None if chance.random() < 0.15 else chance.integers(8) for _ in range(count)]
    keys = chance.choice([0, 0, 0, 0, 1, None], count)
    return pa.table([list(keys), times, range(first, first + count)], schema=SCHEMA)


def outputs(bench, monkeypatch, job, splits, slice_rows, sides=1):
    """With no cut, with each one, and with all. A divided key's passes are cut too."""
    monkeypatch.setattr(multi_pass, "KERNEL_ROWS", slice_rows)
    monkeypatch.setattr(margins.Margins, "shortest_slice", lambda self: 1)
    span = bench.span(job, [[table] for table in splits], 10_000, SCHEMA, sides)
    cuts = bench.entry_cuts(span)
    # A right row with no time does not travel.
    assert len(cuts) + 1 >= sum(len(table) - table["t"].null_count for table in splits)
    for row, chosen in enumerate([[], *([cut] for cut in cuts), cuts]):
        reads = bench.read_between(span, chosen)
        assert any(read.slices for read in reads) == any(cut.is_inside_key for cut in chosen)
        tables = bench.through_key_passes(reads, row)
        yield [record for table in tables for record in table.to_pylist()]


@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_as_of_join_is_that_of_pandas(bench, monkeypatch, direction, seed):
    chance = np.random.default_rng(seed)
    left, right = rows(chance, [14, 0, 3][seed % 3]), rows(chance, [0, 12, 9, 12][seed % 4], 100)
    tolerance = [None, 1][seed // 3]
    frames = (
        side.drop_null().to_pandas().sort_values("t", kind="stable")
        for side in (table.set_column(0, "k", table["k"].fill_null(-1)) for table in (left, right))
    )
    matched = pd.merge_asof(*frames, on="t", by="k", direction=direction, tolerance=tolerance)
    partners = dict(matched[["n_x", "n_y"]].dropna().to_numpy().tolist())
    expected = [row | {"n_r": partners.get(row["n"])} for row in left.to_pylist()]

    def job(data):
        arguments = {"direction": direction, "tolerance": tolerance, "suffix": "_r"}
        return data.join_asof(data, "t", by="k", **arguments)

    splits = [left, right] if direction == "forward" else [right, left]
    for got in outputs(bench, monkeypatch, job, splits, 1 + seed % 2, sides=2):
        assert sorted(got, key=lambda row: row["n"]) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_order_statistics_are_those_of_duckdb(bench, monkeypatch, seed):
    table = rows(np.random.default_rng(seed), 20)
    query = "SELECT k, median(t), quantile_cont(t, 0.25), count(DISTINCT t) FROM t GROUP BY k"
    expected = set(duckdb.from_arrow(table).query("t", query).fetchall())

    def job(data):
        return data.aggregate("k", a=("t", "median"), b=("t", "quantile", 0.25), c=("t", "nunique"))

    for got in outputs(bench, monkeypatch, job, [table[:7], table[7:]], 1):
        assert len(got) == len(expected) and {tuple(row.values()) for row in got} == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_are_those_of_duckdb(bench, monkeypatch, seed):
    table = rows(np.random.default_rng(seed), 20)
    query = """
        SELECT *, rank() OVER ties, dense_rank() OVER ties, lag(t, 2) OVER w, sum(t) OVER so_far,
               max(t) OVER (w ROWS 2 PRECEDING), count(t) OVER (w ROWS 3 PRECEDING)
        FROM t
        WINDOW ties AS (PARTITION BY k ORDER BY t), w AS (PARTITION BY k ORDER BY t, n),
               so_far AS (w ROWS UNBOUNDED PRECEDING)
        ORDER BY n
    """
    expected = duckdb.from_arrow(table).query("t", query).fetchall()

    def job(data):
        ranks = {"a": "rank", "b": "dense_rank", "c": ("t", "lag", 2), "d": ("t", "cumsum")}
        rolling = {"e": ("t", "rolling_max", 3), "f": ("t", "rolling_count", 4)}
        return data.window("k", order_by="t", **ranks, **rolling)

    for got in outputs(bench, monkeypatch, job, [table[:7], table[7:]], 1 + seed % 3):
        assert sorted((tuple(row.values()) for row in got), key=lambda row: row[2]) == expected
