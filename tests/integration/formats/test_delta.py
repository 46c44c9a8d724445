"""Delta Lake's tables, which `deltalake` writes, and reads for comparison."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, WriterProperties, write_deltalake

import unskew
from tests.support.s3_server import KEY, SECRET, BucketFolder, proxy_to

pytestmark = pytest.mark.usefixtures("engine")

K, N = pc.field("k"), pc.field("n")
TABLE = pa.table({"k": ["a", "a", "b", "b", None, None], "n": range(6)})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(dataset, **options):
    return sorted(dataset.to_arrow(**options)["n"].to_pylist())


def write_log(features=None, configuration=None, kind="long", path="0.parquet"):
    """Of a table that `deltalake` would not write."""
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    if features:
        lists = dict.fromkeys(["readerFeatures", "writerFeatures"], features)
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **lists}
    mapped = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    field = {
        "name": "n",
        "type": kind,
        "nullable": True,
        "metadata": mapped if configuration else {},
    }
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [field]}),
        "partitionColumns": [],
        "configuration": configuration or {},
    }
    add = {
        "path": path,
        "partitionValues": {},
        "size": 1,
        "modificationTime": 0,
        "dataChange": True,
    }
    Path("t/_delta_log").mkdir(parents=True)
    actions = {"protocol": protocol}, {"metaData": metadata}, {"add": add}
    Path(f"t/_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_the_log_says_which_files_each_version_has():
    write_deltalake("t", TABLE, partition_by="k")
    latest = unskew.read_delta("t")
    assert latest.count() == 6
    DeltaTable("t").delete("n = 2")
    DeltaTable("t").create_checkpoint()
    write_deltalake("t", pa.table({"k": ["a"], "n": [9]}), mode="append")
    assert numbers(latest) == [0, 1, 3, 4, 5, 9] and latest.count() == 6
    assert latest.to_arrow()["n"][-1].as_py() == 9
    assert unskew.read_delta("t", version=0).to_arrow().sort_by("n").equals(TABLE)
    with pytest.raises(unskew.InputError, match="cannot read version 3 of the Delta table 't'"):
        unskew.read_delta("t", version=3).collect()
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(unskew.InputError, match=r"is missing.*vacuum"):
        unskew.read_delta("t", version=0).collect()


def test_partition_values_come_from_the_log_with_its_types():
    table = pa.table(
        {
            "text": ["007", "a b/%20+é", None],
            "n": range(3),
            "small": pa.array([1, None, -3], pa.int16()),
            "day": [date(2024, 1, 31), None, date(1969, 1, 1)],
            "moment": pa.array([datetime(2024, 1, 1, 1, 2, 3, 4, UTC), None, None]),
            "local": [None, datetime(2024, 1, 1, 1, 2, 3), None],
            "price": [Decimal("1.50"), Decimal("0.05"), None],
            "real": [0.1, None, 2.0],
            "flag": [True, False, None],
        }
    )
    write_deltalake("t", table, partition_by=table.drop_columns("n").column_names)
    assert unskew.read_delta(Path("t").rename("t é#?")).to_arrow().sort_by("n").equals(table)


def test_the_log_gives_the_schema_of_files_that_lack_some_of_it():
    write_deltalake("t", pa.table({"n": [0], "s": [{"a": 1}]}))
    later = pa.table({"n": [1], "s": [{"a": 2, "b": "x"}], "tags": [["y"]]})
    write_deltalake("t", later, mode="append", schema_mode="merge")
    rows = [{"n": 0, "s": {"a": 1, "b": None}, "tags": None}, *later.to_pylist()]
    assert unskew.read_delta("t").sort("n").collect() == rows
    assert unskew.read_delta("t").filter(N == 0).collect() == rows[:1]


def test_a_file_as_spark_writes_it():
    write_log(kind="timestamp")
    moment = pa.table({"N": [datetime(2024, 1, 1)], "other": [1]})
    pq.write_table(moment, "t/0.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert unskew.read_delta("t").collect() == [{"n": datetime(2024, 1, 1, tzinfo=UTC)}]


def test_columns():
    write_deltalake("t", TABLE, partition_by="k")
    assert unskew.read_delta("t", columns=["N", "k"]).schema.names == ["n", "k"]
    keys = unskew.read_delta("t", columns="k").to_arrow()["k"]
    assert keys.sort().equals(TABLE["k"])
    with pytest.raises(unskew.ConfigError, match="names the column 'm'"):
        unskew.read_delta("t", columns="m").collect()


def test_a_table_with_no_files_has_its_columns():
    DeltaTable.create("t", TABLE.schema, partition_by=["k"])
    for dataset in unskew.read_delta("t"), unskew.read_delta("t").filter(K == "a"):
        assert dataset.to_arrow().equals(TABLE[:0])


def test_a_filter_skips_files_unopened_and_row_groups():
    properties = WriterProperties(max_row_group_size=1)
    write_deltalake("t", TABLE, partition_by="k", writer_properties=properties)
    next(Path("t/k=a").iterdir()).write_text("not Parquet")
    table = unskew.read_delta("t")
    report = table.filter((K == "b") & (N > 2)).write_jsonl("out").report
    assert unskew.read_jsonl("out").collect() == [{"k": "b", "n": 3}]
    assert "read_delta skips 2 files and 1 row group, and reads 1 row group of 1 file" in str(
        report
    )
    assert numbers(table.filter(K.is_null()).union(table.filter(K > "a"))) == [2, 3, 4, 5]
    assert table.filter(K == "c").to_arrow().equals(TABLE[:0])
    with pytest.raises(unskew.InputError, match="not a Parquet file"):
        table.collect()
    assert numbers(table, rejects="rejects", max_rejects=1) == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("log", "named"),
    [
        ({"features": ["deletionVectors"]}, "deletionVectors"),
        ({"features": ["typeWidening"]}, "typeWidening"),
        ({"features": ["yetToCome"]}, "yetToCome"),
        ({"configuration": {"delta.columnMapping.mode": "name"}}, "columnMapping"),
        ({"features": ["variantType"], "kind": "variant"}, "variantType"),
        ({"path": "file:///elsewhere/0.parquet"}, "outside its folder"),
        ({"path": "%2E%2E/0.parquet"}, "outside its folder"),
    ],
)
def test_a_feature_that_we_lack_is_refused_by_name(log, named):
    write_log(**log)
    with pytest.raises(unskew.InputError, match=named):
        unskew.read_delta("t").collect()


def test_the_advice_of_a_refusal_works():
    write_deltalake("t", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    DeltaTable("t").delete("n = 2")
    with pytest.raises(unskew.InputError, match=r"deletionVectors.*scan\(\).*from_arrow"):
        unskew.read_delta("t").collect()
    assert numbers(unskew.from_arrow(DeltaTable("t").scan())) == [0, 1, 3, 4, 5]


def test_each_reader_refuses_the_folder_of_the_other():
    write_deltalake("t", TABLE)
    with pytest.raises(unskew.InputError, match="read it with read_delta"):
        unskew.read_parquet("t").collect()
    with pytest.raises(unskew.InputError, match="is not a Delta table"):
        unskew.read_delta(".").collect()


@pytest.mark.parametrize(
    "arguments", [{"path": ["a", "b"]}, {"version": -1}, {"version": True}, {"columns": []}]
)
def test_bad_arguments(arguments):
    with pytest.raises(unskew.ConfigError, match=next(iter(arguments))):
        unskew.read_delta(**{"path": "t", **arguments})


def test_a_path_that_deltalake_would_unescape_is_refused():
    write_deltalake("t", TABLE)
    Path("t").rename("a%20b")
    write_deltalake("a b", TABLE[:0])
    with pytest.raises(unskew.InputError, match=r"a%20b' in '.*a b'; move the table"):
        unskew.read_delta("a%20b").count()


def test_deltalake_writes_a_data_set():
    doubled = unskew.from_arrow(TABLE).with_columns(n=N * 2)
    write_deltalake("t", doubled, partition_by="k")
    write_deltalake("t", unskew.read_delta("t").filter(K == "b"), mode="append")
    written = pa.table(DeltaTable("t").scan())
    assert sorted(written["n"].to_pylist()) == [0, 2, 4, 4, 6, 6, 8, 10]


def test_a_job_does_not_resume_once_the_log_has_changed_the_schema():
    def run():
        shares = unskew.read_delta("t").map(lambda row: 1 / (99 - row["n"]))
        shares.write_text("out", resume=True, split_size=64)

    write_deltalake("t", pa.table({"n": range(100)}))
    for _ in range(2):
        with pytest.raises(unskew.UserCodeError):
            run()
    DeltaTable("t").alter.add_columns(Field("late", "long"))
    with pytest.raises(unskew.ConfigError, match="arguments of its steps"):
        run()


def test_on_a_store(s3_port):
    store = BucketFolder(s3_port)
    write_deltalake("t", pa.table({"k": ["a b", "c"], "n": [0, 1]}), partition_by="k")
    for path in filter(Path.is_file, Path("t").rglob("*")):
        store.put(str(path), path.read_bytes())
    with proxy_to(s3_port) as proxy:
        table = unskew.read_delta(store.uri("t", proxy.port))
        assert table.filter(K == "a b").collect() == [{"k": "a b", "n": 0}]
        assert proxy.count("_delta_log/0+.json") and not proxy.count("k=c")
        proxy.fail(r"GET .*_delta_log/0+.json", 403)
        with pytest.raises(unskew.InputError, match="cannot read the Delta table") as refusal:
            table.collect()
    assert KEY not in str(refusal.value) and SECRET not in str(refusal.value)
