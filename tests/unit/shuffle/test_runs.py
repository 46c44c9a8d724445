"""Runs, their footers, and the law that head and tail together give the records of the whole."""

import os
from itertools import count, pairwise
from random import Random

import pytest

from unskew.shuffle import blocks
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.run_writer import RunWriter
from unskew.shuffle.runs import RunSlice, read_page
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.spans import RunMerger, indexes_of, merge_runs
from unskew.shuffle.stream import Groups


def written(path, pairs, origin, resolution=300):
    buffer = SortBuffer(1 << 24)
    buffer.add_pairs(iter([pairs]), None, "")
    writer = RunWriter(str(path), 10 * len(pairs), resolution, (origin,))
    writer.packer.copy(SortedBuffer(buffer, None))
    return writer.finish().file._replace(origin=origin)


def indexes(files, bounds):
    return indexes_of(RunSlice(file, bounds) for file in files)


def pairs_in(runs, bounds):
    return [(key, value) for key, values in Groups(merge_runs(runs, bounds)) for value in values]


@pytest.fixture(params=range(4))
def shuffled(request, tmp_path):
    """The files of five spills, in no order, and their pairs as a stable sort gives them."""
    chance, serial = Random(request.param), count()
    keys = ["hot"] * 60 + ["w" * 2000 + "1", "w" * 2000 + "2"] + [f"k{n}" for n in range(100)]
    spills = [[(chance.choice(keys), next(serial)) for _ in range(600)] for _ in range(5)]
    files = [written(tmp_path / str(n), pairs, n) for n, pairs in enumerate(spills)]
    chance.shuffle(files)
    return files, sorted(pair for pairs in spills for pair in pairs)


def cuts_in(runs):
    starts = (Cut(*start) for *start, _, _ in merge_runs(runs, Bounds()).outlines())
    return [cut for cut in starts if len(cut.position) < 1024]


def test_the_spans_between_any_cuts_give_all_the_records_in_order(shuffled):
    files, expected = shuffled
    inside = Random(0).sample(cuts_in(indexes(files, Bounds())), 40)
    cuts = sorted([*inside[:30], *(Cut(cut.position) for cut in inside[30:])])
    assert any(cut.ordinal for cut in cuts)
    spans = [Bounds(*ends) for ends in pairwise([None, *cuts, None])]
    assert [pair for span in spans for pair in pairs_in(indexes(files, span), span)] == expected


def test_a_cut_means_the_same_in_runs_that_were_merged(shuffled, tmp_path):
    files, _ = shuffled
    runs, paths = indexes(files, Bounds()), (str(tmp_path / f"merged-{n}") for n in count())
    merged = RunMerger().narrowed(runs, Bounds(), 1, paths.__next__)
    assert len(merged) < len(runs)
    assert cuts_in(merged) == cuts_in(runs)
    for cut in Random(0).sample(cuts_in(runs), 20):
        tail = Bounds(cut, None)
        found = indexes([run.file for run in merged], tail)
        assert pairs_in(found, tail) == pairs_in(indexes(files, tail), tail)


def test_a_span_reads_only_its_own_pages_of_a_large_footer(tmp_path):
    file = written(tmp_path / "run", [(n, n) for n in range(20_000)], 0, resolution=5000)
    whole = RunSlice(file, Bounds()).read_index()
    part = RunSlice(file, Bounds(whole.cut_before(2000), whole.cut_before(2010)))
    assert part.read_index() == whole.blocks(2000, 2010)
    (start, directory, end), (pages, _) = file.footer, part.locate(read_page)
    assert end - directory + pages.size < (end - start) / 20


def test_a_run_with_no_records_has_no_blocks(tmp_path):
    empty = RunSlice(written(tmp_path / "run", [], 0), Bounds())
    assert (empty.read_index().firsts, empty.read_index().size) == ([], 0)


def test_a_block_may_be_larger_than_the_system_reads_at_once(tmp_path, monkeypatch):
    writer = blocks.BlockWriter(str(tmp_path / "large"))
    start, block, pread = writer.size, Random(0).randbytes(250), os.pread
    writer.write(block)
    writer.flush()
    monkeypatch.setattr(blocks, "_LARGEST_READ", 100)
    monkeypatch.setattr(os, "pread", lambda file, size, at: pread(file, min(100, size), at))
    assert list(blocks.read_blocks(writer.path, [start, writer.size])) == [block]
