"""JSON with no schema: each line's own value in, and dict records out as they are."""

import codecs
import gzip
import json
import math
import random
import time
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unskew
from tests.support.failing import rejects_in
from tests.support.processes import is_alone, output_of, printed_by
from unskew import ConfigError, InputError, RecordError

RUNS_ON_RAY = True

TEXTS = ["", "é", "a,b]}", 'say "[', "back\\", '\\"', "line\nbreak", "\u2028\x85", "\b\f\\b", "😀"]
SCALARS = [None, True, 0, -7, 2**64, -(10**40), 0.1, 1.0, 1e300, 5e-324, *TEXTS]


def random_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice(SCALARS)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {rng.choice(TEXTS): item for item in items}


def random_documents(count):
    rng = random.Random(count)
    return [{"n": n, rng.choice(TEXTS): random_value(rng)} for n in range(count)]


def documents_in(path, **options):
    return unskew.read_jsonl(path, typed=False, **options)


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n \n\n"])
def test_each_line_gives_its_own_value(engine, ending, tmp_path):
    rng = random.Random(1)
    values = [[1, 2], *(random_value(rng) for _ in range(500))]
    lines = (json.dumps(value, ensure_ascii=rng.random() < 0.5) for value in values)
    path = saved(tmp_path / "in", "\ufeff" + ending.join(lines))
    assert repr(documents_in(path).collect(split_size=700)) == repr(values)


def test_what_python_writes_beyond_json_is_read(engine, tmp_path):
    path = saved(tmp_path / "in", json.dumps({"x": [math.nan, -math.inf], "cut": "a\ud83d"}))
    assert repr(documents_in(path).collect()) == "[{'x': [nan, -inf], 'cut': 'a\\ud83d'}]"
    [(name, mended)] = documents_in(path, errors="replace", include_path=True).collect()
    assert (name, mended["cut"]) == (str(path), "a\ufffd")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("text", ['{"a":"Ã©"}\n{"a":1}', '[\n{"a":"Ã©"},{"a":1}]'])
def test_other_encodings(engine, encoding, text, tmp_path):
    path = saved(tmp_path / "in", text.encode(encoding))
    assert documents_in(path, encoding=encoding).collect() == [{"a": "Ã©"}, {"a": 1}]


@pytest.mark.parametrize("line", [b"1 2", b'{"a":\n1}', b'"\xff"', b"1e999", b"[" * 5000])
def test_a_bad_line_is_named(engine, line, tmp_path):
    path = saved(tmp_path / "in", b"1\n\n" + line + b"\n4\n")
    assert documents_in(path).limit(1).collect() == [1]
    with pytest.raises(InputError) as raised:
        documents_in(path).collect()
    assert (raised.value.path, raised.value.line) == (str(path), 3)


@pytest.mark.parametrize("text", ["{} {}\n", '{"a":\n{}} {}\n', '{"a":{}\n} {}\n', '{"a":\r1}\n'])
def test_objects_that_are_not_one_to_a_line_are_refused(engine, text, tmp_path):
    with pytest.raises(InputError, match="line 2: "):
        documents_in(saved(tmp_path / "in", "{}\n" + text)).collect()


def test_bad_lines_are_rejected_once_while_tasks_are_cut(engine, tmp_path):
    lines = [{7: f"{{{n}", 8: "{", 9: ""}.get(n % 50, str(n)) for n in range(1500)]
    path = saved(tmp_path / "in", "\n".join(lines))

    def slow_at_first(n):
        time.sleep(0.01 if is_alone(tmp_path) else 0.001 * (n < 500))
        return 1 / (n - 1010)

    job = documents_in(path).filter(slow_at_first)
    report = job.write_text(tmp_path / "out", rejects=tmp_path / "bad", split_size="1MB").report
    assert report.to_dict()["steals"]
    kept = [line for line in lines if line.isdigit() and line != "1010"]
    assert unskew.read_text(tmp_path / "out").collect() == kept
    bad = [(n, line) for n, line in enumerate(lines, 1) if line.startswith("{")]
    rejects = rejects_in(tmp_path / "bad")
    assert [(each["line"], each["record"]) for each in rejects] == [(1011, 1010), *bad]
    assert {(each["step"], each["path"]) for each in rejects[1:]} == {("read_jsonl", str(path))}


def test_types_are_refused_without_a_table():
    with pytest.raises(ConfigError, match="typed=False"):
        documents_in("in", types={"n": int})


@pytest.mark.parametrize("pack", [bytes, gzip.compress, codecs.BOM_UTF8.__add__])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_that_is_one_array_gives_its_elements(engine, indent, pack, tmp_path):
    values = random_documents(6000)
    saved(tmp_path / "a.json", pack(json.dumps(values, indent=indent).encode()))
    saved(tmp_path / "b.json", " [\r\n] ")
    saved(tmp_path / "c.jsonl", '{"n": -1}')
    assert documents_in(tmp_path).collect(split_size=50_000) == [*values, {"n": -1}]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects_is_a_table(engine, indent, tmp_path):
    rows = [{"n": n, "text": TEXTS[n % 10], "list": [n]} for n in range(5000)]
    path = saved(tmp_path / "in.jsonl", json.dumps(rows, indent=indent))
    assert unskew.read_jsonl(path).collect(split_size=50_000) == rows


def test_lines_that_are_lists_stay_lists(engine, tmp_path):
    saved(tmp_path / "a.json", "[1, 2]\n[3]\n")
    saved(tmp_path / "b.jsonl.gz", gzip.compress(b"[4, 5]\n"))
    assert documents_in(tmp_path).collect() == [[1, 2], [3], [4, 5]]


@pytest.mark.parametrize("typed", [True, False])
def test_a_bad_element_is_rejected_with_its_line(engine, typed, tmp_path):
    path = saved(tmp_path / "in", '\n[\n{"n":\n1},\n\n{"n": x\n},\n{"n": 3}\n]\n')
    job = unskew.read_jsonl(path, typed=typed)
    assert job.collect(rejects=tmp_path / "bad", max_rejects=1) == [{"n": 1}, {"n": 3}]
    assert [each["line"] for each in rejects_in(tmp_path / "bad")] == [6]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[1,\n2", "never closed"),
        ("[1,\n,2]", "comma"),
        ("[1,\n2] 3", "more follows"),
        ('[1,\n"a\n"]', "string"),
        ("[1,\n2}", "brace"),
    ],
)
def test_a_damaged_array_is_refused(engine, text, problem, tmp_path):
    with pytest.raises(InputError, match=f"line 2: .*{problem}"):
        documents_in(saved(tmp_path / "in", text)).collect()


def test_documents_pass_through_unchanged(engine, tmp_path):
    documents = [{}, {"\ud83d": ["\ude00é", 1e20]}, *random_documents(2000)]
    path = saved(tmp_path / "in", "\n".join(map(json.dumps, documents)))
    documents_in(path).write_jsonl(tmp_path / "out")
    parts = sorted((tmp_path / "out").glob("part-*.jsonl"))
    lines = [line for part in parts for line in part.read_text().splitlines()]
    assert repr(list(map(json.loads, lines))) == repr(documents)


def spelled_values():
    rng, zone = random.Random(0), timezone(timedelta(hours=2))

    @dataclass
    class Visit:
        day: date

    return [
        *(round(rng.uniform(-10, 10), n % 17) * 10.0 ** (n % 40 - 20) for n in range(200)),
        *(1e10, 1e-5, 1e-6, 9.9e-7, -0.0, math.nan, math.inf, 1e300, *TEXTS, "\x1f\x7f\u2029"),
        *(b"ab\xff", bytearray(b"a"), UUID(int=5), HTTPStatus.OK, (1, 2), {3}, Counter("aab")),
        *(date(1, 2, 3), datetime(2024, 1, 2), datetime(2024, 1, 2, 1, 4, 5, 6, zone)),
        *(datetime(2024, 1, 2, 3).time(), timedelta(-1, 2, 3)),
        *map(Decimal, ["1.50", "1E+3", "-1E-9"]),
        *(namedtuple("Point", "x y")(1, 2e10), [Visit(date(2024, 1, 2))], pa.scalar(3)),
        *(np.float16(0.1), np.float32(0.1), np.float32(3e12), np.float64(2), np.float32("nan")),
        *(np.int8(3), np.bool_(1), np.str_("x"), np.timedelta64(5, "s"), np.array(3)),
        *(np.datetime64("2024-01-02", unit) for unit in ("M", "W", "D", "h", "m", "s", "ms", "ns")),
        *(*(np.timedelta64(5, unit) for unit in "WDhm"), {"é".encode(): 1}),
        *(np.datetime64("NaT", "ns"), np.array([0.1, 2], "f4"), np.array([[1, 2]])),
        *(np.ma.array([0.5, 2], "f4", mask=[0, 1]), np.array(["2024-01-02"], "M8[s]")),
        *(pd.Timestamp("2024-01-02"), pd.Timestamp(1, tz="Asia/Tokyo"), pd.Timedelta(1)),
        *(pd.NA, pd.NaT, pd.Period("2024-01"), pd.Interval(0, 10), pd.array([1, None])),
    ]


def test_a_record_is_spelled_as_its_row_would_be(tmp_path):
    record = {f"v{n}": value for n, value in enumerate(spelled_values())} | {7: 1}
    records = unskew.from_items([0]).map(lambda _: record)
    with unskew.Engine(workers=0):
        records.write_jsonl(tmp_path / "record")
        records.map_batches(lambda rows: rows).write_jsonl(tmp_path / "row")
    assert output_of(tmp_path / "record").split(b",") == output_of(tmp_path / "row").split(b",")


@pytest.mark.parametrize(
    ("record", "problem"),
    [(("a", 1), "got the tuple"), ({"a": [1j]}, "the complex"), ({1: 1, "1": 2}, "same as text")],
)
def test_what_json_cannot_hold_is_refused(engine, record, problem, tmp_path):
    with pytest.raises(RecordError, match=problem):
        unskew.from_items([record]).write_jsonl(tmp_path / "out")


def test_durations_in_two_units_are_not_written_as_bare_counts(tmp_path):
    records = [{"took": timedelta(seconds=1)}, {"took": pd.Timedelta(1, "s").as_unit("ns")}]
    with unskew.Engine(workers=0):
        data = unskew.from_items([0]).flat_map(lambda _: records)
        with pytest.raises(RecordError, match="'took' has durations in both us and ns"):
            data.write_jsonl(tmp_path / "out")
        data.write_jsonl(tmp_path / "out", schema={"took": pa.duration("ms")})
    assert output_of(tmp_path / "out") == b'{"took":1000}\n' * 2


def test_two_tasks_may_not_write_one_field_in_two_units(engine, tmp_path):
    fine, coarse = (unskew.from_items([{"took": np.timedelta64(1, u)}]) for u in ("ns", "s"))
    with pytest.raises(RecordError, match="'took' has durations in both"):
        fine.union(coarse).write_jsonl(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_schema_still_makes_columns(engine, tmp_path):
    unskew.from_items([{"a": 1}]).write_jsonl(tmp_path / "out", schema={"a": float, "b": str})
    assert output_of(tmp_path / "out") == b'{"a":1.0,"b":null}\n'


def test_partitioned_documents_gain_no_keys(engine, tmp_path):
    days = [{"Day": date(2024, 1, 2), "a": 2**70}, {"a": "text"}, {"Day": date(2024, 1, 2)}]
    unskew.from_items(days).write_jsonl(tmp_path / "out", partition_by="day", compression="gzip")
    found = {day.name: documents_in(day).collect() for day in (tmp_path / "out").glob("*=*")}
    assert found == {
        "Day=2024-01-02": [{"Day": "2024-01-02", "a": 2**70}, {"Day": "2024-01-02"}],
        "Day=__HIVE_DEFAULT_PARTITION__": [{"a": "text"}],
    }
    with pytest.raises(ConfigError, match="'dya', which no record has"):
        unskew.from_items(days).write_jsonl(tmp_path / "other", partition_by="dya")


def test_partitions_of_documents_are_replaced_whatever_their_fields(engine, tmp_path):
    options = {"partition_by": "day", "mode": "replace_partitions", "compression": "zstd"}
    for records in [], [{"day": 1, "a": 1}, {"day": 2, "a": 2}], [{"day": 2, "b": "new"}]:
        unskew.from_items(records).write_jsonl(tmp_path / "out", **options)
    assert documents_in(tmp_path / "out").collect() == [{"day": 1, "a": 1}, {"day": 2, "b": "new"}]


@pytest.mark.parametrize("words", [300, 3000])
def test_word_counts_are_a_map_or_an_error_in_a_table(engine, words, tmp_path):
    records = [{"counts": Counter(f"w{n}-{w}" for w in range(words))} for n in range(10)]
    data = unskew.from_items(records)
    with pytest.raises(RecordError, match="make it a map"):
        data.write_parquet(tmp_path / "out")
    data.write_parquet(tmp_path / "out", schema={"counts": pa.map_(pa.string(), pa.int64())})
    rows = unskew.read_parquet(tmp_path / "out").collect()
    assert [dict(row["counts"]) for row in rows] == [record["counts"] for record in records]


def test_a_map_changes_no_value(engine):
    def table_of(*counts):
        rows = unskew.from_arrow(pa.table({"n": [0]}))
        schema = {"c": pa.map_(pa.string(), pa.int64())}
        return rows.map_batches(lambda _: [{"c": c} for c in counts], schema=schema).to_arrow()

    found = table_of({"a": 2.0, "b": None}, None, {})["c"].to_pylist()
    assert found == [[("a", 2), ("b", None)], None, []]
    with pytest.raises(RecordError, match=r"1\.5"):
        table_of({"a": 1.5})


def test_a_job_on_documents_loads_no_arrow(tmp_path):
    saved(tmp_path / "in", '[{"n": 1}, {"n": 2}]')
    source = """
        import sys, unskew
        documents = unskew.read_jsonl("in", typed=False)
        with unskew.Engine(workers=0):
            documents.write_jsonl("out", compression="gzip", parts=2)
        print(documents.map(lambda _: "pyarrow" in sys.modules).collect(), "pyarrow" in sys.modules)
    """
    assert printed_by(tmp_path, source).strip() == "[False, False] False"
