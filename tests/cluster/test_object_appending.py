"""Writes with a `mode` on a real S3 server, which these tests start on loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unskew
from tests.support.kill_loop import kill_loop
from tests.support.processes import Gate, python_process, wait_until, write_script
from tests.support.s3_server import HOST, KEY, REGION, SECRET
from unskew.storage import conditional_writes, object_append, rival_jobs
from unskew.storage.listing import list_files

pytestmark = pytest.mark.usefixtures("s3_port", "engine")
ENGINE_WORKERS = 2

REPLACE = "replace_partitions"
SWITCH = "^PUT .*/_SUCCESS"


def write(uri, *rows, mode="append", **options):
    table = pa.table(list(zip(*rows, strict=True)), names=["day", "n"])
    return unskew.from_arrow(table).write_parquet(uri, partition_by="day", mode=mode, **options)


def read(uri):
    return [(row["day"], row["n"]) for row in unskew.read_parquet(uri).collect()]


def read_by_all(s3, path="out"):
    """Once it is seen that nothing else is there, and that pyarrow reads the same."""
    s3.output(path)
    theirs = pq.read_table(s3.path(path), filesystem=s3.files).to_pylist()
    rows = read(s3.uri(path))
    assert [(row["day"], row["n"]) for row in theirs] == rows
    return rows


def test_rows_are_appended_and_partitions_replaced(s3):
    uri = s3.uri(path := "a b%20+é/out")
    write(uri, ("a/b", 1), ("c", 2), mode=None)
    write(uri, ("a/b", 3), ("c", 4))
    write(uri, ("c", 5), ("d", 6), mode=REPLACE)
    unskew.read_parquet(s3.uri(f"{path}/day=d")).write_parquet(
        uri, partition_by="day", mode="append"
    )
    assert read_by_all(s3, path) == [("a/b", 1), ("a/b", 3), ("c", 5), ("d", 6), ("d", 6)]
    assert json.loads(s3.get(f"{path}/_SUCCESS"))["version"] == 1
    write(uri, ("e", 7), mode=None, overwrite=True)
    assert read_by_all(s3, path) == [("e", 7)]


@pytest.mark.stress
@pytest.mark.parametrize("request_", [SWITCH, "^GET .*/_SUCCESS"])
def test_a_store_that_is_busy_for_longer_than_obstore_waits_is_waited_for(s3, proxy, request_):
    write(s3.uri("out"), ("a", 1))
    busy = proxy.fail(request_, 503, times=2 * conditional_writes.RETRIES + 3)
    write(s3.uri("out", proxy.port), ("a", 2))
    assert (busy.hits, read_by_all(s3)) == (busy.times, [("a", 1), ("a", 2)])


def test_text_and_rejects_are_appended(s3):
    options = {"mode": "append", "rejects": s3.uri("bad"), "max_rejects": 1}
    for texts in "1a", "2", "3b":
        unskew.from_items(texts).map(int).write_text(s3.uri("out"), **options)
    assert s3.output("out") == b"1\n2\n3\n"
    assert s3.output("bad").count(b"\n") == 2


def test_what_may_not_be_added_to_is_left_alone(s3):
    write(s3.uri("out"), (1, 1))
    s3.put("theirs/part-00000.parquet", b"theirs")
    s3.put("theirs/_SUCCESS", b"")
    before = s3.names()
    with pytest.raises(unskew.OutputError, match="'n' is int64 there, and string here"):
        write(s3.uri("out"), (1, "one"))
    with pytest.raises(unskew.OutputError, match="is not a job's output"):
        write(s3.uri("theirs"), (1, 1))
    assert s3.names() == before


def test_a_store_that_ignores_conditions_is_refused(s3, monkeypatch):
    put = conditional_writes.obstore.put
    monkeypatch.setattr(conditional_writes.obstore, "put", lambda *given, **_: put(*given))
    with pytest.raises(unskew.OutputError, match="does not honour conditional writes"):
        write(s3.uri("out"), (1, 1))
    assert s3.names() == []


def test_keys_may_come_from_a_credentials_file(s3, tmp_path, monkeypatch):
    keys = f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    (tmp_path / "keys").write_text(keys)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{s3.port}")
    monkeypatch.setenv("AWS_REGION", REGION)
    source = """
        import sys, unskew
        with unskew.Engine(workers=1):
            unskew.from_items("a").write_text(sys.argv[1], mode="append")
    """
    script = write_script(tmp_path, source)
    with python_process(tmp_path, script, s3.name("out")) as process:
        assert process.wait() == 0, process.stderr.read()
    assert s3.output("out") == b"a\n"


@pytest.mark.parametrize("old", [[], [(1, 0)]])
def test_a_job_that_stalls_before_its_list_adds_to_what_overtook_it(s3, proxy, old):
    if old:
        write(s3.uri("out"), *old)
    held = proxy.fail(SWITCH, "hold", times=1)
    stalled = write(s3.uri("out", proxy.port), (1, 2), (2, 2), wait=False)
    wait_until(lambda: held.hits)
    for pattern in ["out", "out/*/*.parquet", "out/day=1"] if old else []:
        assert read(s3.uri(pattern)) == old
    write(s3.uri("out"), (1, 1))
    held.release.set()
    stalled.wait()
    assert read_by_all(s3) == [*old, (1, 1), (1, 2), (2, 2)]


def test_jobs_that_append_at_once_all_succeed(s3):
    for run in [write(s3.uri("out"), (1, n), wait=False) for n in range(4)]:
        run.wait()
    assert sorted(read_by_all(s3)) == [(1, n) for n in range(4)]


def test_a_replacement_spares_rows_that_came_while_it_ran(s3, proxy):
    held = proxy.fail(SWITCH, "hold", times=1)
    stalled = write(s3.uri("out", proxy.port), (1, 2), mode=REPLACE, wait=False)
    wait_until(lambda: held.hits)
    write(s3.uri("out"), (1, 1))
    held.release.set()
    with pytest.raises(unskew.OutputError, match=r"another job wrote .*day=1"):
        stalled.wait()
    assert read_by_all(s3) == [(1, 1)]


def test_a_job_with_a_mode_and_one_without_never_mix(s3, proxy, monkeypatch):
    monkeypatch.setattr(object_append, "PATIENCE_S", 0)
    held = proxy.fail(SWITCH, "hold", times=1)
    stalled = write(s3.uri("out", proxy.port), (1, 1), wait=False)
    wait_until(lambda: held.hits)
    with pytest.raises(unskew.OutputError, match="another job is appending"):
        write(s3.uri("out"), (1, 2), mode=None)
    write(s3.uri("out"), (1, 3), mode=None, overwrite=True)
    held.release.set()
    with pytest.raises(unskew.OutputError, match="another job wrote"):
        stalled.wait()
    assert read_by_all(s3) == [(1, 3)]
    held = proxy.fail(SWITCH, "hold", times=1)
    stalled = write(s3.uri("out", proxy.port), (1, 4), mode=None, overwrite=True, wait=False)
    wait_until(lambda: held.hits)
    with pytest.raises(unskew.OutputError, match="another job is replacing"):
        write(s3.uri("out"), (1, 5))
    held.release.set()
    stalled.wait()
    assert read_by_all(s3) == [(1, 4)]


@pytest.mark.parametrize("kind", ["unanswered", "repeated"])
def test_rows_are_added_once_if_the_answer_to_the_list_is_lost(s3, proxy, kind):
    write(s3.uri("out"), (1, 1))
    lost = proxy.fail(SWITCH, kind, times=1)
    write(s3.uri("out", proxy.port), (1, 2))
    assert (lost.hits, read_by_all(s3)) == (1, [(1, 1), (1, 2)])


def test_a_refused_list_leaves_the_table_as_it_was(s3, proxy):
    write(s3.uri("out"), (1, 1))
    proxy.fail(SWITCH, 403)
    with pytest.raises(unskew.StorageError, match=r"cannot write .*_SUCCESS.*not for \*\*\*"):
        write(s3.uri("out", proxy.port), (1, 2), mode=REPLACE)
    assert read_by_all(s3) == [(1, 1)]


def test_the_staging_folder_of_another_hosts_job_goes_once_it_is_idle(s3, monkeypatch):
    s3.put(claim := "out/_unskew-0123456789ab/claim", b"00000000 0000 0000 000001")
    write(s3.uri("out"), (1, 1))
    assert claim in s3.names()
    monkeypatch.setattr(rival_jobs, "_IDLE_S", -1)
    write(s3.uri("out"), (1, 2))
    assert read_by_all(s3) == [(1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("pattern", "verb", "mode"),
    [("out", "GET", "append"), ("out", "GET", REPLACE), ("out/*/*.parquet", "HEAD", "append")],
)
def test_a_listing_that_is_older_than_the_list_is_made_again(s3, proxy, pattern, verb, mode):
    for n in range(1 if mode == "append" else 3):  # so that a replacement shortens the list
        write(s3.uri("out"), (1, n))
    held = proxy.fail(f"^{verb} .*/out/_SUCCESS", "hold", times=1)
    with ThreadPoolExecutor() as pool:
        files = pool.submit(list_files, [s3.uri(pattern, proxy.port)], False)
        wait_until(lambda: held.hits)
        write(s3.uri("out"), (1, 2), (2, 2), mode=mode)
        held.release.set()
        assert [file.name for file in files.result()] == [
            s3.name(f"out/{part}") for part in s3.parts("out")
        ]


def test_a_reader_that_a_replacement_overtakes_fails(s3, tmp_path):
    write(s3.uri("out"), (1, 1), (2, 2))
    with unskew.Engine(workers=1) as one:
        held = unskew.read_parquet(s3.uri("out")).map(gate := Gate(tmp_path))
        run = held.write_text(tmp_path / "copy", wait=False, engine=one)
        gate.wait_for()
        with unskew.Engine(workers=0):
            write(s3.uri("out"), (2, 3), mode=REPLACE)
        gate.open()
        with pytest.raises(unskew.InputError, match=r"day=2.* was removed .* run the job again"):
            run.wait()


@pytest.mark.parametrize(
    "kills", [1, pytest.param(200, marks=[pytest.mark.stress, pytest.mark.timeout(3600)])]
)
def test_after_a_kill_the_table_is_the_old_one_or_the_new(s3, tmp_path, kills):
    readers = [lambda: read(s3.uri("out")), lambda: read(s3.uri("out/day=*/*.parquet"))]
    published = kill_loop(tmp_path, s3.uri("out"), readers, range(kills))
    print(f"{published} of {kills} killed jobs had been published")
    assert kills < 100 or 0 < published < kills
    write(s3.uri("out"), (1, 1))
    read_by_all(s3)


def test_a_server_appends_with_the_keys_of_its_client(s3, server):
    with unskew.Engine(address=server.address):
        write(s3.uri("out"), (1, 1), (2, 2))
        write(s3.uri("out"), (2, 3), mode=REPLACE)
    assert read_by_all(s3) == [(1, 1), (2, 3)]


def test_both_modes_work_on_ray(s3, shared_ray, tmp_path):
    with shared_ray.engine():
        for out in s3.uri("out"), tmp_path / "out":
            write(out, (1, 1), (2, 2))
            write(out, (1, 3.0))
            write(out, (2, 4), mode=REPLACE)
            assert read(out) == [(1, 1), (1, 3), (2, 4)]
