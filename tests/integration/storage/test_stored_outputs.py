"""Outputs that release 0.1.0 wrote, in version 1 of each format, still open and can be replaced."""

import shutil

import pyarrow as pa
import pytest

import unskew
from tests.support.paths import FIXTURES
from tests.support.processes import names_in, output_of
from unskew.reporting.loading import load_report
from unskew.reporting.page import page_of
from unskew.reporting.text import text_of

pytestmark = pytest.mark.usefixtures("engine")

STORED = FIXTURES / "outputs-v1"


def test_their_parts_are_read():
    assert unskew.read_text(STORED / "text").collect() == ["a\t50", "b\t1"]
    table = unskew.read_parquet(STORED / "parquet")
    assert table.collect() == [{"year": 2023, "n": 1}, {"year": 2024, "n": 2}]
    assert table.schema.field("year").type == pa.int16()


def test_their_reports_are_shown():
    report = load_report(str(STORED / "text"))
    assert "hottest keys: 'a' 98.0%" in text_of(report)
    assert "reduce_by_key" in page_of(report)


@pytest.mark.parametrize("kind", ["text", "parquet"])
def test_they_are_replaced(tmp_path, kind):
    shutil.copytree(STORED / kind, out := tmp_path / "out")
    unskew.from_items(["new"]).write_text(out, overwrite=True)
    assert names_in(out) == ["_SUCCESS", "_report.json", "part-00000"]
    assert (output_of(out), names_in(tmp_path)) == (b"new\n", ["out"])
