"""`from_arrow` on streams and on datasets. Arrow's own scan is the oracle."""

import gc
import os

import duckdb
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from pyarrow import compute as pc
from pyarrow import csv, fs, orc, parquet
from pyarrow import dataset as ds

import unskew
from tests.support.failing import rejects_in
from tests.support.processes import Gate, wait_for_kept_work
from unskew import from_arrow

RUNS_ON_RAY = True
pytestmark = pytest.mark.usefixtures("engine")

ROWS = 3000
TABLE = pa.table(
    {"n": range(ROWS), "text": [f"t{n % 7}" for n in range(ROWS)], "day": [1, 2, 3] * 1000}
)
NUMBERS = pa.schema({"n": pa.int64()})
BATCH_ROWS = 1 << 16


def numbers(batches, on_batch=lambda number: None):
    def made():
        for number in range(batches):
            on_batch(number)
            # Computed, so that Arrow's pool counts its memory.
            yield pa.record_batch([pc.add(np.arange(BATCH_ROWS), 0)], NUMBERS)

    return pa.RecordBatchReader.from_batches(NUMBERS, made())


def total(data, **options):
    return data.aggregate([], total=("n", "sum")).collect(**options)[0]["total"]


def open_files_in(folder):
    paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    return sum(os.path.dirname(os.path.realpath(path)) == str(folder) for path in paths)


def test_a_stream_is_never_held_whole_and_serves_later_jobs_and_engines(tmp_path):
    held, before = [], pa.total_allocated_bytes()
    with unskew.Engine(workers=0, scratch_dir=tmp_path):
        data = from_arrow(numbers(40, lambda _: held.append(pa.total_allocated_bytes() - before)))
        assert data.count() == 40 * BATCH_ROWS
    assert 0 < max(held) < 10 * 8 * BATCH_ROWS
    assert total(data) == 40 * sum(range(BATCH_ROWS))
    assert list(tmp_path.iterdir()) == []
    if psutil.LINUX:
        assert open_files_in(tmp_path) == 1
        del data
        gc.collect()
        assert open_files_in(tmp_path) == 0


def test_a_cursor_may_be_closed_after_the_call():
    with duckdb.connect() as connection:
        data = from_arrow(connection.sql("select range as n from range(300000)"))
    assert data.to_arrow()["n"].to_pylist() == list(range(300_000))


def test_a_stream_that_fails_midway_gives_no_table_then_or_later():
    reader = numbers(9, lambda number: 1 / (number - 5))
    with pytest.raises(unskew.InputError, match="after 327,680 rows: ZeroDivisionError"):
        from_arrow(reader)
    with pytest.raises(unskew.InputError, match="partly read"):
        from_arrow(reader)


def test_a_stream_that_has_been_read_is_not_taken_for_an_empty_one():
    first = from_arrow(reader := numbers(1))
    with pytest.raises(unskew.InputError, match="has been read"):
        from_arrow(reader)
    assert first.count() == 65_536


def test_an_empty_stream_keeps_its_columns():
    assert from_arrow(numbers(0)).to_arrow() == NUMBERS.empty_table()


def levels(*categories):
    codes = pa.array(np.arange(20_000) % len(categories), pa.int8())
    return pa.table({"level": pa.DictionaryArray.from_arrays(codes, categories, ordered=True)})


@pytest.mark.parametrize("kind", ["stream", "dataset"])
def test_categories_are_gathered_from_all_the_batches(tmp_path, kind):
    def read(*tables):
        if kind == "stream":
            return from_arrow(pa.concat_tables(tables).to_reader())
        for number, table in enumerate(tables):
            with pa.ipc.new_file(tmp_path / str(number), table.schema) as writer:
                writer.write_table(table)
        return from_arrow(ds.dataset(tmp_path, format="ipc"))

    data = read(levels("low"), levels("high"), levels("low", "mid", "high"))
    assert [row["level"] for row in data.distinct().sort("level").collect()] == [
        "low",
        "mid",
        "high",
    ]
    with pytest.raises(unskew.RecordError, match="order their categories differently"):
        read(levels("low", "high"), levels("high", "low"))


def written(folder, form):
    """Partitioned by day, with several parts in each file. One file has a narrower type."""
    for day in 1, 2, 3:
        (path := folder / "in" / f"day={day}" / "part").parent.mkdir(parents=True)
        rows = TABLE.filter(ds.field("day") == day).drop_columns("day")
        if day == 3:
            rows = pa.table({"n": rows["n"].cast(pa.int32())})
        if form == "parquet":
            parquet.write_table(rows, path, row_group_size=300)
        elif form == "orc":
            orc.write_table(rows, path, stripe_size=1, batch_size=300)
        else:
            with pa.ipc.new_file(path, rows.schema) as writer:
                writer.write_table(rows, 300)
    return ds.dataset(folder / "in", format=form, partitioning="hive")


@pytest.mark.parametrize("form", ["parquet", "orc", "ipc"])
def test_a_dataset_gives_the_rows_of_its_own_scan(tmp_path, form):
    dataset = written(tmp_path, form)
    assert "a dataset of 3 files" in from_arrow(dataset).explain()
    assert from_arrow(dataset).to_arrow(split_size=1500) == dataset.to_table()
    assert from_arrow(dataset).select("day").to_arrow() == dataset.to_table(["day"])
    some = dataset.filter(ds.field("day") < 3).filter(ds.field("text") != "t2")
    assert "a dataset of 2 files" in from_arrow(some).explain()
    assert from_arrow(some).select("n").to_arrow(split_size=1500) == some.to_table(["n"])
    assert from_arrow(some.filter(ds.field("day") > 5)).count() == 0


def test_one_file_of_a_dataset_is_shared_by_the_workers(tmp_path):
    orc.write_table(TABLE, tmp_path / "a.orc")
    gate = Gate(tmp_path)
    data = from_arrow(ds.dataset(tmp_path / "a.orc", format="orc")).map_batches(gate)
    run = data.write_parquet(tmp_path / "out", wait=False)
    gate.wait_for(2)
    gate.open()
    run.wait()
    assert parquet.read_table(tmp_path / "out") == TABLE


def test_a_row_group_of_a_dataset_is_never_held_whole(tmp_path):
    rows, held = 40 * BATCH_ROWS, []
    parquet.write_table(pa.table({"n": np.arange(rows)}), tmp_path / "a", row_group_size=rows)
    data, before = from_arrow(ds.dataset(tmp_path)), pa.total_allocated_bytes()

    def measured(batch):
        held.append(pa.total_allocated_bytes() - before)
        return batch

    with unskew.Engine(workers=0, memory="16MB"):
        assert data.map_batches(measured, schema=NUMBERS).count() == rows
    assert 0 < max(held) < 8 * rows / 2


def test_datasets_of_other_kinds_give_their_rows_too(tmp_path):
    dataset = written(tmp_path, "parquet")
    form, schema = dataset.format, dataset.schema
    subsets = [fragment.subset(row_group_ids=[1, 3]) for fragment in dataset.get_fragments()]
    buffer = pa.py_buffer((tmp_path / "in/day=1/part").read_bytes())
    (tmp_path / "latin.csv").write_bytes("city\nKöln\n".encode("latin-1"))
    latin = ds.CsvFileFormat(read_options=csv.ReadOptions(encoding="latin-1"))
    below = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    for other in (
        ds.FileSystemDataset(subsets, schema, form, dataset.filesystem),
        ds.FileSystemDataset([form.make_fragment(buffer)], schema, form),
        ds.dataset("in", filesystem=below, partitioning="hive"),
        ds.dataset([dataset, dataset]).filter(ds.field("n") > 5),
        ds.dataset(TABLE),
        ds.dataset(dataset.files).filter(ds.field("n") > 1500),
        ds.dataset(tmp_path / "latin.csv", format=latin),
        dataset.scanner(columns={"twice": ds.field("n") * 2}),
    ):
        assert from_arrow(other).to_arrow() == other.to_table()


def test_a_dataset_keeps_the_dtypes_of_pandas(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical(["b", "a"]), "n": pd.array([1, None], "Int64")})
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(from_arrow(ds.dataset(tmp_path)).to_pandas(), frame)


@pytest.mark.parametrize("form", ["parquet", "orc", "ipc"])
def test_a_damaged_file_of_a_dataset_is_named_or_rejected(tmp_path, form):
    dataset, bad = written(tmp_path, form), tmp_path / "in/day=2/part"
    expected = dataset.to_table(filter=ds.field("day") != 2)
    bad.write_bytes(bad.read_bytes()[:-99])
    data = from_arrow(ds.dataset(tmp_path / "in", format=form, partitioning="hive"))
    with pytest.raises(unskew.InputError) as caught:
        data.count()
    assert caught.value.path == str(bad)
    assert data.to_arrow(rejects=tmp_path / "rejects") == expected
    assert [reject["path"] for reject in rejects_in(tmp_path / "rejects")] == [str(bad)]


def test_resume_knows_a_datasets_files_and_its_filter(tmp_path):
    def run(name, least):
        def checked(row):
            if row["n"] == ROWS - 1:
                wait_for_kept_work(tmp_path / name)
                (tmp_path / "mended").stat()
            return row["n"]

        dataset = ds.dataset(tmp_path / "a.orc", format="orc").filter(ds.field("n") >= least)
        return from_arrow(dataset).map(checked).write_text(tmp_path / name, resume=True)

    orc.write_table(TABLE, tmp_path / "a.orc")
    for name in "out", "other":
        with pytest.raises(unskew.UserCodeError):
            run(name, 5)
    (tmp_path / "mended").touch()
    with pytest.raises(unskew.ConfigError, match="arguments of its steps"):
        run("out", 6)
    assert run("out", 5).report.to_dict()["records"] == ROWS - 5
    orc.write_table(TABLE[1:], tmp_path / "a.orc")
    with pytest.raises(unskew.ConfigError, match=r"the file .*a\.orc"):
        run("other", 5)
