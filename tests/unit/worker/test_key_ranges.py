"""The law of a cut, for the tasks that share out the parts of one key."""

from itertools import accumulate, pairwise

import pyarrow as pa
import pytest

from tests.support.source_cuts import Trial
from unskew.operators.map_groups import margins, scanning
from unskew.operators.tables import multi_pass
from unskew.worker.key_ranges import KeyRange

TIMES = [0, 0, 1, 5, 6, 6, 6, 20, 21, 22, 23, 24, 40, 60, 61, 80, None, None]


def key_range(bench, function, **contract):
    table = pa.table({"k": [0] * len(TIMES), "t": TIMES, "n": range(len(TIMES))})

    def job(data):
        return data.map_groups("k", lambda g: function(bench.step(g)), order_by="t", **contract)

    span = bench.span(job, [[table]], 1000, table.schema)
    return bench.key_range(span, [table[:5], table[5:6], table[6:]])


def values(tables):
    return [value for table in tables for value in table["value"].to_pylist()]


def require_every_cut(bench, whole: KeyRange, expected):
    assert Trial(bench, whole, expected, values).everywhere((0.5, 1.0)).seen["moved records"]
    for row in range(1, len(TIMES)):
        halves = whole.cut_at(row, None)
        assert [value for half in halves for value in values(bench.read(half).records)] == expected


def test_each_stretch_belongs_to_the_range_in_which_it_starts(bench):
    whole = key_range(bench, lambda g: {"value": [g["n"].to_pylist()]}, gap=1)
    bounds = 0, 3, 7, 12, 13, 15, 18
    require_every_cut(bench, whole, [list(range(*pair)) for pair in pairwise(bounds)])


@pytest.mark.parametrize("lookback", [0, 1, 7])
def test_each_slice_gets_its_margins_wherever_a_cut_falls(bench, monkeypatch, lookback):
    def neighbours(g):
        numbers = g["n"].to_pylist()
        return [sum(numbers[max(0, at - lookback) : at + 3]) for at in range(len(numbers))]

    monkeypatch.setattr(margins, "SHORT_ROWS", 2)
    monkeypatch.setattr(margins.Margins, "shortest_slice", lambda self: 1)
    whole = key_range(bench, neighbours, lookback=lookback, lookahead=2)
    require_every_cut(bench, whole, neighbours(pa.table({"n": range(len(TIMES))})))


def through_all_passes(bench, job, row):
    table = pa.table({"k": [0] * len(TIMES), "t": TIMES, "n": range(len(TIMES))})
    whole = bench.key_range(bench.span(job, [[table]], 1000, table.schema), [table[:5], table[5:]])
    return pa.concat_tables(bench.all_passes(whole, row)).to_pydict()


@pytest.mark.parametrize("slice_rows", [1, 4])
def test_a_window_is_the_same_wherever_a_cut_falls(bench, monkeypatch, slice_rows):
    def job(data):
        return data.window(
            "k",
            order_by="t",
            rank="rank",
            total=("n", "cumsum"),
            filled=("t", "ffill"),
            later=("n", "lead", 2),
            last=("t", "last"),
        )

    monkeypatch.setattr(multi_pass, "KERNEL_ROWS", slice_rows)
    monkeypatch.setattr(margins.Margins, "shortest_slice", lambda self: 1)
    count = len(TIMES)
    for row in range(1, count):
        got = through_all_passes(bench, job, row)
        assert got["rank"] == [1 + TIMES.index(time) for time in TIMES]
        assert got["total"] == list(accumulate(range(count)))
        assert got["filled"] == [*TIMES[:-2], 80, 80] and got["last"] == [80] * count
        assert got["later"] == [*range(2, count), None, None]


@pytest.mark.parametrize("period", [1, 5, 100])
def test_a_scan_is_the_same_wherever_a_cut_falls(bench, monkeypatch, period):
    def step(total, n):
        return n + (total if n % period else 0)

    def scan(total, rows):
        [n] = rows["n"].to_pylist()
        return step(total, n), {"total": step(total, n)}

    monkeypatch.setattr(scanning, "SHORT_ROWS", 1)
    monkeypatch.setattr(scanning, "_SHORTEST_PIECE", 1)
    for row in range(1, len(TIMES)):
        got = through_all_passes(bench, lambda data: data.scan_groups("k", scan, state=0), row)
        assert got["total"] == list(accumulate(range(len(TIMES)), step))
