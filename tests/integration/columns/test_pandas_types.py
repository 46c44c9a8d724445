"""The types that a function gets, and those that its results have afterwards."""

import functools
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import unskew
from unskew import ConfigError, RecordError, from_arrow

pytestmark = pytest.mark.usefixtures("engine")

LEVELS = pd.CategoricalDtype(["low", "medium", "high"], ordered=True)
GRADED = pd.DataFrame(
    {"k": [1, 1, 1, 2], "level": pd.Categorical(["high", "low", "medium", None], dtype=LEVELS)}
)
PAIRS = pa.table({"k": [1, 1, 2], "v": [10, 20, 30]})


def in_pandas(table, fn, by="k", **options):
    return from_arrow(table).map_groups(by, fn, format="pandas", **options)


def rows(data, by="k"):
    return data.sort(by).collect()


def dtypes(group):
    return group.dtypes.astype(str).to_dict()


def test_each_group_gets_the_types_of_its_own_rows():
    table = pa.table(
        {
            "k": [1, 2, 2, 3, 3, 4],
            "n": [1, 2, None, 2**60 + 1, None, 2**60 + 1],
            "b": [True, None, False, True, True, True],
            "small": pa.array([1, None, 3, 4, 5, 6], pa.uint8()),
        }
    )
    got = rows(in_pandas(table, lambda g: dtypes(g.drop(columns="k"))))
    assert [list(row.values())[1:] for row in got] == [
        ["int64", "bool", "uint8"],
        ["float64", "object", "float64"],
        ["Int64", "bool", "uint8"],
        ["int64", "bool", "uint8"],
    ]
    assert in_pandas(table, lambda g: g).sort("k").to_arrow() == table


def test_map_batches_decides_for_each_batch():
    data = from_arrow(pa.table({"n": [1, 2, None, 4]}))
    got = data.map_batches(dtypes, format="pandas", batch_size=2).collect(
        partitioner="hash", split_size="1GB"
    )
    assert got == [{"n": "int64"}, {"n": "float64"}]


@pytest.mark.parametrize("batches", [False, True])
def test_all_slices_of_a_step_get_one_type(batches):
    size = 60_000
    numbers = np.arange(size)
    last_null = pa.array(numbers, mask=numbers == size - 1)
    large = pa.array(np.where(numbers == 5, 2**60 + 1, numbers), mask=numbers == size - 1)
    table = pa.table({"k": numbers * 0, "a": numbers, "b": last_null, "c": large})

    def fn(given):
        return [dtypes(piece.drop(columns="k")) for piece in (given if batches else [given])]

    def merge(given):
        both = pd.concat(given) if batches else given
        return both.drop_duplicates().assign(is_divided=len(both) > 1)

    with unskew.Engine(workers=2, memory="16MB"):
        got = in_pandas(table, fn, merge=merge, batches=batches).collect(check_merge=False)
    assert got == [{"k": 0, "a": "int64", "b": "float64", "c": "Int64", "is_divided": True}]


def test_a_column_gets_its_type_back_only_if_no_value_changes():
    table = pa.table(
        {
            "k": [1, 1],
            "whole": pa.array([2, None], pa.int16()),
            "half": pa.array([3, None], pa.int16()),
            "wide": pa.array([300, None], pa.int16()),
            "price": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
            "vector": pa.array([[1, 2], None], pa.list_(pa.float32(), 2)),
            "times": [[datetime(2024, 1, 1, tzinfo=UTC)], None],
        }
    )
    got = in_pandas(
        table, lambda g: g.assign(whole=g.whole / 2, half=g.half / 2, wide=g.wide * 300)
    )
    wanted = table.set_column(1, "whole", pa.array([1, None], pa.int16()))
    wanted = wanted.set_column(2, "half", [[1.5, None]]).set_column(3, "wide", [[9e4, None]])
    assert got.to_arrow() == wanted


@pytest.mark.parametrize(
    ("by", "keys"),
    [("k", ["1", "nan"]), (["k"], ["1", "nan"]), (["k", "t"], ["(1, 'a')", "(nan, 'b')"])],
)
def test_a_group_is_named_by_its_key(by, keys):
    table = pa.table({"k": [1, None], "t": ["a", "b"]})
    assert [row["value"] for row in rows(in_pandas(table, lambda g: repr(g.name), by))] == keys


def test_a_column_called_name_comes_before_the_key():
    table = pa.table({"k": [1], "name": ["x"]})
    assert in_pandas(table, lambda g: g.name).collect() == [{"k": 1, "name": "x"}]


@pytest.mark.parametrize(
    ("format", "kind"),
    [("pandas", "int"), ("numpy", "int64"), ("polars", "int"), ("arrow", "Int64Scalar")],
)
def test_a_function_with_two_parameters_gets_the_key(format, kind):
    def fn(key, group, scale=1):
        return {"seen": key[0], "kind": type(key[0]).__name__}

    def merge(key, slices):
        return {"seen": key[0], "kind": slices["kind"][0]}

    for options in {}, {"merge": merge}:
        got = rows(from_arrow(PAIRS).map_groups("k", fn, format=format, **options))
        assert got == [{"k": key, "seen": key, "kind": kind} for key in (1, 2)]


def test_which_functions_take_the_key():
    def passing(*extra):
        return lambda fn: functools.wraps(fn)(lambda *given: fn(*given, *extra))

    class Keyed:
        def __call__(self, key, group):
            return key[0] * len(group)

    functions = [
        Keyed,
        passing()(lambda key, group: key[0] * len(group)),
        passing(2)(lambda group, total: total),
        functools.partial(lambda total, group: total, 2),
        lambda group, total=2: total,
    ]
    for fn in functions:
        assert [row["value"] for row in in_pandas(PAIRS, fn).collect()] == [2, 2]
    assert in_pandas(PAIRS, lambda key, g: len(key), by=[]).collect() == [{"value": 0}]


def test_ordered_categories_keep_their_order_in_every_step():
    data = from_arrow(GRADED)
    other = from_arrow(pa.table({"k": [1, 2]}))
    passed_on = [
        data.select("k", level="level").cache(),
        other.join(data, on="k").distinct(),
        data.union(data.limit(0)).filter(bool),
        data.sort(key=lambda row: row["k"]),
        *(
            data.map_batches(lambda b: b, format=batch_format)
            for batch_format in ("arrow", "numpy", "polars")
        ),
        in_pandas(GRADED, lambda g: g.to_dict("records")),
        in_pandas(GRADED, lambda g: g, schema=data.schema),
        in_pandas(GRADED, lambda g: g, schema=pa.Schema.from_pandas(GRADED)),
        in_pandas(GRADED, lambda g: g.astype({"level": object}), schema={"level": LEVELS}),
        from_arrow(data.to_arrow()),
        from_arrow(pl.from_pandas(GRADED).cast({"level": pl.Enum(LEVELS.categories)})),
    ]
    for variant in data, *passed_on:
        assert [row["level"] for row in rows(variant, "level")] == ["low", "medium", "high", None]
    ends = data.aggregate([], least=("level", "min"), most=("level", "max"))
    assert ends.collect() == [{"least": "low", "most": "high"}]
    assert list(ends.to_arrow().to_pandas().dtypes) == [LEVELS, LEVELS]
    order = ("level", "descending")
    got = in_pandas(GRADED, lambda g: "".join(g.level.dropna().str[0]), order_by=order)
    assert rows(got)[0]["value"] == "hml"
    in_polars = data.map_groups("k", lambda g: g["level"].max(), format="polars")
    assert rows(in_polars)[0]["value"] == "high"


def test_a_merge_gets_the_categories_too():
    def highest(g):
        return {"level": g.level.max()}

    frame = pd.DataFrame(
        {"k": 0, "level": pd.Categorical.from_codes([2] + [1] * 9999, dtype=LEVELS)}
    )
    assert in_pandas(frame, highest, merge=highest).collect() == [{"k": 0, "level": "high"}]


def test_text_that_a_function_made_of_categories_is_plain():
    for fn in lambda g: g.astype({"level": str}), lambda g: g.assign(level=g.level.str.upper()):
        got = in_pandas(GRADED[:3], fn).sort("level").to_arrow()["level"].to_pylist()
        assert [level[0].lower() for level in got] == ["h", "l", "m"]


def test_a_declared_order_must_be_known_and_kept_to():
    ordered = pa.dictionary(pa.int8(), pa.string(), ordered=True)
    with pytest.raises(ConfigError, match="'grade' is ordered, but not how"):
        in_pandas(GRADED, dtypes, schema={"grade": ordered}).collect()
    with pytest.raises(RecordError, match="'worst', which is not one of its categories"):
        in_pandas(GRADED, lambda g: {"level": "worst"}, schema={"level": LEVELS}).collect()


def test_periods_and_bins_are_keys_and_results(tmp_path):
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-02", "2024-01", None], freq="M")})
    frame["bin"] = pd.cut([15, 5, 99], [0, 10, 20])
    frame["span"] = frame.bin.astype("interval")
    for name in frame:
        data = in_pandas(frame, lambda g: str(g.name), name).sort(name)
        wanted = [frame[name][1], frame[name][0], None]
        assert [row[name] for row in data.collect()] == wanted
        assert [row["value"] for row in data.collect()][:2] == list(map(str, wanted[:2]))
        assert from_arrow(frame).aggregate([], most=(name, "max")).collect() == [
            {"most": wanted[1]}
        ]
        assert len(from_arrow(frame).join(data, on=name).collect(reducers=2)) == 2
    run = from_arrow(frame[:1]).map_groups(["month", "bin"], lambda g: g).write_csv(tmp_path / "c")
    assert (
        (tmp_path / "c/part-00000.csv").read_text().endswith('2024-02,"(10, 20]","(10.0, 20.0]"\n')
    )
    assert "2024-02" in run.report.to_dict()["steps"][0]["hot_keys"][0]["key"]
    from_arrow(frame[["month"]]).write_jsonl(tmp_path / "j")
    assert unskew.read_jsonl(tmp_path / "j").collect()[0] == {"month": "2024-02"}
    records = unskew.from_items(frame.to_dict("records")[:2])
    assert len(records.distinct().sort(key=lambda row: (row["bin"], row["month"])).collect()) == 2


def test_pandas_gets_its_own_types_back_from_arrow():
    frame = GRADED.assign(
        n=pd.array([1, None, 3, 4], "Int8"),
        s=pd.array(list("abcd"), "string"),
        a=pd.array([0.5, None, 1, 2], "double[pyarrow]"),
        p=pd.period_range("2024", periods=4, freq="Y"),
        i=pd.interval_range(0, 4),
    )
    assert_frame_equal(in_pandas(frame, lambda g: g).sort("k").to_arrow().to_pandas(), frame)


@pytest.mark.parametrize(
    ("fn", "wanted"),
    [
        (lambda g: g.v.sum(), [{"value": 30}]),
        (lambda g: g.v.to_numpy(), [{"value": 10}, {"value": 20}]),
        (lambda g: pd.Series([1, 2]), [{"value": 1}, {"value": 2}]),
        (lambda g: pd.Series(), []),
        (lambda g: g.sum(), [{"v": 30}]),
        (lambda g: pd.Series([7], [date(2024, 1, 2)]), [{"index": date(2024, 1, 2), "value": 7}]),
        (lambda g: g[["v"]].agg(["min"]), [{"index": "min", "v": 10}]),
        (lambda g: g.assign(index=0)[["index"]].agg(["min"]), [{"level_0": "min", "index": 0}]),
        (lambda g: g.groupby("v").v.size()[:1], [{"v": 10, "value": 1}]),
        (lambda g: g.groupby("v").k.count()[:1], [{"v": 10, "value": 1}]),
        (lambda g: g.groupby(g.v.rename("value")).size()[:1], [{"value": 10, "value_2": 1}]),
        (lambda g: pd.Series({"all": g.v.astype(str).unique()}), [{"all": ["10", "20"]}]),
        (lambda g: g.set_index("v", drop=False)[:1], [{"v": 10}]),
        (lambda g: {2024: 1, 0.5: 2}, [{"2024": 1, "0.5": 2}]),
        (lambda g: namedtuple("Ends", "low high")(1, 2), [{"low": 1, "high": 2}]),
        (lambda g: [g.iloc[1], g.iloc[0]], [{"v": 20}, {"v": 10}]),
    ],
)
def test_results_follow_pandas(fn, wanted):
    assert in_pandas(PAIRS[:2], fn).collect() == [{"k": 1, **row} for row in wanted]


def test_a_schema_may_leave_out_the_index_or_name_numbered_columns():
    def first(fn, **schema):
        return in_pandas(PAIRS[:2], fn, schema=schema).collect()[0]

    assert first(lambda g: g[["v"]].agg(["max"]), v=int) == {"k": 1, "v": 20}
    assert first(lambda g: g.set_index("v").assign(n=1), n=int) == {"k": 1, "n": 1}
    assert first(lambda key, g: pd.DataFrame([(*key, 5)]), k=int, n=int) == {"k": 1, "n": 5}
    with pytest.raises(RecordError, match="'v', which `schema` lacks"):
        first(lambda g: g.set_index("v").assign(n=1), n=int, w=int)


@pytest.mark.parametrize(
    ("fn", "by", "message"),
    [
        (lambda g: (1, 2), "k", "gave the tuple.*a dict that names them"),
        (lambda g: [[1, 2]], "k", "gave the list"),
        (lambda g: object(), "k", "schema={'model': object}"),
        (len, "value", "would replace the key"),
        (lambda g: g.groupby("value").agg({"value": "count"}), "k", "both an index and a column"),
        (lambda g: {"a": g.k.set_axis([0, 0]), "b": g.k}, "k", "cannot be lined up"),
    ],
)
def test_a_result_that_could_be_misread_is_refused(fn, by, message):
    with pytest.raises(RecordError, match=message):
        in_pandas(PAIRS[:2].rename_columns(["k", "value"]), fn, by).collect()


def test_named_tuples_and_dataclasses_are_one_cell():
    Place = namedtuple("Place", "x label")

    @dataclass
    class Box:
        corner: Place

    def give(group):
        return {"place": Place(1, "a"), "box": Box(Place(2, "b"))}

    wanted = {"k": 1, "place": {"x": 1, "label": "a"}, "box": {"corner": {"x": 2, "label": "b"}}}
    for fn in give, lambda group: [give(group)]:
        assert from_arrow(PAIRS[:2]).map_groups("k", fn).collect() == [wanted]


def test_vectors_are_matrices_in_numpy():
    def embed(batch):
        return {"k": batch["k"], "emb": np.float32([[1, 2], [3, 4]])[batch["v"] // 20]}

    def centre(group):
        assert group["emb"].flags.writeable
        return {"centre": group["emb"].mean(axis=0, keepdims=True)}

    data = from_arrow(PAIRS[:2]).map_batches(embed, format="numpy")
    got = data.map_groups("k", centre, format="numpy").to_arrow()["centre"]
    assert got == pa.chunked_array([[[2, 3]]], pa.list_(pa.float32(), 2))


@pytest.mark.parametrize(
    ("column", "seen"),
    [
        (pa.array([[1, None], None], pa.list_(pa.float64(), 2)), "[[ 1. nan]\n [nan nan]]"),
        (pa.array([[[1]], [[2]]], pa.list_(pa.list_(pa.int8(), 1), 1)), "[[[1]]\n\n [[2]]]"),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 1, 1))), "[[[1.]]\n\n [[1.]]]"),
        (pa.array([[0.5, 1], None]), "[array([0.5, 1. ]) None]"),
        (pa.array([[1, 2], [3]]), "[list([1, 2]) list([3])]"),
    ],
)
def test_the_shapes_of_lists_in_numpy(column, seen):
    data = from_arrow(pa.table({"x": column}))
    assert data.map_groups([], lambda g: str(g["x"]), format="numpy").collect() == [{"value": seen}]
    assert data.map_groups([], dict, format="numpy").schema.field("x").type == column.type


def test_a_null_in_a_matrix_of_integers_is_refused():
    table = pa.table({"x": pa.array([[1, None]], pa.list_(pa.int8(), 2))})
    with pytest.raises(RecordError, match=r"'x' is fixed_size_list.* has a null"):
        from_arrow(table).map_batches(dict, format="numpy").collect()


@pytest.mark.parametrize("format", ["numpy", "pandas"])
def test_floats_that_a_function_made_reach_the_next_as_floats(format):
    table = pa.table({"k": [1, 1], "v": pa.array([100_000, 3], pa.int32())})
    floats = in_pandas(table, lambda g: g.assign(v=g.v.shift()))
    assert floats.schema == table.schema
    squares = floats.map_groups("k", lambda g: {"square": (g["v"] ** 2)[1]}, format=format)
    assert squares.collect() == [{"k": 1, "square": 1e10}]
    nullable = in_pandas(table, lambda g: g.astype({"v": "Int32"}))
    assert nullable.map_groups("k", dtypes, format="pandas").collect()[0]["v"] == "Int32"


def test_large_integers_beside_groups_with_nulls():
    table = pa.table({"k": np.arange(400) // 2, "id": [2**60 + 1, 5, 7, None] * 100})
    got = in_pandas(table, lambda g: {"id": g.id.max()}).sort("k").to_arrow()
    assert got["id"].to_pylist() == [2**60 + 1, 7] * 100


def test_a_value_outside_the_bins_stays_null():
    frame = pd.DataFrame({"k": 1, "bin": pd.cut([5, 99], [0, 10])})
    plain = from_arrow(pd.DataFrame({"k": [2], "bin": pd.interval_range(0, 1)}))
    for data in from_arrow(frame), from_arrow(frame).union(plain):
        got = data.map_groups("k", lambda g: g.bin.isna(), format="pandas")
        assert [row["bin"] for row in rows(got)][:2] == [False, True]
    assert list(from_arrow(frame).to_arrow().to_pandas().bin.isna()) == [False, True]


def test_a_period_never_becomes_its_count():
    month = pd.Period("2024-01")
    frame = pd.DataFrame({"k": [1], "p": [month]})
    assert in_pandas(frame, lambda g: g, schema={"p": str}).collect() == [{"k": 1, "p": "2024-01"}]
    nested = in_pandas(frame, lambda g: [{"all": list(g.p), "named": {"a": month}}])
    assert nested.collect() == [{"k": 1, "all": [month], "named": {"a": month}}]
    with pytest.raises(RecordError, match=r"cannot become timestamp.*to_timestamp"):
        in_pandas(frame, lambda g: g, schema={"p": datetime}).collect()


def test_arrays_in_cells_reach_the_next_function_as_arrays():
    cells = from_arrow(PAIRS).map_groups("k", lambda g: [{"c": np.eye(2, dtype=int) * len(g)}])
    total = cells.map_groups([], lambda g: g["c"].sum().ravel(), format="numpy")
    assert [row["value"] for row in total.collect()] == [3, 0, 0, 3]
