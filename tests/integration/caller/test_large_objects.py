"""A function's large objects are written once for each node, and kept while they are unchanged."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import (
    Gate,
    output_of,
    paths_in,
    python_process,
    wait_until,
    write_script,
)
from unskew import from_items
from unskew.driver import blob_store

RUNS_ON_RAY = True
ENGINE_WORKERS = 2
CELLS = 300_000


def mapped_file(array):
    """The path and the inode of the file that holds this array's memory, if any does."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *path = line.split()
        start, stop = (int(edge, 16) for edge in span.split("-"))
        if start <= array.ctypes.data < stop:
            return (path[0], inode) if inode != "0" else None
    raise AssertionError("the array is nowhere")


def blobs_in(folder):
    return paths_in(folder, "**/blob-*/*")


needs_maps = pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")


@needs_maps
def test_arrays_of_every_kind_are_mapped_and_equal(engine):
    numbers = np.arange(CELLS)
    frozen = numbers + 1
    frozen.flags.writeable = False
    arrays = [numbers, frozen, numbers[::2], numbers.astype("M8[s]"), numbers.reshape(3, -1).T]
    arrays += [np.full(5001, number) for number in range(50)]
    frame, table = pd.DataFrame({"x": numbers / 2}), pa.table({"x": numbers * 3})
    text = os.urandom(2 << 20)

    def look(_):
        every = [*arrays, frame["x"].to_numpy(), table["x"].chunk(0).to_numpy()]
        facts = [(a.tobytes(), a.dtype, a.shape, a.flags.writeable) for a in every]
        return facts, text, all(map(mapped_file, every)), all(a.flags.aligned for a in every)

    [(facts, copy, is_mapped, is_aligned)] = from_items([0]).map(look).collect()
    assert is_mapped and is_aligned
    assert (facts, copy) == look(0)[:2]


@needs_maps
def test_a_blob_is_kept_until_its_array_changes(engine):
    array = np.arange(CELLS)

    def run(offset):
        seen = from_items(range(30)).map(lambda _: (array[7] + offset, mapped_file(array)))
        found = set(seen.collect(split_size=8))
        return {cell for cell, _ in found}, {file for _, file in found}

    (first, files), (second, later_files) = run(0), run(1)
    array[7] = -1
    third, new_files = run(0)
    assert (first, second, third) == ({7}, {8}, {-1})
    # A node's copy is named for its original.
    folders = [
        {Path(path).parent.name for path, _ in each} for each in (files | later_files, new_files)
    ]
    assert list(map(len, folders)) == [1, 1] and folders[0] != folders[1]
    assert len({path for path, _ in files | later_files}) == len(files | later_files)


def test_a_change_after_submission_does_not_reach_the_job(engine, tmp_path):
    array, gate = np.zeros(CELLS), Gate(tmp_path)
    cells = from_items([0]).map(gate).map(lambda _: array[-1])
    run = cells.write_text(tmp_path / "out", wait=False)
    array[-1] = 1
    gate.open()
    assert cells.collect() == [1]
    run.wait()
    assert output_of(tmp_path / "out") == b"0.0\n"


def test_a_write_reaches_no_other_job_and_no_equal_array(engine):
    array, twin = np.zeros(CELLS), np.zeros(CELLS)

    def write(_):
        before, array[0] = array[0], 1
        return before, array[0], twin[0]

    for _ in range(4):
        assert from_items([0]).map(write).collect() == [(0, 1, 0)]


@needs_maps
def test_a_worker_unmaps_an_array_when_its_job_ends(engine):
    array = np.ones(CELLS)

    def recursive(n):
        return recursive(n - 1) if n else (os.getpid(), mapped_file(array)[0])

    [(pid, path)] = from_items([1]).map(recursive).collect()
    wait_until(lambda: path not in Path(f"/proc/{pid}/maps").read_text(), timeout_s=10)


def test_idle_blobs_are_bounded_and_go_with_the_engine(tmp_path, monkeypatch):
    array, gate = np.zeros(CELLS), Gate(tmp_path)
    monkeypatch.setattr(blob_store, "MOST_IDLE_BYTES", 2 * array.nbytes)
    cells = from_items([0]).map(lambda _: array[0])
    with unskew.Engine(workers=2, scratch_dir=tmp_path):
        waiting = cells.map(gate).write_text(tmp_path / "out", wait=False)
        [in_use] = blobs_in(tmp_path)
        for number in range(1, 6):
            array[0] = number
            assert cells.collect() == [number]
        assert len(blobs_in(tmp_path)) == 3 and in_use.exists()
        gate.open()
        waiting.wait()
        large = np.ones(3 * CELLS)
        with pytest.raises(unskew.UserCodeError):
            from_items([0]).map(lambda _: large["a"]).collect(retries=0)
        assert [path.stat().st_size for path in blobs_in(tmp_path)] == [large.nbytes]
    assert not blobs_in(tmp_path)


def test_a_server_keeps_each_clients_blobs_apart_and_only_while_it_lives(server, tmp_path):
    source = f"""
        import sys, numpy, unskew
        array = numpy.arange({CELLS})
        with unskew.Engine(address={server.address!r}):
            print(unskew.from_items([7]).map(lambda n: int(array[n])).collect(), flush=True)
            sys.stdin.read()
    """
    array = np.arange(CELLS)
    cells = from_items([7]).map(lambda n: array[n])
    with unskew.Engine(address=server.address):
        assert cells.collect() == [7]
        ours = blobs_in(server.folder)
        assert cells.collect() == [7] and blobs_in(server.folder) == ours and len(ours) == 1
        with python_process(tmp_path, write_script(tmp_path, source), stdin=-1) as other:
            assert other.stdout.readline() == "[7]\n" and len(blobs_in(server.folder)) == 2
            other.kill()
        wait_until(lambda: blobs_in(server.folder) == ours)
        array[7] = 0
        assert cells.collect() == [0]
    assert not blobs_in(server.folder)
