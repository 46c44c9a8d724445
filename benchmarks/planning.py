"""How long the workers wait for the driver between a shuffle's last map and its first reduce.

The driver's own code tiles made-up runs, places the spans and pickles their tasks. Each worker
has mapped two splits of 256 MB into two runs each, and a tenth of the records have one key.
"""

import pickle
import random
import tempfile
import time
from collections.abc import Iterable, Sequence
from statistics import median
from types import SimpleNamespace
from typing import Any

from benchmarks.inputs import MB
from benchmarks.tables import Target, print_table
from benchmarks.trials import Trials
from unskew.driver.channel import Submission
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.driver.partitioners.auto import AutoPartitioner
from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import RunMaps, TaskRunner
from unskew.operators.distinct.records import Distinct
from unskew.plan.options import JobOptions
from unskew.scratch_paths import Extent
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.run_writer import summary_of
from unskew.shuffle.runs import RunFile, SortedRun
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import ToSpool
from unskew.worker.spills import HeavyKey, Spill

_WORKERS = (16, 64, 192)
_MOST_S = 0.3
_NODE_WORKERS = 8
_SPLITS, _SPILLS, _RUN_SIZE = 2, 2, 128 * MB
_KEY_SIZE, _BLOCK_RECORDS, _HEAVY_KEYS = 16, 600, 32


def made_up_spill(origin: int, node: int, resolution: int) -> Spill:
    chance, blocks = random.Random(origin), _RUN_SIZE // BLOCK_SIZE
    heavy = [random.Random(rank).randbytes(_KEY_SIZE) for rank in range(_HEAVY_KEYS)]
    firsts = [chance.randbytes(_KEY_SIZE) for _ in range(blocks - blocks // 10)]
    records = [block * _BLOCK_RECORDS for block in range(blocks + 1)]
    run = SortedRun(
        RunFile(f"{node}/{origin}", origin=origin),
        sorted(firsts + heavy[:1] * (blocks // 10)),
        [_KEY_SIZE] * blocks,
        [(0, ordinal) for ordinal in records[:-1]],
        [block * BLOCK_SIZE for block in range(blocks + 1)],
        records,
        records,
    )
    keys = [HeavyKey(key, key.hex(), records[-1] // 10**rank) for rank, key in enumerate(heavy)]
    return Spill(summary_of(run, resolution, chance.random()), records[-1], keys, digest=0)


class _Cluster(ScratchFiles):
    def __init__(self, workers: int, node_workers: int) -> None:
        self.can_be_lost = workers > node_workers
        self._cluster_view = ClusterView({n: n // node_workers for n in range(workers)}, {})

    def holder_of(self, path: str) -> int:
        return int(path.partition("/")[0])

    def held(self, extents: Iterable[Extent]) -> dict[int, float]:
        return {}


class _Sent(Exception):
    pass


class _Phases:
    """Pickles the reduce tasks, as sending them would, and runs none."""

    rates = ()

    def __init__(self, cluster_view: ClusterView) -> None:
        self.cluster_view = cluster_view

    def run(self, name: str, submissions: Sequence[Submission], hooks: object) -> None:
        for submission in submissions:
            pickle.dumps(submission.work)
        raise _Sent(time.perf_counter())


class _MadeUpMaps(TaskRunner):
    def shuffled(self, inputs: Sequence[TaskInput], sink: ToRuns, run: RunMaps) -> list[Spill]:
        nodes = self.phases.cluster_view.nodes
        spills = [
            made_up_spill(origin, nodes[origin % len(nodes)], sink.resolution_of(origin % _SPILLS))
            for origin in range(len(inputs) * _SPILLS)
        ]
        self.ended_s = time.perf_counter()
        return spills


def _wait_s(workers: int, node_workers: int) -> float:
    files = _Cluster(workers, node_workers)
    plan: Any = SimpleNamespace(options=JobOptions(), partition_function=None)
    phases: Any = _Phases(files.cluster_view())
    with tempfile.TemporaryDirectory() as folder:
        tasks = _MadeUpMaps(plan, phases, files, folder, 2048 * MB)
        maps: Any = [None] * workers * _SPLITS
        spans = AutoPartitioner(tasks, Distinct(), is_limited=False).shuffle(maps)
        try:
            tasks.run("reduce", spans, ToSpool(folder, False))
        except _Sent as sent:
            return float(sent.args[0] - tasks.ended_s)
    raise AssertionError("no reduce task was submitted")


def planning(trials: Trials) -> list[Target]:
    waits_s = {
        workers: [
            median(_wait_s(workers, node_workers) for _ in range(trials.repeats))
            for node_workers in (workers, _NODE_WORKERS)
        ]
        for workers in _WORKERS
    }
    rows = [[str(workers), *map("{:.3f}".format, each)] for workers, each in waits_s.items()]
    header = ["workers", "on one node", f"on nodes of {_NODE_WORKERS}"]
    print_table("planning: seconds from the last map to the first reduce", header, rows)
    quantity = f"seconds for {_WORKERS[-1]} workers"
    return [Target("planning", quantity, max(waits_s[_WORKERS[-1]]), at_most=_MOST_S)]
