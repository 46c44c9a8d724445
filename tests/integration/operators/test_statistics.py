"""The aggregates beyond sums and extremes give what pandas does."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unskew
from tests.support.clicks import PLACEMENTS, clicks
from unskew import ConfigError, RecordError

RUNS_ON_RAY = True


@pytest.mark.parametrize("options", PLACEMENTS)
def test_each_gives_what_pandas_does(engine, options):
    frame = clicks(100_000)
    frame.loc[:2, "user"], frame.loc[0, "x"] = ["no value", "one value", None], np.nan
    frame["word"] = (frame["n"] % 977).astype(str).where(frame["n"] % 3 > 0)
    frame["far"] = frame["x"] + 1e9
    named = {
        "var": ("far", "var"),
        "median": ("x", "median"),
        "std": ("n", "std"),
        "words": ("word", "nunique"),
        "first": ("word", "first"),
        "values": ("x", "nunique"),
        "last": ("x", "last"),
        "times": ("ts", "nunique"),
    }
    job = unskew.from_arrow(frame).aggregate("user", **named, high=("x", "quantile", 0.9))
    groups = frame.groupby("user", dropna=False)
    expected = groups.agg(**named).assign(high=groups["x"].quantile(0.9)).reset_index()
    got = job.to_arrow(**options).to_pandas().sort_values("user", ignore_index=True)
    pd.testing.assert_frame_equal(got, expected, check_dtype=False, rtol=1e-7)


INF, NAN, DAY = float("inf"), float("nan"), datetime(2024, 1, 1)


@pytest.mark.parametrize(
    ("values", "call", "expected"),
    [
        ([0.0, -0.0, NAN, -NAN, None], ("nunique",), 2),
        (pa.array([], pa.string()), ("nunique",), 0),
        (pa.array([], pa.int64()), ("median",), None),
        (pa.array([], pa.int64()), ("var",), None),
        ([None, None], ("median",), None),
        ([INF, INF, 1.0], ("quantile", 0.75), INF),
        ([1.0, NAN, 2.0], ("median",), 2.0),
        ([-1.7e308, 1.7e308], ("median",), 0.0),
        ([3, 1, 2], ("quantile", 0), 1.0),
        ([3, 1, 2], ("quantile", 1), 3.0),
        ([Decimal("0.5"), Decimal("1.5")], ("median",), 1.0),
        ([timedelta(-1), timedelta(4)], ("median",), timedelta(1.5)),
        ([DAY, DAY + timedelta(1)], ("quantile", 0.25), DAY + timedelta(hours=6)),
        ([0.1] * 7, ("std",), 0.0),
        ([True, False], ("var",), 0.5),
        ([None, [1], [2], None], ("last",), [2]),
    ],
)
def test_values_of_every_kind(engine, values, call, expected):
    got = unskew.from_arrow(pa.table({"v": values})).aggregate([], a=("v", *call)).collect()
    assert got == [{"a": expected}]


def test_a_key_far_larger_than_memory():
    values = np.random.default_rng(0).integers(0, 300_000, 1_000_001)
    job = unskew.from_arrow(pa.table({"k": np.zeros(len(values), int), "v": values}))
    with unskew.Engine(workers=2, memory="1MB"):
        got = job.aggregate("k", median=("v", "median"), values=("v", "nunique")).collect()
    assert got == [{"k": 0, "median": np.median(values), "values": len(np.unique(values))}]


@pytest.mark.parametrize(
    ("named", "error", "message"),
    [
        ({"a": ("v", "quantile")}, ConfigError, "'quantile', 0.9"),
        ({"a": ("v", "quantile", 90)}, ConfigError, "'quantile', 0.9"),
        ({"s": ("v", "median")}, ConfigError, "'s' twice"),
        ({"a": ("s", "median")}, RecordError, "which has no quantile"),
        ({"a": ("s", "std")}, RecordError, "which has no std"),
    ],
)
def test_a_mistake_is_named(engine, named, error, message):
    with pytest.raises(error, match=message):
        unskew.from_arrow(pa.table({"v": [1], "s": ["a"]})).aggregate("s", **named).collect()
