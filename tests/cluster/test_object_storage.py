"""Input and output on a real S3 server, which these tests start on loopback."""

import bz2
import copyreg
import gzip
import io
import json
import lzma
import os
import re
import signal
import tempfile
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import unskew
from tests.support.adapter_commands import run_streaming
from tests.support.processes import (
    Gate,
    is_running,
    output_of,
    printed_by,
    python_process,
    run_python,
    wait_until,
    write_script,
)
from tests.support.s3_server import BUCKET, HOST, KEY, REGION, SECRET
from unskew.driver.channel import MOST_OUTAGES
from unskew.driver.coordinator import Coordinator
from unskew.reporting.loading import load_report
from unskew.storage import outages, stores
from unskew.storage.input_files import open_input
from unskew.storage.listing import list_files
from unskew.storage.locations import locate
from unskew.storage.output_kinds import open_output
from unskew.storage.parts import text_parts
from unskew.storage.stores import RETRIES, SILENCE_S

pytestmark = pytest.mark.usefixtures("s3_port", "engine")

TABLE = pa.table({"city": ["New York", "a/b", None, "Oslo"] * 25, "n": range(100)})
STAGED_PART = r"^PUT \S*/_unskew-\w+/\d"


def text_of(records):
    return "".join(f"{record}\n" for record in records).encode()


def write(records, uri, **options):
    return unskew.from_items(records).write_text(uri, **options)


def parquet_of(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("only.txt", content)
    return file.getvalue()


def test_a_word_count_gives_the_same_bytes_as_on_disk(s3, tmp_path):
    text = text_of(f"w{n % 97} w{n % 1009}" for n in range(100_000))
    s3.put("in/words", text)
    (tmp_path / "words").write_bytes(text)
    for source, out in (s3.uri("in"), s3.uri("out")), (tmp_path / "words", tmp_path / "out"):
        pairs = unskew.read_text(source).flat_map(lambda line: [(w, 1) for w in line.split()])
        run = pairs.reduce_by_key(add).write_text(out, split_size=100_001)
    assert s3.output("out") == output_of(tmp_path / "out")
    assert json.loads(s3.get("out/_report.json"))["records"] == run.report.to_dict()["records"]
    counts = dict(line.split("\t") for line in unskew.read_text(s3.uri("out")).collect())
    assert counts == {word: str(n) for word, n in Counter(text.decode().split()).items()}


def test_a_report_is_read_from_the_store(s3):
    run = write(["a"], s3.uri("out"))
    for name in "out", "out/_report.json":
        assert load_report(s3.uri(name)) == run.report.to_dict()
    with pytest.raises(unskew.InputError, match="there is no 's3://") as refusal:
        load_report(s3.uri("absent"))
    assert SECRET not in str(refusal.value)


def test_a_fixed_reducer_has_one_part_even_if_it_is_empty(s3):
    sums = unskew.from_items([(0, 1), (2, 5), (0, 2)]).reduce_by_key(add)
    sums.write_text(s3.uri("out"), partitioner=lambda key, _: key, reducers=3)
    assert [s3.get(f"out/{part}") for part in s3.parts("out")] == [b"0\t3\n", b"", b"2\t5\n"]


def test_a_streaming_job_reads_and_writes_objects(s3):
    s3.put("in/a.txt", b"hello\nhello\n")
    flags = f"-input '{s3.uri('in')}' -output '{s3.uri('out')}' -numReduceTasks 4 -lazyOutput"
    mapper = "-mapper 'sh -c \"cat; echo $map_input_file\"' -D mapred.output.compress=true"
    assert run_streaming(f"{flags} {mapper}").exit_code == 0
    expected = ["hello\t", "hello\t", s3.name("in/a.txt") + "\t"]
    assert sorted(unskew.read_text(s3.uri("out")).collect()) == expected
    assert any(re.fullmatch(r".*part-00001-unskew-\w+\.gz", name) for name in s3.names("out"))


def test_the_small_tails_of_cuts_are_joined_in_order(s3, tmp_path, monkeypatch):
    cuts, divide, enough = [], Coordinator._divide, tmp_path / "enough"

    def counted(*arguments):
        cuts.append(divide(*arguments))
        if len(cuts) == 3:
            enough.touch()

    def slow(n):
        if not enough.exists():
            time.sleep(0.002)
        return n

    monkeypatch.setattr(Coordinator, "_divide", counted)
    numbers = unskew.from_items(range(5000))
    with unskew.Engine(workers=1, checkpoint_s=0.05):
        run = numbers.map(slow).write_text(s3.uri("out"), split_size="1GB")
    assert run.report.to_dict()["checkpoints"] > 0
    assert len(s3.parts("out")) == 1
    assert s3.output("out") == text_of(range(5000))


@pytest.mark.parametrize("partition_by", [None, "city"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_table_comes_back(s3, kind, partition_by):
    getattr(unskew.from_arrow(TABLE), f"write_{kind}")(s3.uri("out"), partition_by=partition_by)
    assert getattr(unskew, f"read_{kind}")(s3.uri("out")).sort("n").to_arrow() == TABLE
    assert len({os.path.dirname(part) for part in s3.parts("out")}) == (4 if partition_by else 1)


def test_other_tools_read_a_partitioned_output_and_its_folders_can_be_named(s3):
    unskew.from_arrow(TABLE).write_parquet(s3.uri("out"), partition_by="city")
    assert sorted(pq.read_table(s3.path("out"), filesystem=s3.files)["n"].to_pylist()) == [
        *range(100)
    ]
    rows = unskew.read_parquet(s3.uri("out/city=a%2Fb")).collect()
    assert rows == [{"city": "a/b", "n": n} for n in range(1, 100, 4)]


def test_an_output_with_no_records_is_still_complete(s3):
    write([], s3.uri("text"))
    unskew.from_arrow(TABLE[:0]).write_parquet(s3.uri("table"))
    assert unskew.read_text(s3.uri("text")).collect() == []
    assert unskew.read_parquet(s3.uri("table")).to_arrow() == TABLE[:0]


@pytest.mark.parametrize("padding", [0, 100_000], ids=["seen when listed", "seen when read"])
def test_compressed_objects_are_known_by_their_content(s3, padding):
    zstd = lambda content: pa.compress(content, "zstd", asbytes=True)  # noqa: E731
    packers = [gzip.compress, bz2.compress, lzma.compress, zstd, zipped, bytes]
    for number, pack in enumerate(packers):
        s3.put(f"in/{number}", pack(f"n\n{number}\n".encode()))
    s3.put("in/large", b"n\n" + b"9\n" * padding)
    lines = unskew.read_text(s3.uri("in")).filter(str.isdigit).map(int).collect()
    assert lines == [*range(6), *[9] * padding]
    assert unskew.read_csv(s3.uri("in")).to_arrow()["n"].to_pylist() == lines


def test_damaged_objects_are_named(s3):
    s3.put("cut.gz", gzip.compress(os.urandom(5000).hex().encode())[:-100])
    s3.put("cut.parquet", parquet_of(TABLE)[:-20])
    with pytest.raises(unskew.InputError, match=f"{s3.name('cut.gz')}' is a truncated"):
        unskew.read_text(s3.uri("cut.gz")).collect()
    with pytest.raises(unskew.InputError, match=r"cut\.parquet' is a truncated"):
        unskew.read_parquet(s3.uri("cut.parquet")).collect()
    with pytest.raises(unskew.InputError, match=r"cut\.gz' is a gzip file, not Parquet"):
        unskew.read_parquet(s3.uri("cut.gz")).collect()


def test_a_large_csv_with_quoted_line_ends_is_split(s3):
    rows = [{"n": n, "text": f"line\n{n}, quoted"} for n in range(40_000)]
    s3.put("in.csv", b"n,text\n" + text_of(f'{row["n"]},"{row["text"]}"' for row in rows))
    assert unskew.read_csv(s3.uri("in.csv")).collect(split_size=200_000) == rows


def test_parquet_is_fetched_in_few_requests_and_only_the_columns_in_use(s3, proxy):
    random = np.random.default_rng(1)
    table = pa.table({name: random.random(200_000) for name in "abcdef"})
    s3.put("in", content := parquet_of(table, row_group_size=100_000, data_page_size=8192))
    with unskew.Engine(workers=1, checkpoint_s=3600):
        columns = unskew.read_parquet(s3.uri("in", proxy.port), columns=["a", "f"])
        assert columns.to_arrow(split_size="1GB") == table.select(["a", "f"])
    assert proxy.count("^GET") < 12
    assert sum(proxy.answer_sizes) < len(content) / 2


@pytest.mark.parametrize(
    "pattern", ["in", "in/", "in/*", "in/*.txt", "in/**/*.txt", "in/?/[ab]*", "in/_hidden", "in/**"]
)
def test_folders_and_globs_match_as_on_disk(s3, tmp_path, pattern):
    for name in "a.txt", "a/b.txt", "a-b", "c/d/e.txt", "é +%20.txt", "_hidden/f.txt", "c/.g.txt":
        s3.put(f"in/{name}", name.encode())
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    lines = unskew.read_text(f"{tmp_path}/{pattern}").collect()
    found = unskew.read_text(s3.uri(pattern), include_path=True).collect()
    assert found == [(s3.name(f"in/{line}"), line) for line in lines]


def test_emr_s_marks_of_folders_are_not_input(s3):
    s3.put("in/day=1_$folder$", b"")
    s3.put("in/day=1/rows", parquet_of(TABLE[:1]))
    assert unskew.read_parquet(s3.uri("in")).collect() == [{"city": "New York", "n": 0, "day": 1}]


@pytest.mark.parametrize("pattern", ["in", "in/*"])
def test_an_empty_object_with_a_folder_s_name_is_that_folder(s3, monkeypatch, pattern):
    class WithMarks:
        """Answers as S3 does. The server here cannot hold an object and a folder of one name."""

        type_name = "s3"

        def get_file_info(self, asked):
            if isinstance(asked, str):
                return self.marked(s3.files.get_file_info(asked))
            infos = s3.files.get_file_info(asked)
            return infos + [self.marked(info) for info in infos if not info.is_file]

        def marked(self, info):
            is_folder = info.type == fs.FileType.Directory
            return fs.FileInfo(info.path, fs.FileType.File, size=0) if is_folder else info

    s3.put("in/day=1/rows", b"row")
    monkeypatch.setattr("unskew.storage.stores._connect", lambda *_: (WithMarks(), BUCKET))
    found = list_files([s3.uri(pattern)], reads_lines=False)
    assert [file.name for file in found] == [s3.name("in/day=1/rows")]


def test_files_and_objects_mix_in_one_list(s3, tmp_path):
    s3.put("far", b"far")
    (tmp_path / "near by").write_text("near")
    paths = [tmp_path / "near by", s3.uri("far"), (tmp_path / "near by").as_uri()]
    unskew.read_text(paths).write_text((tmp_path / "out").as_uri())
    assert output_of(tmp_path / "out") == b"near\nfar\nnear\n"


@pytest.mark.stress
def test_over_a_thousand_objects_are_written_and_read(s3, proxy):
    table = pa.table({"k": range(1005)})
    unskew.from_arrow(table).write_jsonl(s3.uri("out"), partition_by="k")
    assert len(s3.parts("out")) == 1005
    lines = unskew.read_text(s3.uri("out", proxy.port)).limit(1)
    assert lines.collect() == ['{"k":0}']
    assert proxy.count("continuation-token") > 0
    failed = proxy.fail("continuation-token", 403)
    with pytest.raises(unskew.InputError, match="cannot list"):
        lines.collect()
    assert failed.hits
    lines = unskew.read_text(s3.uri("out")).collect()
    assert sorted(json.loads(line)["k"] for line in lines) == [*range(1005)]


def test_missing_input_is_named(s3):
    s3.put("in/_hidden", b"x")
    for path, message in ("no", "does not exist"), ("in", "holds no input"), ("n*", "no files"):
        with pytest.raises(unskew.InputError, match=message):
            unskew.read_text(s3.uri(path)).collect()


def test_an_object_that_changes_while_the_job_runs_is_an_error(s3, tmp_path):
    s3.put("in/a", b"first\n")
    s3.put("in/b", b"second\n")
    with unskew.Engine(workers=1):
        lines = unskew.read_text(s3.uri("in")).map(gate := Gate(tmp_path))
        run = lines.write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        s3.put("in/b", b"second and longer\n")
        gate.open()
        with pytest.raises(unskew.InputError, match="in/b' changed while the job ran"):
            run.wait()


def test_readers_honour_the_list_of_parts(s3):
    write(["listed"], s3.uri("all/out"))
    s3.put(stray := "all/out/part-00001-unskew-0123456789ab", b"stray\n")
    for pattern in "all/out", "all", "all/*/part-*":
        assert unskew.read_text(s3.uri(pattern)).collect() == ["listed"]
    with pytest.raises(unskew.InputError, match="is left from another job"):
        unskew.read_text(s3.uri(stray)).collect()
    (part,) = s3.parts("all/out")
    s3.files.delete_file(s3.path(f"all/out/{part}"))
    with pytest.raises(unskew.InputError, match=f"is incomplete: .*{part}' is missing"):
        unskew.read_text(s3.uri("all/out")).collect()
    s3.put("all/out/_SUCCESS", b'{"format": "unskew", "version": 2}')
    with pytest.raises(unskew.InputError, match="has version 2"):
        unskew.read_text(s3.uri("all/out")).collect()


def test_the_list_holds_in_a_downloaded_copy(s3, tmp_path):
    write(["listed"], s3.uri("out"))
    for name in s3.names("out"):
        (tmp_path / name).write_bytes(s3.get(f"out/{name}"))
    (tmp_path / "part-00001-unskew-0123456789ab").write_text("stray")
    for pattern in tmp_path, f"{tmp_path}//", f"{tmp_path}/./part-*":
        assert unskew.read_text(pattern).collect() == ["listed"]
    (tmp_path / "_SUCCESS").unlink()
    with pytest.raises(unskew.InputError, match="belongs to an incomplete output"):
        unskew.read_text(tmp_path).collect()


def test_another_tools_output_is_read_whole_and_never_replaced(s3):
    s3.put("out/part-00000", b"theirs\n")
    s3.put("out/_SUCCESS", b"")
    with pytest.raises(unskew.OutputError, match="is not a job's output"):
        write(["new"], s3.uri("out"), overwrite=True)
    assert unskew.read_text(s3.uri("out")).collect() == ["theirs"]


def test_outputs_that_may_not_be_written_are_refused_before_any_work(s3, proxy, tmp_path):
    write(["old"], s3.uri("out"))
    s3.put("file", b"mine")
    before, ran = s3.names(), tmp_path / "ran"
    marked = unskew.read_text(s3.uri("out")).map(lambda _: ran.touch())
    for path, options, message in [
        ("out", {}, "already exists"),
        ("out", {"overwrite": True}, "holds the job's input"),
        ("file", {"overwrite": True}, "is a file"),
        ("", {"overwrite": True}, "is not a job's output"),
        ("new", {"resume": True}, "resume cannot .* object store"),
    ]:
        with pytest.raises(unskew.Error, match=message):
            marked.write_text(s3.uri(path), **options)
    proxy.fail("^PUT", 403)
    with pytest.raises(unskew.OutputError, match="cannot write"):
        marked.write_text(s3.uri("new", proxy.port))
    assert s3.names() == before
    assert not ran.exists()


def test_overwrite_keeps_the_old_output_until_the_new_one_is_whole(s3, proxy):
    write(["old"], s3.uri("out"))
    held = proxy.fail("^PUT .*_SUCCESS", "hold")
    run = write(["new"], s3.uri("out", proxy.port), overwrite=True, wait=False)
    wait_until(lambda: held.hits)
    assert sum(name.startswith("part-") for name in s3.names("out")) == 2
    assert unskew.read_text(s3.uri("out")).collect() == ["old"]
    held.release.set()
    run.wait()
    assert s3.output("out") == b"new\n"


def test_overwrite_removes_the_partitions_that_are_gone(s3):
    unskew.from_arrow(TABLE).write_csv(s3.uri("out"), partition_by="city")
    unskew.from_arrow(TABLE[3:4]).write_csv(s3.uri("out"), partition_by="city", overwrite=True)
    assert s3.output("out") == b'"city","n"\n"Oslo",3\n'
    left = s3.files.get_file_info(fs.FileSelector(s3.path("out")))
    assert [info.base_name for info in left if not info.is_file] == ["city=Oslo"]


@pytest.mark.parametrize("has_old", [False, True])
def test_an_output_that_is_prepared_but_not_published_leaves_nothing(s3, has_old):
    if has_old:
        write(["old"], s3.uri("out"))
    before, output = s3.names(), open_output(s3.uri("out"), True, [])
    with output.staged() as staging:
        output.prepare(staging, text_parts([]), "{}")
        assert sum(name.startswith("part-") for name in s3.names("out")) == 1 + has_old
        if has_old:
            assert unskew.read_text(s3.uri("out")).collect() == ["old"]
    assert s3.names() == before


def test_a_job_that_is_overtaken_between_its_two_steps_is_not_published(s3):
    output = open_output(s3.uri("out"), True, [])
    with output.staged() as staging:
        output.prepare(staging, text_parts([]), "{}")
        write(["rival"], s3.uri("out"))
        report = s3.get("out/_report.json")
        with pytest.raises(unskew.OutputError, match="another job wrote"):
            output.publish(staging)
    assert (s3.output("out"), s3.get("out/_report.json")) == (b"rival\n", report)


def test_a_failed_or_cancelled_job_leaves_nothing(s3, tmp_path):
    with pytest.raises(unskew.UserCodeError):
        unskew.from_items(range(50)).map(lambda n: 1 / (49 - n)).write_text(s3.uri("out"))
    assert s3.names() == []
    gate = Gate(tmp_path)
    items = unskew.from_items(["passes"]).union(unskew.from_items(["waits"]).map(gate))
    run = items.write_text(s3.uri("out"), wait=False)
    wait_until(lambda: len(s3.names()) == 2)  # the claim and a part
    run.cancel()
    with pytest.raises(unskew.Cancelled):
        run.wait()
    assert s3.names() == []


def test_passing_failures_of_every_request_are_ridden_out(s3, proxy):
    s3.put("in/lines", text := text_of(range(200_000)))
    faults = [proxy.fail("^GET .*/lines", "cut", times=2, skip=1)]
    for pattern in (
        "^HEAD",
        "list-type",
        "^GET .*/lines",
        STAGED_PART,
        "/part-",
        "_SUCCESS",
        "^POST",
    ):
        faults += proxy.fail(pattern, 503, times=1), proxy.fail(pattern, 500, times=1)
    unskew.read_text(s3.uri("in", proxy.port)).write_text(s3.uri("out", proxy.port))
    assert all(fault.hits == fault.times for fault in faults)
    assert s3.output("out") == text


def test_a_refusal_that_is_longer_than_the_object_is_ridden_out(s3, proxy):
    s3.put("in", b"tiny\n")
    fault = proxy.fail("^GET .*/in$", 503, times=2)
    assert unskew.read_text(s3.uri("in", proxy.port).replace("s3:", "s3a:")).collect() == ["tiny"]
    assert fault.hits == 2


@pytest.mark.stress
@pytest.mark.parametrize("request_", ["^HEAD", "list-type", "^GET .*/lines", STAGED_PART, "/part-"])
def test_a_store_that_is_busy_for_longer_than_pyarrow_waits_is_waited_for(s3, proxy, request_):
    s3.put("in/lines", text := text_of(range(2000)))
    fault = proxy.fail(request_, 503, times=2 * RETRIES + 3)
    unskew.read_text(s3.uri("in", proxy.port)).write_text(s3.uri("out", proxy.port))
    assert fault.hits == fault.times
    assert s3.output("out") == text


# The first read is the driver's, which looks whether the object is compressed.
@pytest.mark.parametrize(("request_", "skip"), [("^GET .*/lines", 1), (STAGED_PART, 0)])
def test_a_task_runs_again_if_the_store_stays_busy(s3, proxy, monkeypatch, request_, skip):
    s3.put("in/lines", text := text_of(range(2000)))
    monkeypatch.setattr(outages, "_BUSY_S", 0)
    monkeypatch.setattr(stores, "RETRIES", 0)
    monkeypatch.setattr(stores, "_connect", lru_cache(stores._connect.__wrapped__))
    uri = partial(s3.uri, port=proxy.port)
    # The tasks run in this process, so they are as impatient.
    with unskew.Engine(workers=0):
        lines = unskew.read_text(uri("in")).map(str)
        faults = [proxy.fail(request_, status, 1, skip) for status in (503, 500, 503)]
        run = lines.write_text(uri("out"))
        assert [fault.hits for fault in faults] == [1, 1, 1]
        assert (run.report.to_dict()["retries"], s3.output("out")) == (3, text)

        fault = proxy.fail(request_, 503, 1, skip)
        lines.limit(1).write_text(uri("first"))
        assert (fault.hits, s3.output("first")) == (1, b"0\n")

        proxy.fail(request_, 503, skip=skip)
        # Arrow reports a 503 under either name.
        busy = r"cannot (read|write) 's3://.*(SLOW_DOWN|SERVICE_UNAVAILABLE)"
        with pytest.raises(unskew.Error, match=busy) as caught:
            lines.write_text(uri("never"), retries=9)
        assert caught.value.report.to_dict()["retries"] == MOST_OUTAGES - 1
        assert s3.names("never") == []


@pytest.mark.stress
def test_a_workers_task_runs_again_if_the_store_drops_its_requests(s3, proxy):
    s3.put("in/lines", text := text_of(range(2000)))
    fault = proxy.fail("^GET .*/lines", "cut", times=RETRIES + 2, skip=1)
    with unskew.Engine(workers=1):
        lines = unskew.read_text(s3.uri("in", proxy.port))
        run = lines.write_text(s3.uri("out"), split_size="1GB")
    assert (fault.hits, run.report.to_dict()["retries"]) == (fault.times, 1)
    assert s3.output("out") == text


@pytest.mark.stress
def test_a_slow_copy_is_waited_for(s3, proxy):
    held = proxy.fail("^PUT .*/part-", "hold")
    run = write(["line"], s3.uri("out", proxy.port), wait=False)
    wait_until(lambda: held.hits)
    time.sleep(SILENCE_S * 1.5)
    held.release.set()
    run.wait()
    assert (held.hits, s3.output("out")) == (1, b"line\n")


@pytest.mark.parametrize("kind", ["text", "gzip", "zstd", "parquet"])
def test_a_read_that_is_refused_midway_is_not_taken_for_an_end_or_for_damage(s3, proxy, kind):
    values = [os.urandom(50).hex() for _ in range(20_000)]
    content = parquet_of(pa.table({"x": values})) if kind == "parquet" else text_of(values)
    s3.put("in", pa.compress(content, kind) if kind in ("gzip", "zstd") else content)
    proxy.fail("^GET .*/in$", 403, skip=3 if kind == "parquet" else 2)
    read = unskew.read_parquet if kind == "parquet" else unskew.read_text
    with pytest.raises(
        unskew.InputError, match=f"^cannot read '{s3.name('in')}'.*ACCESS_DENIED.*keys"
    ):
        read(s3.uri("in", proxy.port)).collect()


def test_a_refused_read_of_an_objects_last_bytes_names_the_cause(s3, proxy):
    s3.put("in", b"line\n" * 100_000)
    [file] = list_files([s3.uri("in", proxy.port)])
    fault = proxy.fail("^GET .*/in$", 403, times=1)
    with open_input(file) as opened:
        opened.seek(file.size - 5)
        with pytest.raises(unskew.InputError, match="ACCESS_DENIED"):
            opened.read()
        assert (fault.hits, opened.read()) == (1, b"line\n")


@pytest.mark.parametrize(
    "request_", [STAGED_PART, "^PUT .*/part-00001", "^PUT .*_report", "^PUT .*_SUCCESS"]
)
def test_a_refused_write_leaves_the_old_output_as_it_was(s3, proxy, request_):
    write(["old"], s3.uri("out"))
    report = s3.get("out/_report.json")
    proxy.fail(request_, 403)
    items = unskew.from_items(["a"]).union(unskew.from_items(["b"]))
    with pytest.raises(unskew.StorageError, match=r"cannot write 's3://.*ACCESS_DENIED"):
        items.write_text(s3.uri("out", proxy.port), overwrite=True)
    assert (s3.output("out"), s3.get("out/_report.json")) == (b"old\n", report)


def test_a_job_succeeds_if_only_the_answer_to_its_last_write_is_lost(s3, proxy):
    lost = proxy.fail(r"^PUT .*_SUCCESS$|^POST .*_SUCCESS\?uploadId", "unanswered")
    write(["new"], s3.uri("out", proxy.port))
    assert lost.hits
    assert s3.output("out") == b"new\n"


def test_an_upload_that_a_killed_worker_abandons_is_no_part_of_the_output(s3, proxy, tmp_path):
    def large(letter):
        (tmp_path / "pid").write_text(str(os.getpid()))
        return letter * (11 << 20)  # more than one request takes

    held = proxy.fail("partNumber=2", "hold", times=1)
    run = unskew.from_items("x").map(large).write_text(s3.uri("out", proxy.port), wait=False)
    wait_until(lambda: held.hits)
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert run.report.to_dict()["retries"] == 1
    assert proxy.count(r"^POST .*\?uploads") == proxy.count("^POST .*uploadId") + 1
    assert s3.output("out") == b"x" * (11 << 20) + b"\n"


@pytest.mark.parametrize(
    ("request_", "left", "message"),
    [
        ("partNumber=2", r"/\d+-1$", "holds no input files"),
        ("^PUT .*/part-00001", "part-00000", "an incomplete output"),
    ],
    ids=["uploading", "publishing"],
)
def test_what_a_killed_driver_leaves_is_not_read_and_goes_with_the_next_job(
    s3, proxy, tmp_path, request_, left, message
):
    source = """
        import os, sys, unskew
        def line(size):
            open(f"{os.getpid()}.pid", "w").close()
            return "x" * size
        items = unskew.from_items([1]).union(unskew.from_items([11 << 20]))
        items.map(line).write_text(sys.argv[1])
    """
    held = proxy.fail(request_, "hold")
    with python_process(tmp_path, write_script(tmp_path, source), s3.uri("out", proxy.port)):
        wait_until(lambda: held.hits and any(re.search(left, name) for name in s3.names()))
    wait_until(
        lambda: not any(is_running(int(pid_file.stem)) for pid_file in tmp_path.glob("*.pid"))
    )
    with pytest.raises(unskew.InputError, match=message):
        unskew.read_text(s3.uri("out")).collect()
    write(["again"], s3.uri("out"))
    assert s3.output("out") == b"again\n"


def test_a_job_that_stalls_before_its_list_does_not_spoil_the_one_that_overtook_it(s3, proxy):
    held = proxy.fail("^PUT .*/_SUCCESS", "hold", times=1)
    stalled = write(["stalled"], s3.uri("out", proxy.port), wait=False)
    wait_until(lambda: held.hits == 1)
    write(["overtook"], s3.uri("out"), overwrite=True)
    held.release.set()
    with pytest.raises(unskew.OutputError, match="another job wrote"):
        stalled.wait()
    assert unskew.read_text(s3.uri("out")).collect() == ["overtook"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_jobs_that_end_together_exactly_one_is_published(s3, proxy, overwrite):
    held = proxy.fail("^PUT .*/turn", "hold", times=2)
    uri = s3.uri("out", proxy.port)
    runs = {name: write([name], uri, overwrite=overwrite, wait=False) for name in "ab"}
    wait_until(lambda: held.hits == 2)
    held.release.set()
    with ThreadPoolExecutor() as pool:
        errors = {name: pool.submit(run.wait).exception() for name, run in runs.items()}
    (winner,) = [name for name, error in errors.items() if error is None]
    (error,) = filter(None, errors.values())
    assert isinstance(error, unskew.OutputError)
    assert "another job wrote" in str(error)
    assert s3.output("out") == text_of([winner])


def test_a_job_that_another_overtakes_fails_and_leaves_that_output_alone(s3, tmp_path):
    gate = Gate(tmp_path)
    slow = unskew.from_items(["slow"]).map(gate).write_text(s3.uri("out"), wait=False)
    gate.wait_for()
    write(["fast"], s3.uri("out"))
    gate.open()
    with pytest.raises(unskew.OutputError, match="another job wrote"):
        slow.wait()
    assert s3.output("out") == b"fast\n"


def test_secrets_are_in_no_message_and_no_output(s3, proxy):
    s3.put("in", b"line\n" * 100)  # with room for a refusal
    lines = unskew.read_text(s3.uri("in"), include_path=True)
    told = [str(lines.write_text(s3.uri("out")).report)]
    told += [s3.get(f"out/{name}").decode() for name in s3.names("out")]
    proxy.fail("^(GET|PUT)", 403)
    for job in (
        lines.map(lambda _: 1 / 0).collect,
        lambda: lines.write_text(s3.uri("out")),
        lambda: lines.write_text(s3.uri("new"), resume=True),
        lambda: lines.write_text(s3.uri("new", proxy.port)),
        lambda: lines.write_text(Path(s3.uri("new"))),
        unskew.read_text(s3.uri("in", proxy.port)).collect,
        unskew.read_text(s3.uri("missing")).collect,
        unskew.read_text(s3.uri("in", login=f"{KEY}:{SECRET}x@")).collect,
        unskew.read_text(s3.uri("in") + "&no_such_option=1").collect,
        unskew.read_text(s3.uri("in").replace("s3:", "s4:")).collect,
        unskew.read_parquet(s3.uri("in")).collect,
    ):
        with pytest.raises(unskew.Error) as caught:
            job()
        told.append(str(caught.value))
    assert any("not for ***" in text for text in told)
    assert [text for text in told if KEY in text or "hush" in text] == []


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("s3://k:se/cr+et@b//a//c/?region=r", "s3://b/a/c"),
        ("s3://b/me@example/day-?.csv", "s3://b/me@example/day-?.csv"),
        ("s3a://b/a", "s3://b/a"),
        ("S3N://k:secret@b/a", "s3://b/a"),
        ("gs://b/a?retry_limit_seconds=1", "gs://b/a"),
        ("abfs://box@account.example/a?sig=secret", "abfs://box@account.example/a"),
        ("hdfs://me@head:8020/a", "hdfs://me@head:8020/a"),
    ],
)
def test_the_name_that_is_shown_for_a_uri(uri, name):
    assert locate(uri)[1] == name  # which contacts nothing


def test_the_commands_take_uris(s3, tmp_path):
    s3.put("in", b"b a b\n")
    result = run_python(tmp_path, "-m", "unskew", "wordcount", s3.uri("in"), "-o", s3.uri("out"))
    assert result.returncode == 0, result.stderr
    assert sorted(s3.output("out").splitlines()) == [b"a\t1", b"b\t2"]
    result = run_python(tmp_path, "-m", "unskew", "generate", "words", "-o", s3.uri("new"))
    assert f"'{s3.name('new')}' is on an object store" in result.stderr


def test_a_job_that_no_one_waits_for_is_published_before_python_exits(s3, tmp_path):
    source = """
        import sys, time, unskew
        unskew.from_items([0.2]).map(time.sleep).write_text(sys.argv[1], wait=False)
    """
    printed_by(tmp_path, source, s3.uri("out"))
    assert s3.output("out") == b"None\n"


def test_a_local_job_loads_nothing_for_stores(tmp_path):
    source = """
        import sys, unskew
        unskew.read_text(__file__).write_text("out")
        print(sorted({"pyarrow", "concurrent.futures", "unskew.storage.stores"} & set(sys.modules)))
    """
    assert printed_by(tmp_path, source) == "[]\n"


def use_environment(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{s3.port}")
    monkeypatch.setenv("AWS_REGION", REGION)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


def test_whole_files_and_a_dataset_are_read_from_a_store(s3):
    contents = {"a.zst": pa.compress(b"one", "zstd", asbytes=True), "b": b"", "c.tar": b"two"}
    for name, content in contents.items():
        s3.put(f"in/{name}", content)
    assert unskew.read_files(s3.uri("in")).collect() == [
        (s3.name(f"in/{name}"), content)
        for name, content in zip(contents, [b"one", b"", b"two"], strict=True)
    ]
    for day in 1, 2:
        s3.put(f"table/day={day}/part.parquet", parquet_of(TABLE))
    file_system, folder = fs.FileSystem.from_uri(locate(s3.uri(""))[0].uri)[0], s3.path("table")
    dataset = ds.dataset(folder, filesystem=file_system, partitioning="hive")
    assert "a dataset of 2 files" in (data := unskew.from_arrow(dataset)).explain()
    assert data.to_arrow() == dataset.to_table()


def impatient_file_system(port):
    """It tries each request only once."""
    return fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        endpoint_override=f"http://{HOST}:{port}",
        retry_strategy=fs.AwsDefaultS3RetryStrategy(0),
    )


def test_a_dataset_outlasts_a_busy_or_failing_store(s3, proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pa.table({"n": range(60_000)})
    s3.put("part.parquet", parquet_of(table, row_group_size=20_000))
    dataset = ds.dataset(s3.path("part.parquet"), filesystem=impatient_file_system(proxy.port))
    # Its own pickle would give the tasks pyarrow's usual retries.
    reduced = impatient_file_system, (proxy.port,)
    monkeypatch.setitem(copyreg.dispatch_table, fs.S3FileSystem, lambda _: reduced)
    with unskew.Engine(workers=0):
        early = proxy.fail("^HEAD", 503, times=2)
        data = unskew.from_arrow(dataset)
        # The footer and the first row group are read before these.
        busy = proxy.fail("^GET", 503, times=2, skip=2)
        run = data.write_parquet("out", split_size="1GB")
        assert (early.hits, busy.hits, run.report.to_dict()["retries"]) == (2, 2, 0)
        assert pq.read_table("out") == table

        proxy.fail("^HEAD", 500, times=1, skip=1)  # the first is the caller's
        run = data.write_parquet("again", split_size="1GB")
        assert (run.report.to_dict()["retries"], pq.read_table("again")) == (1, table)


def test_a_server_uses_the_endpoint_and_the_keys_of_each_client(s3, monkeypatch):
    s3.put("in", b"b\na\n")
    serve = "-m", "unskew", "serve", "--socket", "s", "--workers", 1
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        python_process(Path(short), *serve) as server,
    ):
        assert server.stderr.readline().startswith("serving")
        use_environment(s3, monkeypatch)
        with unskew.Engine(address=f"{short}/s"):
            unskew.read_text(s3.name("in")).sort().write_text(s3.name("out"))
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
            with pytest.raises(unskew.OutputError, match="ACCESS_DENIED"):
                write(["other"], s3.name("other"))
        server.terminate()
        server.wait()
    assert s3.output("out") == b"a\nb\n"


def test_on_ray_the_nodes_need_no_shared_folder(s3, shared_ray, monkeypatch):
    for number in range(4):
        s3.put(f"in/{number}", parquet_of(TABLE))
    use_environment(s3, monkeypatch)
    with shared_ray.engine():
        sums = unskew.read_parquet(s3.name("in")).aggregate("city", n=("n", "sum"))
        sums.write_parquet(s3.name("sums"), partition_by="city")
        totals = unskew.read_parquet(s3.name("sums")).map(lambda row: row["n"])
        totals.sort().write_text(s3.name("out"))
    assert s3.output("out") == text_of(4 * sum(range(start, 100, 4)) for start in range(4))
