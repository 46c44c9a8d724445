import csv
import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from unskew.errors import ConfigError, OutputError, RecordError, StorageError
from unskew.formats.arrow.outputs import Part, empty_part, write_tables
from unskew.formats.arrow.partition_writer import by_folder
from unskew.formats.csv.outputs import CsvOutput
from unskew.formats.jsonl.outputs import JsonlOutput
from unskew.formats.parquet.inputs import open_parquet
from unskew.formats.parquet.outputs import ParquetOutput
from unskew.storage.listing import list_files
from unskew.storage.output_kinds import open_output
from unskew.storage.parts import table_parts

MB = 1 << 20
FORMS = [CsvOutput(), JsonlOutput(), ParquetOutput()]
AWKWARD = ["", None, 'a"b', "a,b;c", " a ", "a\nb", "a\r\nb", "\\", "é\u2028\0\x1f\t", "NA", "007"]
MOMENT = datetime(1890, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
FLAT = pa.table(
    {
        "int": pa.array([-(2**63), None]),
        "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "bool": [True, None],
        "decimal": pa.array([Decimal("0.00000001"), None], pa.decimal128(30, 10)),
        "date": [date(1, 2, 3), None],
        "nanos": pa.array([1, None], pa.timestamp("ns")),
        "seconds": pa.array([1, None], pa.timestamp("s")),
        "zoned": pa.array([MOMENT, None], pa.timestamp("us", "Europe/Amsterdam")),
        "text": ["002272", None],
    }
)

every_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: form.suffix)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def paths_in(folder):
    subfolder = tempfile.mkdtemp(dir=folder)
    return (os.path.join(subfolder, str(number)) for number in count()).__next__


def publish(out, table, form, partition_by=(), tasks=1, memory=MB, overwrite=False):
    """As a job does, with some tasks that each take a stretch of the rows."""
    form.check(table.schema, partition_by)
    output, step = open_output(str(out), overwrite, []), -(-len(table) // tasks)
    with output.staged() as staging:
        new_path, parts = paths_in(staging), []
        for task in range(tasks):
            tables = iter([table.slice(task * step, step)])
            parts += write_tables(tables, form, table.schema, partition_by, new_path, memory)
        assert sum(part.rows for part in parts) == len(table)
        if not parts:
            parts = [Part("", new_path(), 0)]
            Path(parts[0].path).write_bytes(empty_part(form, table.schema))
        output.prepare(staging, table_parts(parts, form.suffix), '{"version": 1}')
        output.publish(staging)
    return out


def text_of(out, table, form):
    return (publish(out, table, form) / f"part-00000{form.suffix}").read_bytes().decode()


def read_back(path):
    source = open_parquet(list_files([str(path)]))
    readers = [split.reader(MB) for split in source.splits(MB, MB)]
    tables = [
        table for reader in readers for table in iter(lambda reader=reader: reader.take(MB), None)
    ]
    return pa.concat_tables(tables) if tables else source.schema.empty_table()


def read_csv(out, schema, delimiter=","):
    return pyarrow.csv.read_csv(
        out / "part-00000.csv",
        parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


def names_in(out):
    return sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize("delimiter", ",;\t .-1")
def test_csv_holds_every_value_exactly(tmp_path, delimiter):
    texts = pa.table({'a "b",\nc': AWKWARD, "n": range(len(AWKWARD))})
    flat = FLAT.append_column("n", [[1, 2]])
    for name, table in ("flat", flat), ("texts", texts):
        out = publish(tmp_path / name, table, CsvOutput(delimiter))
        assert read_csv(out, table.schema, delimiter) == table


def test_floats_keep_their_bits_and_stay_floats(tmp_path):
    noise = np.frombuffer(np.random.default_rng(0).bytes(80_000), np.float64)
    floats = [1.0, -0.0, 1e22, 5e-324, 123456789.0, *noise[np.isfinite(noise)].tolist()]
    for form, parse in (CsvOutput(), json.loads), (JsonlOutput(), lambda x: json.loads(x)["x"]):
        lines = text_of(tmp_path / form.suffix[1:], pa.table({"x": floats}), form).splitlines()
        assert [repr(parse(line)) for line in lines[-len(floats) :]] == list(map(repr, floats))


def test_csv_spells_special_values_plainly(out):
    table = pa.table(
        {
            "x": [float("nan"), float("-inf")],
            "d": pa.array([Decimal(0), Decimal("-1e-9")], pa.decimal128(20, 9)),
            "s": ["", None],
        }
    )
    assert (
        text_of(out, table, CsvOutput()) == '"x","d","s"\nnan,0.000000000,""\n-inf,-0.000000001,\n'
    )


def test_a_null_in_the_only_column_is_not_an_empty_line(out):
    publish(out, pa.table({"n": [1, None, 3]}), CsvOutput())
    assert pd.read_csv(out / "part-00000.csv")["n"].isna().tolist() == [False, True, False]


def test_a_row_of_nulls_is_not_only_delimiters(out):
    table = pa.table({"s": ["a", None, None], "n": [None, None, 1]})
    assert text_of(out, table, CsvOutput()) == '"s","n"\n"a",\n,""\n,1\n'


@pytest.mark.parametrize("escapes", [False, True])
def test_formulas_are_escaped_only_on_request_and_only_in_text(out, escapes):
    formulas, mark = ["=1+1", "+1", "-1", "@a", "\t1", "\r1", "  =a", "\uff1d1"], "'" * escapes
    table = pa.table({"=name": [*formulas, "a=b\n=c"], "n": [-1] * 9})
    text = text_of(out, table, CsvOutput(escape_formulas=escapes))
    assert list(csv.reader(text.splitlines(keepends=True))) == [
        [f"{mark}=name", "n"],
        *([mark + formula, "-1"] for formula in formulas),
        ["a=b\n=c", "-1"],
    ]


def strict_json(text):
    return [
        json.loads(line, parse_float=Decimal, parse_constant=pytest.fail)
        for line in text.splitlines()
    ]


def test_json_lines_hold_any_text_and_any_nesting(out):
    items = [[{"s": text, "n": [1, None]}, None] for text in AWKWARD]
    columns = {'"\n': AWKWARD, "items": [*items[:-2], [], None], "empty": [{}, *[None] * 10]}
    table = pa.table(columns)
    publish(out, table, JsonlOutput(), tasks=3)
    text = "".join(part.read_text() for part in sorted(out.glob("part-*")))
    assert strict_json(text) == table.to_pylist()


def test_json_lines_spell_what_json_lacks(out):
    cases = {
        "nan": (pa.array([float("nan")]), None),
        "infinite": (pa.array([[float("inf"), 0.5]]), [None, Decimal("0.5")]),
        "decimal": (pa.array([Decimal("1" * 30 + ".10")]), Decimal("1" * 30 + ".10")),
        "zoned": (FLAT["zoned"][:1], "1890-01-02T03:04:05.000006Z"),
        "date": (pa.array([date(2024, 2, 29)]), "2024-02-29"),
        "time": (pa.array([time(1, 2, 3)]), "01:02:03.000000"),
        "duration": (pa.array([timedelta(seconds=2)]), 2_000_000),
        "bytes": (pa.array([b"\xff\0"]), "/wA="),
        "uuid": (pa.array([UUID(int=1).bytes], pa.uuid()), str(UUID(int=1))),
        "map": (pa.array([[(1, "a"), (2, None)]], pa.map_("int8", "utf8")), {"1": "a", "2": None}),
        "pair": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1, 2]),
        "nothing": (pa.nulls(1), None),
    }
    table = pa.table({name: values for name, (values, _) in cases.items()})
    nulls = pa.table([pa.nulls(1, kind) for kind in table.schema.types], schema=table.schema)
    assert strict_json(text_of(out, pa.concat_tables([table, nulls]), JsonlOutput())) == [
        {name: value for name, (_, value) in cases.items()},
        dict.fromkeys(cases),
    ]


def test_a_date_with_no_spelling_is_an_error(out):
    with pytest.raises(RecordError, match=r"'day'.*out of range"):
        publish(out, pa.table({"day": pa.array([2**30], pa.date32())}), CsvOutput())


@pytest.mark.parametrize("compression", ["snappy", "ZSTD", "gzip", "lz4", "brotli", "none", None])
def test_parquet_reads_back_as_it_was(out, compression):
    table = FLAT.append_column("nested", [[[{"a": b"x"}], None]])
    table = table.append_column("wide", pa.array([date(2024, 1, 1), None], pa.date64()))
    table = table.append_column("pair", pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)))
    assert read_back(publish(out, table, ParquetOutput(compression))) == table
    chunk = pq.read_metadata(out / "part-00000.parquet").row_group(0).column(0)
    assert chunk.compression == str(compression).upper().replace("NONE", "UNCOMPRESSED")


@pytest.mark.parametrize("column", FLAT.column_names)
def test_a_folders_column_keeps_its_type_and_place(out, column):
    publish(out, FLAT, ParquetOutput(), (column,))
    assert read_back(out).sort_by("int") == FLAT
    one = read_back(next(out.glob("*=__HIVE_DEFAULT_PARTITION__")))
    assert one == FLAT.slice(1)


@pytest.mark.parametrize("column", ["k", "_k", ".k", "a/b=c"])
def test_any_text_is_safe_in_a_folders_name(tmp_path, out, column):
    texts = [*AWKWARD, "../x", "..", "a/b", "_x", "%41", "A", "a", "__HIVE_DEFAULT_PARTITION__"]
    table = pa.table({column: texts, "n": range(len(texts))})
    publish(out, table, ParquetOutput(), (column,), overwrite=True)
    publish(out, table, ParquetOutput(), (column,), overwrite=True)
    assert read_back(out).sort_by("n") == table
    assert os.listdir(tmp_path) == ["out"]
    assert len(list(out.glob("*/part-00000.parquet"))) == len(texts)


def test_values_stay_apart_where_the_file_system_ignores_case(out, monkeypatch):
    def mkdir(path, *arguments, real=os.mkdir):
        parent, name = os.path.split(path)
        if name.lower() in map(str.lower, os.listdir(parent)):
            raise FileExistsError(path)
        real(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir)
    table = pa.table({"k": ["a b", "A b", "A B", "a b"], "j": [1, 1, 1, 2], "n": range(4)})
    publish(out, table, ParquetOutput(), ("k", "j"))
    assert read_back(out).sort_by("n") == table


def test_a_value_too_long_for_a_folder_is_named(out):
    with pytest.raises(RecordError, match=r"column 'k' has the value '//////.*255 bytes"):
        publish(out, pa.table({"k": ["/" * 90], "n": [1]}), CsvOutput(), ("k",))


def test_each_task_writes_one_part_to_a_folder_in_row_order(out):
    chance = np.random.default_rng(0)
    keys = {"a": chance.integers(0, 5, 20_000), "b": chance.choice(["x y", "z"], 20_000)}
    table = pa.table({"n": range(20_000), **keys})
    publish(out, table, ParquetOutput(), ("b", "a"), tasks=2, memory=60_000)
    assert names_in(out) == [
        "_SUCCESS",
        "_report.json",
        *(
            f"b={b}/a={a}/part-0000{task}.parquet"
            for b in ("x%20y", "z")
            for a in range(5)
            for task in range(2)
        ),
    ]
    assert read_back(out) == table.sort_by([("b", "ascending"), ("a", "ascending")])


def test_tiny_tables_are_gathered_into_one_row_group(tmp_path):
    table = pa.table({"n": range(3000)})
    tables = (table.slice(at // 2, at % 2) for at in range(6000))
    (part,) = write_tables(tables, ParquetOutput(), table.schema, (), paths_in(tmp_path), MB)
    assert pq.read_metadata(part.path).num_row_groups == 1
    assert pq.read_table(part.path) == table


@pytest.mark.parametrize("partition_by", [(), ("k",)])
@pytest.mark.parametrize("rows", [2, 20_000])
def test_memory_is_bounded_even_by_slices_of_large_tables(tmp_path, partition_by, rows):
    before, peaks = pa.total_allocated_bytes(), []
    model = pa.table({"k": np.arange(20_000) % 3, "n": np.arange(20_000)})

    def tables():
        for _ in range(60):
            yield model.take(model["n"]).slice(0, rows)
            peaks.append(pa.total_allocated_bytes() - before)

    form, new_path = ParquetOutput(), paths_in(tmp_path)
    parts = write_tables(tables(), form, model.schema, partition_by, new_path, 2 * MB)
    assert sum(part.rows for part in parts) == 60 * rows
    assert max(peaks) < 2 * MB


def test_many_folders_need_few_descriptors_and_no_pandas(tmp_path):
    table = pa.table({"k": np.arange(900) % 300, "x": np.ones(900), "s": [["a"]] * 900})
    pq.write_table(table, tmp_path / "in")
    program = """
import itertools, resource, sys
import pyarrow.parquet as pq
from unskew.formats.arrow.outputs import write_tables
from unskew.formats.csv.outputs import CsvOutput
from unskew.formats.jsonl.outputs import JsonlOutput
from unskew.formats.parquet.outputs import ParquetOutput
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
new_path = map(str, itertools.count()).__next__
for form, columns in (ParquetOutput(), "kxs"), (JsonlOutput(), "kxs"), (CsvOutput(), "kx"):
    table = pq.ParquetFile("in").read(list(columns), use_threads=False)
    form.check(table.schema, ["k"])
    print(len(write_tables(iter([table]), form, table.schema, ("k",), new_path, 20_000)))
print("pandas" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["300", "300", "300", "False"]
    assert len(os.listdir(tmp_path)) == 901


@every_form
@pytest.mark.parametrize("partition_by", [(), ("bool",)])
def test_an_error_in_user_code_passes_through(tmp_path, form, partition_by):
    error = FileNotFoundError("the user's own")

    def tables():
        yield from [FLAT] * 5
        raise error

    with pytest.raises(FileNotFoundError) as raised:
        write_tables(tables(), form, FLAT.schema, partition_by, paths_in(tmp_path), 100)
    assert raised.value is error


@every_form
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("partition_by", [(), ("bool",)])
def test_a_full_disk_is_a_storage_error(tmp_path, form, partition_by):
    (full := tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(StorageError, match="the disk is full"):
        write_tables(iter([FLAT]), form, FLAT.schema, partition_by, lambda: str(full), MB)


@pytest.mark.parametrize("partition_by", [(), ("k",)])
def test_an_output_with_no_rows_keeps_its_columns(tmp_path, partition_by):
    table = pa.schema({"k": pa.string(), "n": pa.int8()}).empty_table()
    outs = [publish(tmp_path / form.suffix[1:], table, form, partition_by) for form in FORMS]
    assert (outs[0] / "part-00000.csv").read_text() == '"k","n"\n'
    assert (outs[1] / "part-00000.jsonl").read_text() == ""
    assert read_back(outs[2]) == table
    assert pd.read_parquet(outs[2]).columns.tolist() == ["k", "n"]


@every_form
def test_an_output_may_have_no_columns_either(out, form):
    publish(out, pa.table({}), form)
    if form == ParquetOutput():
        assert read_back(out).shape == (0, 0)
    else:
        assert (out / f"part-00000{form.suffix}").read_text() == ""


@pytest.mark.parametrize(
    ("form", "kind", "partition_by", "message"),
    [
        (CsvOutput(), pa.list_(pa.int8()), (), "'x' is list.*CSV cannot"),
        (CsvOutput(), pa.binary(), (), "'x' is binary.*CSV cannot"),
        (JsonlOutput(), pa.list_(pa.month_day_nano_interval()), (), "'x' is list.*JSON cannot"),
        (ParquetOutput(), pa.month_day_nano_interval(), (), "'x' is month.*Parquet cannot"),
        (JsonlOutput(), pa.binary(), ("x",), "'x' is binary, which a folder's name cannot"),
        (ParquetOutput(), pa.int8(), ("x", "n"), "every column"),
        (CsvOutput(), pa.int8(), ("x", "x"), "'x' twice"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(form, kind, partition_by, message):
    with pytest.raises(ConfigError, match=message):
        form.check(pa.schema({"n": pa.int8(), "x": kind}), partition_by)


@pytest.mark.parametrize(
    ("form", "option", "value"),
    [
        *((CsvOutput, "delimiter", value) for value in ("", "||", '"', "\n", "§", None)),
        (CsvOutput, "escape_formulas", "yes"),
        (ParquetOutput, "compression", "zip"),
    ],
)
def test_bad_options_are_named(form, option, value):
    with pytest.raises(ConfigError, match=f"^{option} is"):
        form(**{option: value})


@every_form
def test_overwrite_replaces_a_partitioned_output(out, form):
    publish(out, FLAT, form, ("bool", "text"))
    publish(out, FLAT, JsonlOutput(), overwrite=True)
    assert names_in(out) == ["_SUCCESS", "_report.json", "part-00000.jsonl"]


@pytest.mark.parametrize(
    "stranger",
    [
        "bool=true/notes.txt",
        "bool=true/_SUCCESS",
        "bool=true/part-00000.parquet.bak",
        "bool=true/part-00001.csv/part-00000.csv",
        "mine/part-00000.parquet",
    ],
)
def test_overwrite_spares_an_output_that_holds_anything_else(out, stranger):
    path = publish(out, FLAT, ParquetOutput(), ("bool",)) / stranger
    path.parent.mkdir(exist_ok=True)
    path.touch()
    with pytest.raises(OutputError, match=f"not a job's output, as it holds '{stranger[:4]}"):
        publish(out, FLAT, ParquetOutput(), overwrite=True)
    assert path.exists()


def _duckdb(function):
    return lambda out, suffix: duckdb.sql(f"FROM {function}('{out}/**/*{suffix}')").to_arrow_table()


def _pandas(read):
    return lambda out, suffix: pd.concat(map(read, out.rglob(f"*{suffix}")), ignore_index=True)


@pytest.mark.parametrize("partition_by", [(), ("the year", "city")])
@pytest.mark.parametrize(
    ("form", "read"),
    [
        (ParquetOutput(), lambda out, _: pd.read_parquet(out)),
        (
            ParquetOutput(),
            lambda out, _: pl.read_parquet(f"{out}/**/*.parquet", hive_partitioning=True),
        ),
        (ParquetOutput(), _duckdb("read_parquet")),
        (CsvOutput(), _pandas(pd.read_csv)),
        (CsvOutput(), lambda out, _: pl.read_csv(f"{out}/**/*.csv")),
        (CsvOutput(), _duckdb("read_csv")),
        (JsonlOutput(), _pandas(lambda part: pd.read_json(part, lines=True))),
        (JsonlOutput(), lambda out, _: pl.read_ndjson(f"{out}/**/*.jsonl")),
        (JsonlOutput(), _duckdb("read_json")),
    ],
)
def test_other_tools_read_the_output(out, form, read, partition_by):
    cities = ["New York", "a/b", "Zürich", 'say "x"\n', "50%", "New York"]
    table = pa.table({"the year": [2023, 2024] * 3, "n": range(6), "city": cities})
    rows = pa.table(read(publish(out, table, form, partition_by, tasks=2), form.suffix))
    assert sorted(rows.to_pylist(), key=lambda row: row["n"]) == table.to_pylist()


def test_more_folders_than_sixteen_bits_can_number(tmp_path):
    table = pa.table({"k": range(66_000)})
    with by_folder(iter([table]), table.schema, ["k"], lambda: str(tmp_path / "spill")) as folders:
        assert sum(1 for _ in folders) == len(table)
