"""Columns that hold any picklable value, such as a fitted model."""

import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import unskew
from unskew import ConfigError, RecordError, from_arrow

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True

TABLE = pa.table({"k": [1, 1, 2], "v": [10, 20, 30]})


def models(format="pandas"):
    class Model(list):
        """Iterable, as a pipeline is."""

    def fit(group):
        return {"model": Model(np.asarray(group["v"]).tolist())}

    return from_arrow(TABLE).map_groups("k", fit, format=format, schema={"model": object})


def model_types_and_values(data):
    return [(type(row["model"]).__name__, row["model"]) for row in data.sort("k").collect()]


FITTED = [("Model", [10, 20]), ("Model", [30])]


@pytest.mark.parametrize("format", ["arrow", "numpy", "pandas", "polars"])
def test_an_object_is_one_cell_and_passes_through_any_format(format):
    assert (
        model_types_and_values(models(format).map_batches(lambda batch: batch, format=format))
        == FITTED
    )


def test_objects_that_are_passed_on_are_not_pickled_again():
    for fn in pa.Table.to_pylist, pa.Table.to_pydict, pa.Table.to_pandas:
        assert model_types_and_values(models().map_groups("k", lambda g, fn=fn: fn(g))) == FITTED
    declared = models().map_batches(lambda b: b, format="pandas", schema=models().schema)
    assert model_types_and_values(declared) == FITTED


@pytest.mark.parametrize("format", ["numpy", "pandas"])
def test_a_later_function_gets_the_object(format):
    def score(group):
        return {"over": group["v"] - min(group["model"][0])}

    joined = from_arrow(TABLE).join(models(), on="k")
    scores = joined.map_groups("k", score, order_by="v", format=format).sort("k").collect()
    assert [row["over"] for row in scores] == [0, 10, 0]


@pytest.mark.parametrize(
    "value", [[1, 2], {"a": 1}, "text", b"bytes", (), np.ones(2), pd.Series([1, "a"])]
)
def test_whatever_is_declared_an_object_is_one(value):
    functions = [lambda g: {"value": value}, lambda g: [{"value": value}]]
    for fn in functions + [lambda g: value] * (not isinstance(value, dict)):
        [row] = from_arrow(TABLE[:2]).map_groups("k", fn, schema={"value": object}).collect()
        assert repr(row["value"]) == repr(value)


def test_beside_columns_a_list_of_objects_is_a_column():
    def give(group):
        return {"v": group["v"], "each": [{1}, None], "all": {2}}

    schema = {"v": int, "each": object, "all": object}
    got = from_arrow(TABLE[:2]).map_groups("k", give, schema=schema).collect()
    assert [(row["each"], row["all"]) for row in got] == [({1}, {2}), (None, {2})]


def test_a_merge_gets_its_slices_objects():
    table = pa.table({"k": np.zeros(20_000, int), "v": np.arange(20_000) % 5})
    data = from_arrow(table).map_groups(
        "k",
        lambda g: {"seen": set(g.v)},
        merge=lambda slices: {"seen": set().union(*slices.seen)},
        format="pandas",
        schema={"seen": object},
    )
    assert data.collect() == [{"k": 0, "seen": {0, 1, 2, 3, 4}}]


def test_a_file_gives_bytes_unless_the_reader_names_the_column(tmp_path):
    models().write_parquet(tmp_path / "p")
    plain = unskew.read_parquet(tmp_path / "p")
    for data in (
        plain,
        from_arrow(parquet.read_table(tmp_path / "p")),
        from_arrow(models().to_arrow()),
    ):
        assert [kind for kind, _ in model_types_and_values(data)] == ["bytes", "bytes"]
    assert model_types_and_values(unskew.read_parquet(tmp_path / "p", objects="model")) == FITTED
    assert model_types_and_values(from_arrow(plain.to_arrow(), objects=["MODEL"])) == FITTED
    script = f"""
        import pandas, pickle
        print(sorted(map(pickle.loads, pandas.read_parquet({str(tmp_path / "p")!r}).model)))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True) == "[[10, 20], [30]]\n"


def test_a_file_cannot_claim_to_hold_objects(tmp_path):
    from unskew.columns.dtypes import object_field
    from unskew.formats.parquet.files import Note

    schema, pickled = pa.schema([object_field("model")]), pickle.dumps([1])
    note = Note(schema, ()).to_metadata()
    table = pa.table([[pickled]], schema=schema.with_metadata(note))
    parquet.write_table(table, tmp_path / "a.parquet")
    for data in unskew.read_parquet(tmp_path), from_arrow(table):
        assert data.collect() == [{"model": pickled}]
        declared = data.map_batches(lambda batch: batch, schema={"model": object})
        assert declared.collect() == [{"model": pickled}]


def test_a_writer_s_schema_and_a_frame_may_have_objects(tmp_path):
    records = [{"k": 1, "model": {1: 2}}, {"k": 2, "model": None}]
    frame = from_arrow(pd.DataFrame(records), objects="model")
    assert frame.collect() == records
    for number, data in enumerate([unskew.from_items(records), frame]):
        data.write_parquet(path := tmp_path / str(number), schema={"k": int, "model": object})
        assert unskew.read_parquet(path, objects="model").collect() == records


def test_what_cannot_be_done_with_objects_is_refused():
    with pytest.raises(RecordError, match="cannot compare the column 'model', which holds objects"):
        models().distinct().collect()
    with pytest.raises(RecordError, match="'model' is object in some rows and not in others"):
        models().union(from_arrow(pa.table({"model": [b"x"]}))).collect()
    with pytest.raises(ConfigError, match="'v', which is int64 and holds no pickles"):
        from_arrow(TABLE, objects="v").collect()
    with pytest.raises(RecordError, match="'m' has a value that cannot be unpickled"):
        from_arrow(pa.table({"m": [b"x"]}), objects="m").collect()
