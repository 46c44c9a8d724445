"""Parquet files that pandas wrote, and ours as pandas reads them."""

import json
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import parquet

import unskew
from unskew import InputError, from_arrow, read_parquet

pytestmark = pytest.mark.usefixtures("engine")

LEVELS = ["low", "medium", "high"]


def graded(values, categories=LEVELS, ordered=True):
    return pd.DataFrame({"level": pd.Categorical(values, categories, ordered)})


def levels(data):
    return [row["level"] for row in data.sort("level").collect()]


def seen(data):
    """The dtypes that a function gets."""
    fn = lambda g: repr(g.dtypes.to_dict())  # noqa: E731
    return data.map_groups([], fn, format="pandas").collect()[0]["value"]


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (pd.date_range("2024-01-01", periods=3), ["index"]),
        (pd.Index(["a", "b", "c"]), ["index"]),
        (pd.Index([7, 3, 5]), []),
        (pd.RangeIndex(10, 4, -2, name="id"), ["id"]),
        (pd.MultiIndex.from_arrays([list("abc"), [7, 3, 5], list("xyz")]), ["level_0", "level_2"]),
    ],
)
def test_an_index_is_kept_unless_it_only_numbers_the_rows(index, columns, tmp_path):
    frame = pd.DataFrame({"v": [1, 2, 3]}, index)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    wanted = frame.reset_index()[["v", *columns]].to_dict("records")
    assert from_arrow(frame).collect() == read_parquet(tmp_path).collect(split_size=1) == wanted


def test_the_categories_of_several_files_are_joined(tmp_path):
    graded(["high"], ["low", "high"]).to_parquet(tmp_path / "a.parquet")
    graded(["medium", "low"]).to_parquet(tmp_path / "b.parquet", row_group_size=1)
    pl.DataFrame({"level": ["low"]}, {"level": pl.Enum(LEVELS)}).write_parquet(
        tmp_path / "c.parquet"
    )
    assert levels(read_parquet(tmp_path)) == ["low", "low", "medium", "high"]
    graded(["low"], LEVELS[::-1]).to_parquet(tmp_path / "d.parquet")
    with pytest.raises(InputError, match=r"'level' has ordered categories that differ.*d\.parquet"):
        read_parquet(tmp_path).collect()


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}])
def test_unordered_categories_are_those_that_pandas_reads(tmp_path, options):
    for name, values in {"a": ["z", "x"], "b": ["y", "x"]}.items():
        graded(values, values, False).to_parquet(tmp_path / f"{name}.parquet", **options)
    assert seen(read_parquet(tmp_path)) == repr(pd.read_parquet(tmp_path).dtypes.to_dict())


@pytest.mark.parametrize("partition_by", [None, "level"])
def test_our_files_give_the_dtypes_back(tmp_path, partition_by):
    frame = graded(LEVELS).assign(
        n=pd.array([1, None, 3], "Int32"), month=pd.period_range("2024-01", periods=3, freq="M")
    )
    more = frame.assign(bin=pd.cut([1, 2, 9], [0, 1, 2]))
    from_arrow(more).write_parquet(tmp_path / "out", partition_by=partition_by)
    assert seen(read_parquet(tmp_path / "out")) == seen(from_arrow(more))
    assert levels(read_parquet(tmp_path / "out")) == LEVELS
    if partition_by is None:
        assert_frame_equal(pd.read_parquet(tmp_path / "out")[frame.columns], frame)
        assert list(pd.read_parquet(tmp_path / "out").bin.isna()) == [False, False, True]
        query = duckdb.read_parquet(f"{tmp_path}/out/*.parquet").select("level")
        assert query.fetchall() == [(level,) for level in LEVELS]


@pytest.mark.parametrize("ordered", [False, True])
def test_row_groups_may_have_other_categories(tmp_path, ordered):
    tables = [pa.table(graded(levels, levels, ordered)) for levels in (["DE", "FR"], ["US", "UK"])]
    parquet.write_table(pa.concat_tables(tables), tmp_path / "a.parquet", row_group_size=2)
    codes = read_parquet(tmp_path).map_batches(
        lambda batch: batch.level.cat.codes, format="pandas", batch_size=1
    )
    assert [row["value"] for row in codes.collect()] == [0, 1, 2, 3]


def test_a_category_that_was_filtered_out_is_not_written(tmp_path):
    data = from_arrow(graded(["kept", "secret"], None, ordered=False))
    data.filter(lambda row: row["level"] == "kept").write_parquet(tmp_path / "out")
    categories = read_parquet(tmp_path / "out").map_batches(
        lambda batch: list(batch.level.astype("category").cat.categories), format="pandas"
    )
    assert categories.collect() == [{"value": "kept"}]


def test_a_program_that_never_imports_pandas_gets_periods(tmp_path):
    pd.DataFrame({"m": pd.PeriodIndex(["2024-01"], freq="M")}).to_parquet(tmp_path / "a.parquet")
    script = "import sys, unskew; print(unskew.read_parquet(sys.argv[1]).distinct().collect())"
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed == "[{'m': Period('2024-01', 'M')}]\n"


def test_empty_objects_go_from_json_to_parquet(tmp_path):
    records = [{"a": {}, "b": [{}], "c": {"d": {}}}, {"a": None, "b": [None], "c": {"d": None}}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    unskew.read_jsonl(tmp_path / "a.jsonl").write_parquet(tmp_path / "out")
    assert read_parquet(tmp_path / "out").collect() == records
    assert len(duckdb.read_parquet(f"{tmp_path}/out/*.parquet").fetchall()) == 2
