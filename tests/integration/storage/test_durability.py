"""An output is on the disk before it appears, and a kill at any point leaves the old or the new."""

import errno
import fcntl
import os
import signal
from pathlib import Path

import pyarrow as pa
import pytest

import unskew
from tests.support.processes import names_in, output_of, run_python, write_script
from unskew import scratch_paths
from unskew.operators.context import TaskContext
from unskew.operators.instances import Instances
from unskew.storage import swapping
from unskew.worker.sinks import ToBlocks, ToParts, ToText

pytestmark = pytest.mark.usefixtures("engine")

OLD, NEW = unskew.from_items(["old"]), unskew.from_items(["new"])
TABLE = pa.table({"k": [n % 20 for n in range(100)], "n": range(100)})
WRITERS = {
    "text": lambda out: NEW.write_text(out, overwrite=True),
    "reducers": lambda out: NEW.distinct().write_text(out, partitioner="hash", overwrite=True),
    "csv": lambda out: unskew.from_arrow(TABLE).write_csv(out, overwrite=True),
    "no rows": lambda out: unskew.from_arrow(TABLE[:0]).write_jsonl(out, overwrite=True),
    "partitions": lambda out: unskew.from_arrow(TABLE).write_parquet(
        out, partition_by="k", overwrite=True
    ),
}


def inode(path):
    return path.stat().st_ino if path.exists() else None


def note_syncs(monkeypatch, look):
    """For each sync in this process: its inode, and what `look` gave just after it."""
    syncs, fsync = [], os.fsync

    def noted(descriptor):
        fsync(descriptor)
        syncs.append((os.fstat(descriptor).st_ino, look()))

    monkeypatch.setattr(os, "fsync", noted)
    return syncs


@pytest.mark.parametrize("writer", WRITERS)
def test_all_is_synced_before_the_swap_and_the_parent_before_the_old_output_goes(
    tmp_path, monkeypatch, writer
):
    OLD.write_text(out := tmp_path / "out")
    old = inode(out)
    with open(out / "part-00000") as part:
        syncs = note_syncs(monkeypatch, lambda: (inode(out), os.fstat(part.fileno()).st_nlink))
        WRITERS[writer](out)
    before = {synced for synced, (shown, _) in syncs if shown == old}
    assert before >= set(map(inode, [out, *out.rglob("*")]))
    assert (inode(tmp_path), (inode(out), 1)) in syncs


def test_the_parents_that_a_job_made_are_synced(tmp_path, monkeypatch):
    syncs = note_syncs(monkeypatch, lambda: None)
    NEW.write_text(tmp_path / "a/b/out")
    assert dict(syncs).keys() >= {inode(tmp_path / name) for name in ("", "a", "a/b")}


@pytest.mark.parametrize("root", [None, "/unskew-" + "0" * 16])
def test_a_worker_syncs_its_parts_only_on_a_cluster(tmp_path, monkeypatch, root):
    from unskew.formats.csv.outputs import CsvOutput

    monkeypatch.setattr(scratch_paths, "node_root", root)
    syncs, folder = note_syncs(monkeypatch, lambda: None), str(tmp_path)
    context = TaskContext([], Instances(), 1 << 24, 1, float, 0, False, print, None)
    ToText(folder).consume(iter(["a"]), context)
    ToBlocks(folder, None, "gzip").consume(iter([b"a\n"]), context)
    ToParts(folder, CsvOutput(), TABLE.schema, ("k",)).consume(iter([TABLE]), context)
    assert len(parts := set(map(inode, tmp_path.iterdir()))) == 22
    assert dict(syncs).keys() == (parts if root else set())


def test_a_failed_sync_fails_the_job_and_keeps_the_old_output(tmp_path, monkeypatch):
    OLD.write_text(out := tmp_path / "out")
    monkeypatch.setattr(os, "fsync", refusal(errno.EIO))
    with pytest.raises(unskew.StorageError, match="Input/output error"):
        NEW.write_text(out, overwrite=True)
    assert (output_of(out), names_in(tmp_path)) == (b"old\n", ["out"])


def refusal(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


KILLED = """
    import os, signal, sys, unskew
    from unskew.storage import swapping

    exchanges, fatal = sys.argv[1:]

    def die(event, arguments):
        if event == "os.rename" and os.path.basename(arguments[0]) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    if exchanges == "no":
        swapping._exchange = lambda *_: False
    sys.addaudithook(die)
    with unskew.Engine(workers=1):
        unskew.from_items(["new"]).write_text("data/out", overwrite=True)
"""


def test_with_an_exchange_there_is_no_moment_between_two_renames(tmp_path):
    OLD.write_text(out := tmp_path / "data/out")
    assert run_python(tmp_path, write_script(tmp_path, KILLED), "yes", "new").returncode == 0
    assert output_of(out) == b"new\n"


@pytest.mark.parametrize("comer", ["reader", "glob", "writer"])
def test_without_one_whoever_comes_next_brings_the_old_output_back(tmp_path, comer):
    OLD.write_text(out := tmp_path / "data/out")
    assert (
        run_python(tmp_path, write_script(tmp_path, KILLED), "no", "new").returncode
        == -signal.SIGKILL
    )
    assert not out.exists()
    if comer == "writer":
        with pytest.raises(unskew.OutputError, match="already exists"):
            NEW.write_text(out)
        assert names_in(out.parent) == ["out"]
    else:
        assert unskew.read_text(out if comer == "reader" else out / "part-*").collect() == ["old"]
    assert output_of(out) == b"old\n"


def test_a_live_swap_that_a_reader_undoes_is_tried_again(tmp_path, monkeypatch):
    OLD.write_text(out := tmp_path / "out")
    rename, undone = os.rename, []

    def meddle(source, target):
        rename(source, target)
        if Path(source) == out and not undone:
            swapping.restore_missing(str(out))
            undone.append(output_of(out))

    monkeypatch.setattr(swapping, "_exchange", lambda *_: False)
    monkeypatch.setattr(os, "rename", meddle)
    NEW.write_text(out, overwrite=True)
    assert (undone, output_of(out), names_in(tmp_path)) == ([b"old\n"], b"new\n", ["out"])


def test_without_an_exchange_jobs_that_race_all_succeed_and_never_mix(tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "_exchange", lambda *_: False)
    jobs, out = [unskew.from_items(word * 3) for word in "abc"], tmp_path / "out"
    for _ in range(15):
        for run in [job.write_text(out, wait=False, overwrite=True) for job in jobs]:
            run.wait()
        assert output_of(out) in (b"a\n" * 3, b"b\n" * 3, b"c\n" * 3)
    assert names_in(tmp_path) == ["out"]


def test_a_lock_on_the_parent_does_not_hold_a_job_up(tmp_path):
    parent = os.open(tmp_path, os.O_RDONLY)
    try:
        fcntl.flock(parent, fcntl.LOCK_EX)
        for job in OLD, NEW:
            job.write_text(tmp_path / "out", overwrite=True)
    finally:
        os.close(parent)
    assert output_of(tmp_path / "out") == b"new\n"


@pytest.mark.parametrize("resume", [False, True])
def test_a_file_system_needs_no_locks_and_no_syncs(tmp_path, monkeypatch, resume):
    monkeypatch.setattr(fcntl, "flock", refusal(errno.ENOSYS))
    monkeypatch.setattr(os, "fsync", refusal(errno.EINVAL))
    with unskew.Engine(workers=1, scratch_dir=tmp_path):
        for job in OLD, NEW:
            job.write_text(tmp_path / "out", overwrite=True, resume=resume)
    assert (output_of(tmp_path / "out"), names_in(tmp_path)) == (b"new\n", ["out"])
