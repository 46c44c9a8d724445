"""A shuffle takes a Parquet key's dictionary codes as they are, which must change no result."""

from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unskew
from unskew.formats.parquet.inputs import open_parquet
from unskew.storage.listing import list_files

WORDS = ["", "a", "é", "a\0", "z" * 40, None, *(f"user-{number}" for number in range(30))]
ROWS = 3000
FILES = {
    "coded": (pa.string(), {}, True),
    "row groups": (pa.string(), {"row_group_size": 1000}, True),
    "large": (pa.large_string(), {}, True),
    "categories": (pa.dictionary(pa.int8(), pa.string()), {}, True),
    "plain": (pa.string(), {"use_dictionary": False}, False),
    "fallen back": (pa.string(), {"dictionary_pagesize_limit": 20, "write_batch_size": 50}, False),
}


@pytest.fixture
def folder(tmp_path):
    """Each file has the words in another order, and so gives them other codes."""
    for number, (name, (kind, options, _)) in enumerate(FILES.items()):
        keys = pa.array(Random(name).choices(WORDS, k=ROWS), kind)
        table = pa.table({"k": keys, "n": range(number * ROWS, (number + 1) * ROWS)})
        pq.write_table(table, tmp_path / f"{number} {name}.parquet", **options)
    return tmp_path


@pytest.mark.parametrize("name", FILES)
def test_only_a_column_that_is_all_codes_is_read_as_codes(folder, name):
    [path] = folder.glob(f"? {name}.parquet")
    [split] = open_parquet(list_files([str(path)])).splits(1 << 30, 1 << 30)
    reader = split.with_codes("k").reader(1 << 26)
    keys = [table["k"] for table in iter(lambda: reader.take(700), None)]
    assert {pa.types.is_dictionary(column.type) for column in keys} == {FILES[name][-1]}
    assert [key for column in keys for key in column.to_pylist()] == (
        pq.read_table(path)["k"].to_pylist()
    )


def _listed(group):
    return {"key": [group["k"][-1].as_py()], "all": [group["n"].to_pylist()]}


JOBS = {
    "SELECT k, k, list(n ORDER BY n) FROM t GROUP BY k": lambda t: t.map_groups("k", _listed),
    "SELECT k, k, list(n ORDER BY n DESC) FROM t GROUP BY k": lambda t: t.map_groups(
        "k", _listed, order_by=[("n", "descending")]
    ),
    "SELECT k, sum(n) FROM t GROUP BY k": lambda t: t.aggregate("k", total=("n", "sum")),
    "SELECT k, max(k) FROM t GROUP BY k": lambda t: t.aggregate("k", most=("k", "max")),
    "SELECT k, min(n) FROM t GROUP BY k": lambda t: t.distinct("k"),
    "SELECT * FROM t ORDER BY k DESC NULLS LAST, n": lambda t: t.sort("k", descending=True),
}


@pytest.mark.parametrize("query", JOBS)
@pytest.mark.parametrize("split_size", [None, "8KB"])
def test_files_with_other_codes_or_none_give_one_group_for_each_key(
    engine, folder, query, split_size
):
    result = JOBS[query](unskew.read_parquet(folder)).to_arrow(split_size=split_size)
    assert not any(map(pa.types.is_dictionary, result.schema.types))
    with duckdb.connect() as database:
        database.read_parquet(str(folder / "*.parquet")).create("t")
        expected = database.sql(query).fetchall()
    got = [tuple(row.values()) for row in result.to_pylist()]
    if "NULLS LAST" not in query:
        got, expected = sorted(got, key=repr), sorted(expected, key=repr)
    assert got == expected
