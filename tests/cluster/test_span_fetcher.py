"""A span's fetch between real mirrors of real runs, with the test as their network."""

import os
import threading
import time
from collections import Counter
from itertools import count, pairwise
from queue import SimpleQueue
from random import Random

import pytest

from tests.support.processes import wait_until
from unskew import scratch_paths
from unskew.backends.ray import span_parts
from unskew.backends.ray.mirror import FetchProgress, Mirror, UnreachableError
from unskew.backends.ray.span_fetcher import SpanFetcher
from unskew.errors import StorageError
from unskew.shuffle import blocks, runs
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.run_writer import RunWriter
from unskew.shuffle.runs import RunSlice
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.spans import indexes_of, merge_runs
from unskew.shuffle.stream import Groups


class Cluster:
    """Node 0 fetches, and each of the three has two runs."""

    def __init__(self, folder, monkeypatch):
        self.roots = [str(folder / f"unskew-{node:016}") for node in range(3)]
        self.files, self.pairs, chance, serial = [], [], Random(0), count()
        keys = [5] * 50 + list(range(200))
        for origin in range(6):
            pairs = [(chance.choice(keys), next(serial)) for _ in range(2000)]
            self.files.append(self.write(origin % 3, f"{origin}-0", pairs, origin))
            self.pairs.append(pairs)
        self.expected = sorted(pair for pairs in self.pairs for pair in pairs)
        starts = merge_runs(self.indexes(Bounds()), Bounds()).outlines()
        self.cuts = [Cut(*start) for *start, _, _ in starts]
        self.calls, self.sent, self.silent, self.lost = Counter(), 0, set(), set()
        self.failures, self._counting = SimpleQueue(), threading.Lock()
        self.mirror = Mirror(0, self.roots[0], self._read_peer)

        def readable(path):
            return scratch_paths.file_under(getattr(self._here, "root", self.roots[0]), path)

        self._here = threading.local()
        monkeypatch.setattr(blocks, "readable", readable)
        monkeypatch.setattr(blocks, "await_bytes", self._await_bytes)
        monkeypatch.setattr(span_parts, "PART_SIZE", 1000)
        monkeypatch.setattr(span_parts, "_LEAST_EXTENT", 1)

    def write(self, node, name, pairs, origin):
        os.makedirs(f"{self.roots[node]}/job-1", exist_ok=True)
        buffer = SortBuffer(1 << 24)
        buffer.add_pairs(iter([pairs]), None, "")
        writer = RunWriter(f"{self.roots[node]}/job-1/{name}", 10 * len(pairs), 100, (origin,))
        writer.packer.copy(SortedBuffer(buffer, None))
        return writer.finish().file._replace(origin=origin)

    def indexes(self, bounds):
        return indexes_of(RunSlice(file, bounds) for file in self.files)

    def _read_peer(self, node, request, may_compress):
        self.calls[node] += 1
        if node in self.silent:
            raise UnreachableError
        self._here.root = self.roots[node]
        reply = Mirror(node, self.roots[node], None).read(request, may_compress)
        with self._counting:
            self.sent += sum(filter(None, reply.sizes))
        return reply

    def _await_bytes(self, extent):
        if self._is_reading:
            self.fetcher.want(extent, (arrived := threading.Event()).set)
            assert arrived.wait(30)

    _is_reading = False

    def fetch_first(self, bounds, batch_size=1 << 20, moved=None, reading="merged"):
        def node_at(root):
            return None if (node := self.roots.index(root)) in self.lost else node

        self.mirror.batch_size = lambda *_: batch_size
        self.progress = FetchProgress()
        self.fetcher = SpanFetcher(self.mirror, node_at, moved or {}, self.progress)
        return self.fetcher.fetch_first([(RunSlice(file, bounds), reading) for file in self.files])

    def stream(self):
        self.fetcher.stream_rest(self.failures.put)

    def read(self, bounds):
        self._is_reading = True
        try:
            groups = Groups(merge_runs(self.indexes(bounds), bounds))
            return [(key, value) for key, values in groups for value in values]
        finally:
            self._is_reading = False

    def settle(self):
        """No peer is busy between two of its batches either, so nothing may be due."""

        def is_settled(fetcher):
            with fetcher._lock:
                is_due = any(fetcher._is_due(parts[0]) for parts in fetcher._later.values())
                return not fetcher._busy and not is_due

        wait_until(lambda: is_settled(self.fetcher))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path, monkeypatch)


@pytest.mark.parametrize("batch_size", [1000, 1 << 20])
def test_spans_give_all_the_records_and_no_byte_comes_twice(cluster, batch_size):
    cuts, got = sorted(Random(1).sample(cluster.cuts, 6)), []
    for bounds in map(Bounds._make, pairwise([None, *cuts, None])):
        assert not cluster.fetch_first(bounds, batch_size).lost_paths
        cluster.stream()
        got += cluster.read(bounds)
        cluster.settle()
    assert got == cluster.expected
    remote = [file for file in cluster.files if not file.path.startswith(cluster.roots[0])]
    assert cluster.sent == sum(file.footer[2] - len(blocks.MAGIC) for file in remote)
    if batch_size == 1 << 20:
        assert cluster.calls == {1: 7, 2: 7}, "a small span costs one call for each peer"


def test_a_wait_for_bytes_does_not_make_a_key_the_slowest(cluster, monkeypatch):
    def start_late(extent):
        if not waits:
            time.sleep(wait_s)
            waits.append(extent)
            cluster.stream()
        cluster._await_bytes(extent)

    waits, wait_s, cluster._is_reading = [], 0.6, True
    monkeypatch.setattr(blocks, "await_bytes", start_late)
    cluster.fetch_first(Bounds(), batch_size=8000)
    groups = Groups(merge_runs(cluster.indexes(Bounds()), Bounds()))
    groups.times_keys, began_s = True, time.monotonic()
    for key, _ in groups:
        assert key or not waits
        if key == 199:  # it outlasts all the others together, but for the wait
            time.sleep(0.01 + time.monotonic() - began_s - wait_s * len(waits))
    assert waits and groups.slowest[2] == 199


def test_batches_grow_while_no_worker_waits_for_them(cluster):
    cluster.fetch_first(Bounds(), batch_size=1000)
    assert (parts := len(cluster.fetcher._later[1])) > 15
    cluster.stream()
    wait_until(lambda: not cluster.fetcher._later)
    cluster.settle()
    assert cluster.calls[1] < parts / 2 and cluster.read(Bounds()) == cluster.expected


def test_a_node_parses_each_page_of_its_indexes_once(cluster, monkeypatch):
    reads, read = Counter(), runs.read_blocks
    monkeypatch.setattr(
        runs, "read_blocks", lambda path, at: reads.update([(path, *at)]) or read(path, at)
    )
    for cut in cluster.cuts[100::200]:
        cluster.fetch_first(Bounds(cut, None))
    assert set(reads.values()) == {1} and 0.6 < cluster.progress.remote_share < 0.75


@pytest.mark.parametrize("seed", range(4))
def test_after_a_cut_only_the_head_comes_and_that_is_enough(cluster, seed):
    cut = Random(seed).choice(cluster.cuts[10:300])
    cluster.fetch_first(Bounds(), batch_size=1000)
    cluster.fetcher.stop_at(cut)
    cluster.stream()
    cluster.settle()
    assert cluster.sent
    sent, head = cluster.sent, cluster.read(Bounds(None, cut))
    assert cluster.sent == sent and head == cluster.expected[: len(head)]
    # A worker may read beyond its cut, as the merge of a table in order does.
    assert cluster.read(Bounds()) == cluster.expected and cluster.sent > 1.3 * sent


def test_a_cut_inside_a_key_leaves_a_join_all_of_that_key_s_partners(cluster):
    hot = max(
        ([c for c in cluster.cuts if c.position == cut.position] for cut in cluster.cuts), key=len
    )
    cluster.fetch_first(Bounds(), batch_size=1000, reading="by key")
    cluster.fetcher.stop_at(hot[1])
    cluster.stream()
    cluster.settle()
    sent, head = cluster.sent, cluster.read(Bounds(None, hot[1]).of_whole_keys())
    assert cluster.sent == sent and head == [pair for pair in cluster.expected if pair[0] <= 5]


def test_a_peer_that_falls_silent_in_the_middle_loses_all_its_runs(cluster):
    cluster.fetch_first(Bounds(), batch_size=1000)
    cluster.silent.add(2)
    cluster.stream()
    failures = cluster.failures.get(timeout=30)
    assert failures.silent_nodes == [2]
    assert sorted(failures.lost_paths) == [file.path for file in cluster.files[2::3]]


def test_a_run_that_vanishes_in_the_middle_is_lost_and_its_node_is_not(cluster):
    cluster.fetch_first(Bounds(), batch_size=1000)
    os.unlink(path := cluster.files[1].path)
    cluster.stream()
    failures = cluster.failures.get(timeout=30)
    assert (failures.lost_paths, failures.silent_nodes) == ([path], [])
    assert {(fetch.node, fetch.path) for fetch in failures.damaged} == {(1, path)}


def test_a_lost_peer_is_not_missed_for_what_has_come_already(cluster):
    first_half = Bounds(None, cluster.cuts[600])
    cluster.fetch_first(first_half)
    cluster.lost.add(1)
    cluster.silent.add(2)
    assert not cluster.fetch_first(Bounds(cluster.cuts[300], first_half.high)).lost_paths
    failures = cluster.fetch_first(Bounds())
    assert (len(failures.lost_paths), failures.silent_nodes) == (4, [2])


def test_replayed_runs_are_read_under_their_first_names(cluster):
    moved = {}
    for origin, node in (1, 0), (4, 2):
        again = cluster.write(node, f"9{origin}-0", cluster.pairs[origin], origin)
        moved[cluster.files[origin].path] = again.path
    cluster.lost.add(1)
    assert not cluster.fetch_first(Bounds(), 1000, moved).lost_paths
    cluster.stream()
    assert cluster.read(Bounds()) == cluster.expected and not cluster.calls[1]


def test_a_run_that_this_node_has_lost_is_restored_from_its_replay(cluster):
    os.unlink(path := cluster.files[0].path)
    failures = cluster.fetch_first(Bounds())
    assert failures.lost_paths == [path]
    assert [(fetch.node, fetch.path) for fetch in failures.damaged] == [(0, path)]
    again = cluster.write(1, "90-0", cluster.pairs[0], 0)
    assert not cluster.fetch_first(Bounds(), moved={path: again.path}).lost_paths
    assert cluster.read(Bounds()) == cluster.expected
    # The restored file may have holes, so no peer gets it.
    assert cluster.mirror.read([scratch_paths.Extent(path, 0, 8)], False).sizes == [None]


@pytest.mark.parametrize("place", ["block", "footer"])
def test_damage_on_the_peer_s_disk_is_an_error_and_no_wait(cluster, place):
    file = cluster.files[1]
    with open(file.path, "r+b") as damaged:
        damaged.seek(file.footer[0] - 3 if place == "block" else file.footer[2] - 3)
        damaged.write(b"bad")
    assert not cluster.fetch_first(Bounds(), batch_size=1000).lost_paths
    cluster.stream()
    with pytest.raises(StorageError, match="is damaged: the block at byte"):
        cluster.read(Bounds())
