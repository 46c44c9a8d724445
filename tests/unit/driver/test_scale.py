"""The rules that keep the driver's work in bounds on a large cluster."""

import random
import threading
from collections import Counter
from itertools import accumulate
from types import SimpleNamespace

import pytest

from unskew.driver.channel import Channel, Submission
from unskew.driver.coordinator import Coordinator
from unskew.driver.locality import bytes_by_node
from unskew.driver.log_relay import LogRelay
from unskew.driver.splitting import Splitter
from unskew.node.heartbeat import AttemptStatus
from unskew.node.protocol import Done
from unskew.planning.bdcp import assign
from unskew.planning.tiling import cut_costs, spread, tile, waves_of
from unskew.scheduling import pacing
from unskew.scheduling.scheduler import Scheduler
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.run_writer import summary_of
from unskew.shuffle.runs import RunFile, SortedRun
from unskew.storage.input_files import InputFile
from unskew.worker.job_spec import JobSpec
from unskew.worker.tasks import Close

MB = 1 << 20


@pytest.mark.parametrize(
    ("size", "runs", "workers", "waves"),
    [(0, 0, 2, 1), (8192 * MB, 64, 2, 16), (8192 * MB, 1024, 2, 4), (10**14, 750_000, 8000, 1)],
)
def test_spans_grow_once_runs_are_many(size, runs, workers, waves):
    assert waves_of(size, runs, workers) == waves


def _run(origin):
    """A third of its blocks are of one key."""
    chance = random.Random(origin)
    firsts = sorted([b"\x80hot"] * 200 + [chance.randbytes(4) for _ in range(400)])
    totals = [0, *accumulate(chance.randrange(50, 150) for _ in firsts)]
    ties = [(0, records) for records in totals[:-1]]
    return SortedRun(RunFile("", origin=origin), firsts, [4] * 600, ties, totals, totals, totals)


def test_summaries_give_true_cuts_and_even_spans():
    runs = list(map(_run, range(100)))
    summaries = [summary_of(run, 30, random.Random(run.file.origin).random()) for run in runs]
    every, summarized = cut_costs(runs, True, 8), cut_costs(summaries, True, 8)
    assert len(summarized) < len(every) / 15
    assert summarized.keys() <= every.keys()
    share, tiles = sum(every.values()) / 8, tile(summarized, 8)
    assert sum(tile.low.is_inside_key for tile in tiles[1:]) >= 2
    spans = [Bounds(low, high) for low, high, _ in tiles]
    for span, estimate in zip(spans, spread(summaries, spans, SortedRun.block_costs), strict=True):
        true = sum(run.between(span).cost for run in runs)
        assert true == pytest.approx(share, rel=0.05)
        assert estimate == pytest.approx(share, rel=0.15)


def test_light_keys_share_cut_points_and_a_heavy_key_keeps_its_own():
    runs, hot = list(map(_run, range(10))), Cut(b"\x80hot")
    every = cut_costs(runs, False)
    few = cut_costs(runs, False, step=(step := sum(every.values()) / 100))
    assert len(few) < 100 and few.keys() <= every.keys() and min(few) == min(every)
    assert sum(few.values()) == sum(every.values())
    assert few.pop(hot) == every[hot] and max(few.values()) <= step


@pytest.mark.parametrize(("total", "size"), [(10**12, 256 * MB), (10**14, 1024 * MB)])
def test_splits_grow_only_for_a_huge_input(total, size):
    file = InputFile("a", "/a", 10**11, 0, None, 0)
    text = SimpleNamespace(files=[file], form=SimpleNamespace(can_seek=bool), shape=None, step="")
    first, *_ = Splitter(total, 80, None, steals=True).of_text(text, may_unpack=False)
    assert first.cost == pytest.approx(size, rel=0.02)


def test_the_sizes_of_spans_come_from_a_sample_of_the_nodes_if_none_holds_much():
    runs = [_run(n)._replace(file=RunFile(str(n))) for n in range(200)]
    spans = [Bounds(None, Cut(b"\x40")), Bounds(Cut(b"\x40"), None)]
    files = SimpleNamespace(can_be_lost=True, holder_of=int)
    for span, held in zip(spans, bytes_by_node(runs, spans, files), strict=True):
        [size] = held.values()
        assert size == pytest.approx(sum(run.between(span).size for run in runs), rel=0.05)


def test_bdcp_does_not_search_every_reducer_for_each_key():
    class Nodes(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    nodes, sizes = Nodes("abab"), {bytes([key]): 1 for key in range(40)}
    table = assign(sizes, [1] * 4, nodes, {key: {"ba"[key[0] % 2]: 1} for key in sizes})
    assert all(nodes[reducer] == "ba"[key[0] % 2] for key, reducer in table.items())
    assert nodes.passes == 1


def test_a_large_cluster_is_watched_less_often_but_within_its_deadline():
    assert [pacing.tick_s(attempts) for attempts in (0, 64, 1280, 8000)] == [0.025, 0.025, 0.5, 3]
    assert [pacing.report_wait_s(nodes, 8) for nodes in (3, 100, 1000)] == [0.05, 2, 6]
    assert pacing.report_wait_s(1000, 2) == 1.5


class _FinishingNodes:
    """Once every worker has a task, ten of them finish."""

    def __init__(self, workers):
        self._workers, self._statuses = workers, {}
        self.reads, self.is_done = Counter(), threading.Event()

    def assign(self, worker, job_spec, assignment):
        self._statuses[assignment.attempt] = AttemptStatus(
            beats=0, attempt=assignment.attempt, work=0, busy_s=0, unreported_s=0
        )

    def release(self, attempt):
        del self._statuses[attempt]

    def status(self, attempt):
        self.reads[attempt] += 1
        return self._statuses[attempt]

    def statuses(self):
        return ((attempt, self.status(attempt)) for attempt in self._statuses)

    def poll(self, timeout_s):
        if len(self._statuses) == self._workers:
            self.reads.clear()
            for attempt in list(self._statuses)[:10]:
                self._statuses[attempt] = AttemptStatus(
                    beats=1, attempt=attempt, work=70, busy_s=2.0, unreported_s=0
                )
                yield Done(
                    attempt=attempt,
                    result=None,
                    counters={},
                    seconds=1,
                    shuffled_cost=0,
                    conditions=None,
                )
            self.read_by_commits = len(self.reads)
            self.is_done.set()

    def wake(self):
        pass


@pytest.mark.parametrize(("workers", "read"), [(16, 16), (800, 10)])
def test_a_commit_reads_the_other_attempts_only_if_they_are_few(workers, read):
    nodes, channel = _FinishingNodes(workers), Channel(LogRelay("", print), None)
    channel.job_spec = JobSpec(job=1, memory=MB, needs_closing=False, environment=None)
    by_node = [range(first, first + 8) for first in range(0, workers, 8)]
    coordinator = Coordinator(nodes, Scheduler(by_node, "fcs", 600))
    coordinator.start_job(channel, 0, False)
    inbox = channel.open_inbox(0)
    coordinator.submit(channel, 0, [Submission(work=Close(), cost=70)] * workers)
    is_done = nodes.is_done.wait(60)
    coordinator.stop()
    assert is_done
    assert nodes.read_by_commits == read
    commits = [inbox.get_nowait() for _ in range(10)]
    assert {(commit.work, commit.busy_s) for commit in commits} == {(70, 2.0)}
