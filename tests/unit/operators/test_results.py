"""What a function does to its group, or to a result that it has given, reaches no other."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.results import Results
from unskew.operators.tables.views import view_of

TABLE = pa.table({"k": [1, 1, 2, 2], "v": [0.5, 1.5, 2.5, 3.5], "s": list("abcd")})


def gathered(results, format, keys=3, schema=None):
    gathering = Results(Expectation("fn", schema, format=format, keys=["k"]))
    for group, result in enumerate(results):
        gathering.add(result, group)
    return gathering.take(pa.table({"k": range(keys)}))


@pytest.mark.filterwarnings("error")
def test_a_change_to_a_pandas_group_reaches_no_other():
    view, whole = view_of(TABLE, "pandas", ["k"]), TABLE.to_pandas()
    changed = view(0, 2)
    changed.loc[0, ["v", "s"]] = 9.0, "z"
    changed["k"] += 1
    changed.index.name, changed.columns.name, changed.attrs["seen"] = "row", "column", True
    for start in 0, 2:
        expected = whole[start : start + 2].reset_index(drop=True)
        pd.testing.assert_frame_equal(view(start, start + 2), expected, check_index_type=True)
        assert not view(start, start + 2).attrs


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: pd.Series(values, ["a"], copy=False),
        lambda values: pd.Series(values, name="a", copy=False),
        lambda values: pd.DataFrame({"a": values}, copy=False),
    ],
)
def test_a_pandas_result_may_share_an_array_with_the_next(wrap):
    def results(values):
        for values[0] in range(3):
            yield wrap(values)

    assert gathered(results(np.zeros(1, int)), "pandas")["a"].to_pylist() == [0, 1, 2]


def test_a_label_that_names_the_key_gets_it_in_every_group():
    schema = pa.schema({"k": pa.int64(), "a": pa.float64()})
    got = gathered([pd.Series({"k": 0.5, "a": 1.5})] * 3, "pandas", schema=schema)
    assert got.to_pydict() == {"k": [0, 1, 2], "a": [1.5] * 3}


def test_a_polars_frame_may_be_changed_and_given_again():
    def results(frame):
        for number in range(3):
            frame[0, "a"] = number
            yield frame

    assert gathered(results(pl.DataFrame({"a": [9]})), "polars")["a"].to_pylist() == [0, 1, 2]


def test_polars_frames_of_different_types_keep_their_order_and_values():
    time = pl.Series([datetime(2020, 1, 2, 3, 4, 5, 6000)])
    frames = [
        pl.DataFrame({"a": [1], "t": time.dt.cast_time_unit("ms"), "s": ["x"]}),
        pl.DataFrame({"a": [2.5], "t": time, "s": ["y"]}),
        pl.DataFrame({"a": [3], "t": time, "s": pl.Series(["z"], dtype=pl.Categorical)}),
        pl.DataFrame({"a": [4], "t": time, "s": ["x"]}),
        pl.DataFrame({"a": [5], "t": time, "s": [None]}, schema_overrides={"s": pl.String}),
    ]
    expected = [{"k": key} | frame.row(0, named=True) for key, frame in enumerate(frames)]
    assert gathered(frames, "polars", keys=5).to_pylist() == expected
