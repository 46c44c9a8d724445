"""JSON Lines: splits, cuts, and fields that come late or change."""

import gzip
import json
import math
from datetime import date
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from tests.support.delimited_splits import rows_of, rows_under_cuts, saved, splits_of
from unskew import InputError
from unskew.formats.delimited import inputs
from unskew.formats.jsonl.inputs import open_jsonl


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def read(tmp_path):
    return lambda *contents, **options: rows_of(open_jsonl(saved(tmp_path, *contents), **options))


@pytest.fixture
def read_late(read, monkeypatch):
    """The last row of 31, which is beyond the sample."""
    for name, size in {"_WHOLE_SAMPLE_SIZE": 0, "_HEADS_SIZE": 100, "_WINDOWS": 0}.items():
        monkeypatch.setattr(inputs, name, size)
    return lambda usual, late, **options: read(f"{usual}\n" * 30 + late, **options)[-1]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_split_size_gives_the_same_rows(tmp_path, pack):
    text = '\ufeff{"k":"é\\n","v":1}\r\n\r\n \t\n {"v":2}\n{}\n\ufeff{"k":"\\"","v":4}'
    rows = [{"k": k, "v": v} for k, v in [("é\n", 1), (None, 2), (None, None), ('"', 4)]]
    source = open_jsonl(saved(tmp_path, pack(text.encode())))
    for size in range(1, len(text) + 8):
        assert rows_of(source, size) == rows_of(source, size, tmp_path) == rows


@pytest.mark.parametrize("seed", range(4))
def test_head_and_tail_give_the_rows_of_the_whole(tmp_path, seed):
    random, cuts = Random(seed), []
    records = [{"n": n, "text": "é\u2028" * random.randrange(150)} for n in range(500)]
    packed = gzip.compress(jsonl(records[400:]).encode())
    source = open_jsonl(saved(tmp_path, "\ufeff" + jsonl(records[:400]), "", packed))
    for size, scratch in (1 << 30, None), (1000, tmp_path):
        splits = splits_of(source, size, scratch)
        assert [row for one in splits for row in rows_under_cuts(one, random, cuts)] == records
    assert len(cuts) > 10


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["2024-01-31", "2024-01-31T10:00:00"], "string"),
        ([1, 2**63 - 1, -(2**63), None], "int64"),
        ([1, 0.5, 1e300, 2**53], "double"),
        ([1, 12345678901234567890], "decimal128(38, 0)"),
        ([None, True], "bool"),
        ([None], "string"),
        ([[], [None, None], None], "list<item: string>"),
        ([[1], [0.5]], "list<item: double>"),
        ([{"a": None}, {"a": [{"b": 2**60}]}], "struct<a: list<item: struct<b: int64>>>"),
    ],
)
def test_inferred_types_change_no_value(tmp_path, values, kind):
    records = [{"v": value} for value in values]
    source = open_jsonl(saved(tmp_path, jsonl(records)))
    assert (str(source.schema.types[0]), rows_of(source)) == (kind, records)


def test_a_small_input_is_sampled_whole(read):
    rows = read(jsonl([{"a": 1, "s": {}}] * 30_000 + [{"a": 0.5, "b": "x", "s": {"t": 1}}]))
    assert rows[0] == {"a": 1, "s": {"t": None}, "b": None}
    assert rows[-1] == {"a": 0.5, "s": {"t": 1}, "b": "x"}


def test_names_match_regardless_of_case_unless_a_record_has_both(read):
    assert read('{" Key ":1}', '{"KEY":2}', types={"key": str}) == [{"Key": "1"}, {"Key": "2"}]
    assert read('{"a":1,"A":2}\n{"A":3}') == [{"a": 1, "A": 2}, {"a": None, "A": 3}]


@pytest.mark.parametrize(
    ("usual", "late", "named"),
    [
        ('{"v":1}', '{"v":"x"}', "'v' has the value \"x\""),
        ('{"v":1}', '{"v":1.5}', "'v' has the value 1.5.*float"),
        ('{"v":1}', '{"v":12345678901234567890}', "'v' has the value 12345678901234567890"),
        ('{"v":1}', '{"v":1,"w":2}', "'w', with the value 2"),
        ('{"v":"x"}', '{"v":1}', "'v' has the value 1"),
        ('{"v":null}', '{"v":[1]}', r"'v' has the value \[1\]"),
        ('{"v":0.5}', '{"v":9007199254740993}', "'v' has the value 9007199254740993"),
        ('{"v":[{"a":0.5}]}', '{"v":[{"a":-9007199254740993}]}', "'v.*a' has the value -9007"),
        ('{"v":{"a":1}}', '{"v":{"b":1}}', "'v.b' has the value 1"),
        ('{"v":12345678901234567890}', '{"v":"007"}', "'v' has the value \"007\""),
    ],
)
def test_a_late_change_is_named_and_types_settles_it(read_late, usual, late, named):
    with pytest.raises(InputError, match=f"0.txt', line 31: the field {named}.*"):
        read_late(usual, late)
    row = read_late(usual, late, types={"v": str, "w": str})
    for name, value in json.loads(late).items():
        assert (row[name] if isinstance(value, str) else json.loads(row[name])) == value


def test_a_late_change_that_loses_nothing_is_read(read_late):
    assert read_late('{"v":1}', '{"V":2.0,"w":null}') == {"v": 2}
    assert read_late('{"v":null}', '{"v":"x"}') == {"v": "x"}


@pytest.mark.parametrize("second", ['"x"', "[1]", "true", "0.5", "1" * 39])
def test_a_field_that_changes_within_the_sample_is_named(read, second):
    with pytest.raises(InputError, match=r"line 2: the field 'v'.*types=\{'v': "):
        read(f'{{"v":{2**60}}}\n{{"v":{second}}}\n')


@pytest.mark.parametrize(
    ("kind", "texts", "values"),
    [
        (str, ["1.50", "true", '{"a": [1e3]}', "null"], ["1.50", "true", '{"a":[1e3]}', None]),
        (int, ['"007"', "2.0", "3"], [7, 2, 3]),
        (float, ['"1.5"', "9007199254740993"], [1.5, 2**53]),
        (date, ['"2024-01-31"'], [date(2024, 1, 31)]),
        (pa.decimal128(22, 2), ["12345678901234567890.10"], [Decimal("12345678901234567890.1")]),
        (pa.list_(pa.string()), ['[1, "a"]'], [["1", "a"]]),
    ],
)
def test_declared_types(read, kind, texts, values):
    rows = read("".join(f'{{"v":{text}}}\n' for text in texts), types=kind)
    assert [row["v"] for row in rows] == values


@pytest.mark.parametrize(("kind", "text"), [("int8", "300"), (date, '"soon"'), (bool, "1")])
def test_a_value_that_does_not_fit_its_declared_type_is_named(read, kind, text):
    with pytest.raises(InputError, match=f"line 2: the field 'v' has the value {text}"):
        read(f'{{"v":null}}\n{{"v":{text}}}\n', types={"v": kind})


BAD_LINES = ["null", "[1]", '{"v":', '{"v":\n"x"}', "{} {}", '{"v":"x","v":"y"}', '{"v":"\\ud800"}']


@pytest.mark.parametrize(
    "line", [*BAD_LINES, '{"v":' + "[" * 5000], ids=lambda value: repr(value)[:24]
)
def test_a_line_that_is_not_one_object_is_named(read_late, line):
    with pytest.raises(InputError, match=r"0.txt', line 31: "):
        read_late('{"v":"x"}', line)
    with pytest.raises(InputError, match=r"0.txt', line 1: "):
        read_late(line, "")


def test_a_split_that_starts_with_null_does_not_crash_arrow(tmp_path, read_late):
    read_late('{"v":1}', "")
    source = open_jsonl(saved(tmp_path, '{"v":1}\n' * 30 + "null\n"))
    with pytest.raises(InputError, match="line 31: 'null' is not an object"):
        rows_of(source, 240)


def test_objects_used_as_maps_are_refused_quickly(read):
    text = jsonl({"counts": {f"word{n}": n}} for n in range(5000))
    with pytest.raises(InputError, match=r"limit of 2000 fields.*types={'counts': str}"):
        read(text)
    assert read(text, types={"counts": str})[-1] == {"counts": '{"word4999":4999}'}


def test_encodings(read):
    with pytest.raises(InputError, match=r"line 2: not valid utf-8.*`encoding`"):
        read(b'{"v":"a"}\n{"v":"\xe9"}\n')
    for encoding in "latin-1", "utf-16":
        assert read('{"v":"é"}\n'.encode(encoding), encoding=encoding) == [{"v": "é"}]


def test_the_path_column_and_selection(tmp_path):
    files = saved(tmp_path, '{"a":1,"b":2}')
    source = open_jsonl(files, include_path=True)
    assert rows_of(source.only(["b", "path"])) == [{"b": 2, "path": files[0].name}]
    assert rows_of(source.only(["path"])) == [{"path": files[0].name}]


def test_records_without_any_field_are_not_lost_silently(read):
    assert read("", "\n") == []
    with pytest.raises(InputError, match=r"line 1: .*`types`"):
        read("{}\n{}\n")
    assert read("{}\n{}\n", types={"v": int}) == [{"v": None}] * 2


@pytest.mark.parametrize("line", [r'{"v":"a\ud83d"}', r'{"v":"\udc00"}', r'{"\ud83d":"a"}'])
def test_half_a_surrogate_pair_is_named_or_replaced(read, line):
    text = '{"v":"\\ud83d\\ude00"}\n' + line
    with pytest.raises(InputError, match=r"line 2: '\\ud.*`errors`"):
        read(text)
    whole, mended = read(text, errors="replace")
    assert whole["v"] == "\U0001f600"
    assert "\ufffd" in str(mended)


def test_nan_and_infinity_as_python_writes_them(tmp_path):
    records = [
        {"a": math.nan, "b": {"c": [0.1, -math.inf]}},
        {"a": math.inf, "b": None},
        {"a": 2.0, "b": {"c": [None]}},
    ]
    text = "\n".join(map(json.dumps, records))
    assert repr(rows_of(open_jsonl(saved(tmp_path, text)))) == repr(records)
    with pytest.raises(InputError, match=r"line 1: .*1e999"):
        rows_of(open_jsonl(saved(tmp_path, '{"a": 1e999}')))
