"""Files with no rows give no rows, whatever the later steps name."""

import gzip

import pyarrow as pa
import pytest

import unskew
from unskew import ConfigError
from unskew.formats.delimited import inputs

pytestmark = pytest.mark.usefixtures("engine")

EMPTY = {
    "no lines": (unskew.read_jsonl, b"", {}),
    "blank lines, packed": (unskew.read_jsonl, gzip.compress(b"\n \r\n"), {"include_path": True}),
    "some types": (unskew.read_jsonl, b"\n", {"types": {"k": str}}),
    "no header": (unskew.read_csv, b"\xef\xbb\xbf\n", {}),
    "only comments": (unskew.read_csv, gzip.compress(b"# none\n"), {"comment": "#"}),
    "only a header": (unskew.read_csv, b"k,v\n", {}),
    "only names": (unskew.read_csv, b"", {"names": ["k", "v"]}),
}


@pytest.fixture(params=EMPTY)
def empty_table(request, tmp_path):
    read, content, options = EMPTY[request.param]
    (tmp_path / "log").write_bytes(content)
    return read(tmp_path / "log", **options)


def test_any_step_gives_no_rows(empty_table):
    other = unskew.from_arrow(pa.table({"k": ["a"], "v": [1]}))
    for job in (
        empty_table.aggregate("k", total=("v", "sum"), mean=("v", "mean")),
        empty_table.select("k", "v").sort("v").distinct().limit(1),
        empty_table.map_groups("k", lambda group: group, order_by="v"),
        empty_table.filter(bool).cache().aggregate("k", most=("v", "max")),
        empty_table.join(other, on="k", suffix="_2"),
    ):
        assert job.collect() == []
    assert empty_table.aggregate([], n="count", total=("v", "sum")).collect() == [
        {"n": 0, "total": None}
    ]
    assert other.join(empty_table, on="k", how="left", suffix="_2").select("k").collect() == [
        {"k": "a"}
    ]
    assert empty_table.union(other).select("k", "v").collect() == [{"k": "a", "v": 1}]


def test_it_can_be_written_and_read_again(empty_table, tmp_path):
    for kind in "csv", "jsonl", "parquet":
        getattr(empty_table, f"write_{kind}")(tmp_path / kind, partition_by="k")
        assert getattr(unskew, f"read_{kind}")(tmp_path / kind).collect() == []


def test_a_header_still_says_which_columns_there_are(tmp_path):
    (tmp_path / "log").write_text("k,v\n")
    with pytest.raises(ConfigError, match="'w'"):
        unskew.read_csv(tmp_path).select("w").collect()


@pytest.mark.parametrize(
    ("read", "blank", "row"),
    [(unskew.read_csv, "v\n\n", "v\n1\n"), (unskew.read_jsonl, "\n", '{"v":1}')],
)
def test_a_row_is_found_among_more_blank_files_than_are_sampled(
    tmp_path, monkeypatch, read, blank, row
):
    monkeypatch.setattr(inputs, "_WHOLE_SAMPLE_FILES", 2)
    for number in range(5):
        (tmp_path / f"{number:04}").write_text(row if number == 1 else blank)
    assert read(tmp_path).collect() == [{"v": 1}]


def test_counting_rows_uses_no_column(tmp_path):
    (tmp_path / "in.csv").write_text("ambiguous\n1/2/2024\n")
    assert unskew.read_csv(tmp_path).aggregate([], n="count").collect() == [{"n": 1}]
