"""What a job brings along from Spark, where no Spark need be running."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import unskew
from unskew.errors import ConfigError

NOON = datetime(2024, 3, 9, 12)
SALES = pa.table(
    {"user": [1, 1], "ts": [NOON] * 2, "day": [NOON.date()] * 2, "paid": [Decimal("2.50"), None]}
)


@pytest.fixture(autouse=True)
def inline_engine():
    with unskew.Engine(workers=0):
        yield


def test_a_ddl_schema_gives_sparks_types_back_to_what_spark_wrote(tmp_path):
    def summary(group):
        return [{"N": len(group), "at": group["ts"].min(), "total": group["paid"][0]}]

    pq.write_table(SALES, tmp_path / "in", use_deprecated_int96_timestamps=True, store_schema=False)
    ddl = "user long, N INT, at timestamp, total decimal(18, 2)"
    results = unskew.read_parquet(tmp_path / "in").map_groups(
        "user", summary, format="pandas", schema=ddl
    )
    kinds = [pa.int64(), pa.int32(), pa.timestamp("us", "UTC"), pa.decimal128(18, 2)]
    assert results.schema.types == kinds
    at = NOON.replace(tzinfo=UTC)
    assert results.collect() == [{"user": 1, "N": 2, "at": at, "total": Decimal("2.50")}]


@pytest.mark.parametrize(
    ("ddl", "problem"),
    [
        ("a flot", "unexpected 'flot'"),
        ("a int b int", "unexpected 'b'"),
        ("a decimal(39, 2)", "unexpected '39'"),
        ("a array<int", "ends too soon"),
        ("", "ends too soon"),
        ("a int, a long", "'a' twice"),
    ],
)
def test_a_bad_ddl_schema_is_refused(ddl, problem):
    with pytest.raises(ConfigError, match=problem):
        unskew.from_arrow(SALES).map_batches(len, schema=ddl)


def test_a_function_that_takes_an_iterator_is_never_given_a_frame():
    def count(batches: Iterator[pd.DataFrame]):
        yield {"rows": sum(map(len, batches))}

    def keyed(key, batches: "Iterator[pd.DataFrame]"):
        return count(batches)

    sales = unskew.from_arrow(SALES)
    for fn in count, keyed:
        with pytest.raises(ConfigError, match="batches=True"):
            sales.map_groups("user", fn, format="pandas")
        counted = sales.map_groups("user", fn, format="pandas", batches=True)
        assert counted.collect() == [{"user": 1, "rows": 2}]
    with pytest.raises(ConfigError, match=r"fn\(iter\(\[batch\]\)\)"):
        sales.map_batches(count, format="pandas")
    counted = sales.map_batches(lambda batch: count(iter([batch])), format="pandas")
    assert sum(row["rows"] for row in counted.collect()) == 2


@pytest.mark.parametrize(
    ("habit", "remedy", "mended", "rows"),
    [
        ("user > 0", "an expression of pyarrow.compute", pc.field("user") > 0, 2),
        (pc.field("day") > "2024-03-01", "give a date", pc.field("day") > date(2024, 3, 1), 2),
        (pc.field("ts") > "2024-03-01", "a datetime", pc.field("ts") > datetime(2024, 3, 1), 2),
        (pc.field("paid") > 2, "as a Decimal", pc.field("paid") > Decimal(2), 1),
    ],
    ids=["text", "date", "timestamp", "decimal"],
)
def test_a_filter_in_the_manner_of_sql_is_told_its_remedy(habit, remedy, mended, rows):
    sales = unskew.from_arrow(SALES)
    with pytest.raises(ConfigError, match=remedy):
        sales.filter(habit).count()
    assert sales.filter(mended).count() == rows


def test_the_names_of_spark_lead_to_ours():
    with pytest.raises(AttributeError, match="use with_columns"):
        unskew.from_items([{"x": 1}]).withColumn("y", 2)
