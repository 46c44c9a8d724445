"""`read_csv` and `read_jsonl` in whole jobs."""

import gzip
import os
import time
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

import unskew
from unskew import ConfigError, InputError, UserCodeError

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_quoted_newlines_at_every_split_size(tmp_path, pack):
    text = b'k,v\n"a",1\n"c\nd\n",3\n"h",4\n'
    (tmp_path / "IN.CSV").write_bytes(pack(text))
    for size in range(1, len(text) + 1):
        table = unskew.read_csv(tmp_path).to_arrow(split_size=size)
        assert table.to_pydict() == {"k": ["a", "c\nd\n", "h"], "v": [1, 3, 4]}


def test_json_lines_at_many_split_sizes(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"v":1}\n\n{"v":2.5,"w":[1]}\n')
    for size in range(1, 28, 3):
        rows = unskew.read_jsonl(tmp_path).collect(split_size=size)
        assert rows == [{"v": 1, "w": None}, {"v": 2.5, "w": [1]}]


def test_columns_in_another_order(tmp_path):
    (tmp_path / "a.csv").write_text("k,v\nx,1\n")
    (tmp_path / "b.csv").write_text("v,k\n2,x\n")
    totals = unskew.read_csv(tmp_path).aggregate("k", total=("v", "sum"))
    assert totals.collect() == [{"k": "x", "total": 3}]


def test_what_was_written_reads_back(tmp_path):
    table = pa.table(
        {
            "text": [' a,"b"\r\n', None, "NA"],
            "whole": [2**63 - 1, None, -1],
            "real": [1.2345678901234568e17, None, 2.0],
            "flag": [True, None, False],
            "day": [date(2024, 2, 29), None, date(1, 1, 1)],
            "moment": [datetime(2024, 1, 2, 3, 4, 5, 6, UTC), None, None],
        }
    )
    unskew.from_arrow(table).write_csv(tmp_path / "csv")
    assert unskew.read_csv(tmp_path / "csv").to_arrow() == table
    unskew.from_arrow(table).write_jsonl(tmp_path / "json")
    assert unskew.read_jsonl(tmp_path / "json", types=table.schema).to_arrow() == table


def test_objects_come_back_from_json_lines_only_if_they_are_named(tmp_path):
    keys = unskew.from_arrow(pa.table({"k": [1, 2]}))
    models = keys.map_groups("k", lambda g: {"m": {len(g), "a"}}, schema={"m": object})
    models.write_jsonl(tmp_path / "out")
    rows = unskew.read_jsonl(tmp_path / "out", objects="m").collect()
    assert rows == [{"k": 1, "m": {1, "a"}}, {"k": 2, "m": {1, "a"}}]
    assert isinstance(unskew.read_jsonl(tmp_path / "out").collect()[0]["m"], str)


def test_json_arrays_are_lists_in_pandas(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"k":1,"tags":[1,2]}\n{"k":1,"tags":[3,4]}\n')
    rows = unskew.read_jsonl(tmp_path, include_path=True)
    joined = rows.map_groups("k", lambda g: {"all": str(g.tags.sum())}, format="pandas")
    assert joined.collect() == [{"k": 1, "all": "[1, 2, 3, 4]"}]


def test_a_slow_function_shares_a_small_file(tmp_path):
    def slow(row):
        time.sleep(0.015)
        return row["n"], os.getpid()

    (tmp_path / "in.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(200)))
    numbers, workers = zip(*unskew.read_csv(tmp_path).map(slow).collect(), strict=True)
    assert numbers == tuple(range(200))
    assert len(set(workers)) > 1


def test_an_error_in_user_code_names_the_line(tmp_path):
    (tmp_path / "in.csv").write_text('k,v\n"a\nb",1\nc,0\nd,1\n')
    with pytest.raises(UserCodeError, match=r"in.csv', line 4"):
        unskew.read_csv(tmp_path).map(lambda row: 1 / row["v"]).collect()


def test_limit_does_not_meet_a_later_error(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n2\nx\n")
    numbers = unskew.read_csv(tmp_path, types=int)
    assert numbers.limit(2).collect() == [{"n": 1}, {"n": 2}]
    with pytest.raises(InputError, match="line 4"):
        numbers.collect()


def test_empty_files_are_an_empty_table(tmp_path):
    (tmp_path / "in").write_text("")
    assert unskew.read_csv(tmp_path).collect() == unskew.read_jsonl(tmp_path).collect() == []


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"delimiter": '"'},
        {"quote": ""},
        {"comment": "//"},
        {"comment": ","},
        {"escape": "\\", "quote": None},
        {"types": {"a": "number"}},
        {"types": {0: int}},
        {"nulls": [None]},
        {"skip_rows": -1},
        {"names": ["a", "a"]},
        {"decimal": "comma"},
        {"date_format": "dd/mm/yyyy"},
        {"ragged": True},
        {"encoding": "utf-9"},
        {"encoding": None},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(ConfigError, match=next(iter(options))[:4]):
        unskew.read_csv("missing.csv", **options)


def test_a_type_that_the_format_cannot_hold_is_refused_at_once():
    with pytest.raises(ConfigError, match="cannot be read as list"):
        unskew.read_csv("missing.csv", types=pa.list_(pa.int8()))
    with pytest.raises(ConfigError, match="cannot be read as map"):
        unskew.read_jsonl("missing.jsonl", types={"m": pa.map_(pa.string(), pa.int8())})


@pytest.mark.parametrize(
    ("read", "text"), [(unskew.read_csv, "v\n1\n2\n"), (unskew.read_jsonl, '{"v":1}\n{"v":2}\n')]
)
def test_folders_named_for_a_column_read_as_one(tmp_path, read, text):
    root = tmp_path / "run=3"
    for folder in "year=2023/id=007/v=9", "year=2024/id=__HIVE_DEFAULT_PARTITION__":
        (root / folder).mkdir(parents=True)
        (root / folder / "part").write_text(text)
    assert read(root).to_arrow(split_size=3).to_pydict() == {
        "v": [1, 2, 1, 2],
        "year": [2023, 2023, 2024, 2024],
        "id": ["007", "007", None, None],
    }
    typed = read(root, types={"YEAR": str}, include_path=True)
    assert typed.schema.names == ["v", "year", "id", "path"]
    assert typed.select("year").limit(1).collect() == [{"year": "2023"}]
    with pytest.raises(InputError, match="folder where 'year' is '2023'"):
        read(root, types={"year": bool}).collect()
