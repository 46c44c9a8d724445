"""Compressed parts, a chosen number of parts, and one part for each split however it was cut."""

import io
import json
import shutil
import subprocess
import time
from itertools import chain

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unskew
from tests.support.processes import is_alone, wait_for_kept_work
from tests.support.s3_server import BucketFolder
from unskew import ConfigError
from unskew.driver import staged_parts

RUNS_ON_RAY = True

SUFFIXES = {None: "", "gzip": ".gz", "zstd": ".zst"}
WRITERS = ["text", "csv", "jsonl", "documents", "parquet"]


def row_of(n):
    return {"n": n, "text": f"row\n{n}"}


def write(numbers, writer, path, **options):
    if writer == "text":
        return numbers.write_text(path, **options)
    if writer == "documents":
        return numbers.map(row_of).write_jsonl(path, **options)
    schema = {"n": int, "text": str}
    return getattr(numbers.map(row_of), f"write_{writer}")(path, schema=schema, **options)


def numbers_in(name, content):
    if name.endswith(".parquet"):
        return pq.read_table(pa.BufferReader(content), page_checksum_verification=True)[
            0
        ].to_pylist()
    for codec in [codec for codec in ("gzip", "zstd") if name.endswith(SUFFIXES[codec])]:
        assert content, "a compressed file is never empty"
        content = pa.CompressedInputStream(pa.BufferReader(content), codec).read()
    if ".csv" in name:
        return pd.read_csv(io.BytesIO(content))["n"].tolist()
    return [
        json.loads(line)["n"] if ".jsonl" in name else int(line) for line in content.splitlines()
    ]


def parts_in(folder):
    return [numbers_in(part.name, part.read_bytes()) for part in sorted(folder.glob("part-*"))]


def even_parts(numbers, count):
    return [list(part) for part in np.array_split(numbers, count)]


def stolen(tmp_path):
    """Its one split is shared by steals."""

    def slow_at_first(n):
        time.sleep(0.01 if is_alone(tmp_path) else 0.002 * (n < 150))
        return n % 7 != 3

    (tmp_path / "in").write_text("\n".join(map(str, range(1000))))
    return unskew.read_text(tmp_path / "in").map(int).filter(slow_at_first)


KEPT = [n for n in range(1000) if n % 7 != 3]


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
@pytest.mark.parametrize("writer", WRITERS[:4])
def test_other_tools_read_a_compressed_part(engine, writer, codec, tmp_path):
    out = tmp_path / "out"
    run = write(stolen(tmp_path), writer, out, compression=codec, split_size="1MB")
    assert run.report.to_dict()["steals"]
    [part] = out.glob("part-*")
    form = {"text": "", "documents": ".jsonl"}.get(writer, f".{writer}")
    assert part.name == f"part-00000{form}{SUFFIXES[codec]}"
    if shutil.which(codec):
        plain = subprocess.run([codec, "-dc", part], capture_output=True, check=True).stdout
        assert numbers_in(form, plain) == KEPT
    if writer == "text":
        assert unskew.read_text(out).map(int).collect() == KEPT
        return
    rows = list(map(row_of, KEPT))
    assert getattr(unskew, f"read_{form[1:]}")(out).collect() == rows
    assert duckdb.sql(f"from '{part}'").df().to_dict("records") == rows


@pytest.mark.parametrize("writer", ["csv", "jsonl", "parquet"])
def test_steals_leave_one_part_for_each_split(engine, writer, tmp_path):
    run = write(stolen(tmp_path), writer, tmp_path / "out", split_size="1MB")
    assert run.report.to_dict()["steals"]
    assert parts_in(tmp_path / "out") == [KEPT]
    if writer == "parquet":
        [part] = (tmp_path / "out").glob("part-*")
        assert pq.read_metadata(part).num_row_groups > 1
        assert unskew.read_parquet(part).collect() == list(map(row_of, KEPT))
        assert duckdb.sql(f"select text from '{part}' where n = 998").fetchall() == [("row\n998",)]


def test_steals_leave_one_part_in_each_folder(engine, tmp_path):
    rows = stolen(tmp_path).map(lambda n: {"n": n, "odd": n % 2})
    options = {"schema": {"n": int, "odd": int}, "partition_by": "odd", "split_size": "1MB"}
    assert rows.write_parquet(tmp_path / "out", **options).report.to_dict()["steals"]
    for odd in 0, 1:
        assert parts_in(tmp_path / f"out/odd={odd}") == [[n for n in KEPT if n % 2 == odd]]


def test_a_large_share_of_a_divided_key_is_not_copied(engine, monkeypatch, tmp_path):
    table = pa.table({"n": range(60_000), "user": [min(n, 5000) for n in range(60_000)]})
    rows = unskew.from_arrow(table).window("user", order_by="n", total=("n", "cumsum"))
    rows.write_parquet(tmp_path / "joined", reducers=3)
    monkeypatch.setattr(staged_parts, "_LARGE_SHARE", 1)
    rows.write_parquet(tmp_path / "apart", reducers=3)
    joined, apart = parts_in(tmp_path / "joined"), parts_in(tmp_path / "apart")
    assert len(joined) < len(apart)
    assert list(chain(*joined)) == list(chain(*apart))
    assert sorted(chain(*joined)) == list(range(60_000))


def test_parts_stay_smaller_where_joining_would_copy_too_much(engine, monkeypatch, tmp_path):
    limits = {"_LARGEST_PARTS": (1 << 20, 1), "_SMALLEST_PART": 0, "_MOST_COPIED": 0}
    for name, limit in (limits | {"_COPIED_SHARE": 0}).items():
        monkeypatch.setattr(staged_parts, name, limit)
    write(stolen(tmp_path), "text", tmp_path / "out", split_size="1MB")
    first, *others = parts_in(tmp_path / "out")
    assert others
    assert sum(others, first) == KEPT


@pytest.mark.parametrize("writer", WRITERS)
def test_each_part_has_its_share_however_the_job_is_cut(engine, writer, tmp_path):
    run = write(stolen(tmp_path), writer, tmp_path / "out", parts=5, split_size="1MB")
    assert run.report.to_dict()["steals"]
    assert run.report.to_dict()["records"] == len(KEPT)
    assert parts_in(tmp_path / "out") == even_parts(KEPT, 5)


@pytest.mark.parametrize(("count", "parts"), [(0, None), (0, 2), (2, 4), (100, 1)])
@pytest.mark.parametrize("writer", WRITERS)
def test_parts_with_few_records_or_none(engine, writer, count, parts, tmp_path):
    write(
        unskew.from_items(range(count)), writer, tmp_path / "out", parts=parts, compression="zstd"
    )
    assert parts_in(tmp_path / "out") == even_parts(range(count), parts or 1)


def test_parts_of_rows_whose_types_had_to_be_found(engine, tmp_path):
    rows = unskew.from_items(range(100)).map(lambda n: {"n": n if n < 99 else 99.5})
    rows.write_parquet(tmp_path / "out", parts=7)
    assert parts_in(tmp_path / "out") == even_parts([*range(99), 99.5], 7)


def test_parts_after_a_shuffle_keep_the_types_of_pandas(engine, tmp_path):
    grades = pd.Categorical(["b", "a"] * 50, ["b", "c", "a"], ordered=True)
    frame = pd.DataFrame({"n": range(100, 0, -1), "grade": grades})
    unskew.from_arrow(frame).sort("n").write_parquet(tmp_path / "out", parts=3)
    assert parts_in(tmp_path / "out") == even_parts(range(1, 101), 3)
    found = unskew.read_parquet(tmp_path / "out").to_pandas()
    pd.testing.assert_frame_equal(found, frame.sort_values("n", ignore_index=True))


def test_a_record_of_several_lines_stays_in_one_part(engine, tmp_path):
    long = "x" * 300_000
    unskew.from_items(["a\nb\nc", ("k", 1), long]).write_text(tmp_path / "out", parts=3)
    parts = sorted((tmp_path / "out").glob("part-*"))
    assert [part.read_text() for part in parts] == ["a\nb\nc\n", "k\t1\n", f"{long}\n"]


@pytest.mark.parametrize("writer", WRITERS)
def test_each_append_adds_its_parts(engine, writer, tmp_path):
    for numbers in range(10), range(10, 20):
        options = {"parts": 2, "compression": "gzip", "mode": "append"}
        write(unskew.from_items(numbers), writer, tmp_path / "out", **options)
    assert parts_in(tmp_path / "out") == even_parts(range(20), 4)


@pytest.mark.parametrize("parts", [None, 3])
@pytest.mark.parametrize("writer", ["documents", "csv", "parquet"])
def test_parts_on_a_store(engine, s3_port, writer, parts, tmp_path):
    s3, options = BucketFolder(s3_port), {"compression": "zstd", "split_size": "1MB"}
    run = write(stolen(tmp_path), writer, s3.uri("out"), parts=parts, **options)
    assert run.report.to_dict()["steals"]
    names = sorted(s3.parts("out"))
    assert s3.names("out") == ["_SUCCESS", "_report.json", *names]
    found = [numbers_in(name, s3.get(f"out/{name}")) for name in names]
    assert found == even_parts(KEPT, parts or 1)


@pytest.mark.parametrize("writer", ["documents", "parquet"])
def test_a_resumed_job_has_the_same_parts(engine, writer, tmp_path):
    def keep(n):
        if (tmp_path / "mended").exists():
            (tmp_path / f"again-{n}").touch()
        elif n == 199:
            wait_for_kept_work(tmp_path / "out")
            raise ValueError
        return n % 7 != 3

    numbers = unskew.from_items(range(200)).filter(keep)
    options = {"parts": 4, "compression": "gzip", "resume": True}
    with pytest.raises(unskew.UserCodeError):
        write(numbers, writer, tmp_path / "out", **options)
    (tmp_path / "mended").touch()
    write(numbers, writer, tmp_path / "out", **options)
    assert 0 < len(list(tmp_path.glob("again-*"))) < 200
    assert parts_in(tmp_path / "out") == even_parts([n for n in KEPT if n < 200], 4)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"parts": 0}, "parts"),
        ({"parts": 2.5}, "parts"),
        ({"parts": 10**6}, "limit"),
        ({"parts": 2, "partition_by": "n"}, "one or the other"),
        ({"compression": "snappy"}, "'gzip', 'zstd'"),
    ],
)
@pytest.mark.parametrize("writer", ["csv", "documents"])
@pytest.mark.embedded_only
def test_bad_arguments(engine, writer, options, problem, tmp_path):
    with pytest.raises(ConfigError, match=problem):
        write(unskew.from_items([1]), writer, tmp_path / "out", **options)
