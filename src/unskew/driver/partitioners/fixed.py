"""The partitioners that fix each key's reducer before the maps, so fetches can overlap them.

These are `hash`, `range`, `bdcp`, a partition function, and the placements of the Hadoop adapters.
Each reducer has one span, and nothing is stolen.

BDCP is the balanced data clusters partitioner, from "Improvement of job completion time in
data-intensive cloud computing applications". It takes these steps:

- Sample `sample_ratio` of each split's records.
- Rehearse the real map, combiner and reducer on the sample, with one reducer on each worker.
- Estimate each key's size as its sampled records over the ratio.
- Measure each worker's speed as the cost that its heartbeats reported for each busy second.
- Assign the keys to reducers with `planning/bdcp.py`. The table keeps the largest keys that fit in
  a sixth of a worker's memory, and the other keys are hashed.

If the speeds differ, every worker reduces the same half second of the sample, and does so again if
they still differ. The last speeds count. Unequal reducers then run on the workers that were
measured.
"""

import time
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, groupby, islice
from typing import cast

from unskew.driver.channel import Submission
from unskew.driver.partitioners.base import Partitioner
from unskew.driver.partitioners.map_phase import save_table
from unskew.driver.phases import Finished
from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import result_of
from unskew.operators.context import BUFFER_PERCENT, MERGE_PERCENT
from unskew.planning.bdcp import Timing, assign, common_sample, measured_speeds
from unskew.planning.tiling import cut_records, tile
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.partitions import prefix_of
from unskew.shuffle.runs import RunFile, SortedRun
from unskew.worker.scratch_files import spills_of
from unskew.worker.shuffle_reader import Span
from unskew.worker.shuffle_writer import Placement
from unskew.worker.sinks import ToLoads, ToSpool
from unskew.worker.spills import Spill
from unskew.worker.splits import SampledSplit, SampleSummary
from unskew.worker.tasks import Pipeline, Rehearsal, Rehearsed, Split

# What a key in BDCP's table takes, in the driver and in each worker.
_TABLE_ROW_SIZE = 200
_MOST_TABLE_ROWS = 2_000_000
# As in Hadoop, reducers start to fetch once this share of the maps is done.
_SLOW_START = 0.05
# So many that two of the heaviest keys seldom share one.
_LEAST_BUCKETS = 1 << 15


class FixedPartitioner(Partitioner):
    @property
    def _reducer_workers(self) -> list[int]:
        """The worker that each reducer is planned for."""
        return list(islice(cycle(self._nodes), self._reducers))

    def shuffle(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        partitioner = self._options.partitioner
        if self._spec.placement is not None:
            placement = Placement(prefix=None, fixed_reducers=self._reducers)
            if self._spec.placement.balances and self._reducers > 1:
                return self._balanced(inputs, placement)
            return self._shuffle_by_number(inputs, placement, _SLOW_START)
        if partitioner == "range":
            return self._range(self._rereadable(inputs))
        if partitioner == "bdcp":
            return self._bdcp(self._rereadable(inputs))
        placement = Placement(prefix=self._reducers, function=self._tasks.partition_function)
        return self._shuffle_by_number(inputs, placement, _SLOW_START)

    def _rereadable(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """The same records as splits, so that a sample repeats no reducer, unpacking or parse."""
        splits: list[TaskInput] = []
        for _, alike in groupby(
            self._tasks.unpacked(inputs), lambda t: (t.step, t.operators, t.side, t.is_parsed)
        ):
            first, *_ = group = list(alike)
            if isinstance(first.source, Span):
                gives_tables = bool(first.source.spec.gives_tables)
                sink = ToSpool(
                    folder=self._tasks.temporary_folder(), divisible=True, takes_tables=gives_tables
                )
                spans = [replace(span, operators=()) for span in group]
                group = [
                    replace(split, operators=first.operators, side=first.side)
                    for split in self._tasks.spooled("reduce", spans, sink)
                ]
            elif first.is_parsed:
                group = self._tasks.parsed(group)
            splits += group
        return splits

    def _range(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        started_s, placement, folder = (
            time.monotonic(),
            Placement(prefix=None),
            self._tasks.new_folder(),
        )
        sampled, _, _ = self._sample(inputs, placement, folder)
        costs = cut_records([run for run, _ in sampled])
        bounds = self._decide_bounds(lambda: tile(costs, self._reducers))
        bounds += [Bounds(Cut(b""), Cut(b""))] * (self._reducers - len(bounds))
        self._tasks.files.release(folder)
        self.step.sample_s = time.monotonic() - started_s
        return self._shuffle_by_bounds(inputs, placement, bounds, _SLOW_START)

    def _bdcp(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        started_s = time.monotonic()
        placement, folder = Placement(prefix=self._workers), self._tasks.new_folder()
        runs, ratio, mappers = self._sample(inputs, placement, folder)
        made, speeds = self._rehearse(runs, placement, folder)
        self.step.speeds = speeds
        produced = {
            key: {str(n): c / ratio for n, c in by_node.items()} for key, by_node in made.items()
        }
        sizes = {key: sum(by_node.values()) for key, by_node in produced.items()}
        workers, reducers_on = self._reducer_workers, Counter(self._reducer_workers)
        is_equal = len(set(speeds.values())) == 1
        # Unequal reducers are tied to the workers that were measured, and share those workers.
        shares = [1 if is_equal else speeds[worker] / reducers_on[worker] for worker in workers]
        nodes = [str(self._nodes[worker]) for worker in workers]
        table = assign(sizes, shares, nodes, produced if len(set(nodes)) > 1 else None)
        if self._tasks.has_fixed_spans:
            rows = self._tasks.decide("table", lambda: [(k.hex(), n) for k, n in table.items()])
            table = {bytes.fromhex(key): reducer for key, reducer in rows}
        table_path = save_table(table, self._folder)
        self.step.sample_s = time.monotonic() - started_s
        # The locality rule holds only if each split is mapped where it was rehearsed.
        if len(set(nodes)) > 1:
            inputs = [
                replace(split, home=node) for split, node in zip(inputs, mappers, strict=True)
            ]
        spans = self._shuffle_by_number(
            inputs, Placement(prefix=self._reducers, table_path=table_path), 0
        )
        if is_equal:
            return spans
        return [replace(span, worker=worker) for span, worker in zip(spans, workers, strict=True)]

    def _balanced(self, inputs: Sequence[TaskInput], placement: Placement) -> list[TaskInput]:
        """BDCP on exact sizes. The maps' output is kept and weighed, since a sample reruns them."""
        started_s, buckets = time.monotonic(), max(_LEAST_BUCKETS, 16 * self._reducers)
        inputs = self._tasks.spooled(
            "map", inputs, ToSpool(folder=self._tasks.temporary_folder(), divisible=True)
        )
        mapped_s = time.monotonic()
        weighed = self._tasks.run("weigh", inputs, ToLoads(spec=self._spec, buckets=buckets))
        loads = map(sum, zip(*(output.written for output in weighed), strict=True))
        sizes = {prefix_of(bucket): load for bucket, load in enumerate(loads) if load}
        chosen = assign(sizes, [1] * self._reducers)
        table = array("I", (chosen.get(prefix_of(bucket), 0) for bucket in range(buckets)))
        self.step.sample_s = time.monotonic() - mapped_s
        spans = self._shuffle_by_number(
            inputs, placement._replace(table_path=save_table(table, self._folder)), 0
        )
        self.step.map_s += mapped_s - started_s
        return spans

    def _rehearse(
        self, runs: Sequence[tuple[SortedRun, int]], placement: Placement, folder: str
    ) -> tuple[dict[bytes, dict[int, int]], dict[int, float]]:
        """The sampled records that each node made of each key, and each worker's speed."""
        rows = min(_MOST_TABLE_ROWS, max(1000, self._tasks.memory // 6 // _TABLE_ROW_SIZE))
        makers, submissions = {run.path: node for run, node in runs}, []
        sampled, bounds = [run for run, _ in runs], list(map(_partition, range(self._workers)))
        spans = self._spans(sampled, self._write_catalog(sampled, placement, folder), bounds)
        for span, worker in zip(spans, self._nodes, strict=True):
            work = Rehearsal(span=span, most_keys=rows // self._workers + 1, makers=makers)
            submissions.append(
                Submission(
                    work=work, cost=span.cost, worker=worker, may_back_up=True, memory=MERGE_PERCENT
                )
            )
        tasks = self._tasks.phases.run("rehearse", submissions, counts=False)
        speeds = self._speeds(tasks)
        self._tasks.files.release(folder)
        made: dict[bytes, dict[int, int]] = {}
        for task in tasks:
            made |= cast(Rehearsed, task.result).key_sizes
        return made, dict(zip(self._nodes, speeds, strict=True))

    def _speeds(self, rehearsals: Sequence[Finished]) -> list[float]:
        """A worker may only seem slow, for its keys or its imports. So all then reduce the same."""
        if (sample := common_sample(self._timings(rehearsals))) is None:
            return [1.0] * len(rehearsals)
        chosen, most_work = sample
        common = rehearsals[chosen].submission
        shorter = cast(Rehearsal, common.work)._replace(most_keys=0, most_work=most_work)
        again = [replace(common, work=shorter, worker=worker) for worker in self._nodes]

        def measured() -> list[float]:
            tasks = self._tasks.phases.run("rehearse", again, counts=False)
            return measured_speeds(self._timings(tasks))

        # These keys may need an import that only some workers had done.
        return speeds if min(speeds := measured()) == 1 else measured()

    def _timings(self, rehearsals: Sequence[Finished]) -> list[Timing]:
        timings = []
        for task, node in zip(rehearsals, self._nodes.values(), strict=True):
            commit, result = task.commit, cast(Rehearsed, task.result)
            peers = node, result.claim_to_cores
            timings.append(Timing(commit.work, commit.busy_s, result.waited_s, peers))
        return timings

    def _sample(
        self, inputs: Sequence[TaskInput], placement: Placement, folder: str
    ) -> tuple[list[tuple[SortedRun, int]], float, list[int]]:
        """The sample's runs with their nodes, its share of the records, and each input's node."""
        sink, submissions = self._sink(len(inputs), placement, folder), []
        for seed, task_input in enumerate(inputs):
            assert isinstance(task_input.source, Split)
            sample = SampledSplit(task_input.source, self._options.sample_ratio, seed)
            work = Pipeline(
                source=sample,
                operators=task_input.operators,
                sink=sink._replace(side=task_input.side),
            )
            submission = Submission(
                work=work, cost=sample.cost, may_back_up=True, memory=BUFFER_PERCENT
            )
            submissions.append(self._tasks.with_locality(submission, task_input))
        tasks = self._tasks.phases.run("sample", submissions, counts=False)
        summaries = [cast(SampleSummary, result_of(task).read) for task in tasks]
        sampled = sum(summary.sampled for summary in summaries)
        total = sum(summary.total for summary in summaries)
        known = {**self._nodes, **self._tasks.phases.cluster_view.nodes}
        nodes = [known.get(task.commit.worker, -1) for task in tasks]
        spills = [
            (spill, node)
            for task, node in zip(tasks, nodes, strict=True)
            for spill in cast(Sequence[Spill], spills_of(task.result))
        ]
        runs = [(spill.numbered(origin).run, node) for origin, (spill, node) in enumerate(spills)]
        return runs, sampled / total if total else 1, nodes

    def _shuffle_by_number(
        self, inputs: Sequence[TaskInput], placement: Placement, start: float
    ) -> list[TaskInput]:
        return self._shuffle_by_bounds(
            inputs, placement, list(map(_partition, range(self._reducers))), start
        )

    def _shuffle_by_bounds(
        self,
        inputs: Sequence[TaskInput],
        placement: Placement,
        bounds: Sequence[Bounds],
        start: float,
    ) -> list[TaskInput]:
        """Each reducer's node fetches as the maps end, from when the share `start` of them has."""
        homes, unfetched = (
            [self._nodes[worker] for worker in self._reducer_workers],
            list[RunFile](),
        )

        def fetch_ahead(task: Finished, share: float) -> None:
            spills = spills_of(task.result)
            unfetched.extend(spill.run.file for spill in spills if isinstance(spill, Spill))
            if start <= share < 1 and unfetched:
                self.step.first_fetch_s = self.step.first_fetch_s or time.monotonic()
                for node in set(homes):
                    wanted = [b for home, b in zip(homes, bounds, strict=True) if home == node]
                    self._tasks.files.prefetch(node, unfetched.copy(), wanted)
                unfetched.clear()

        is_spread = len(set(self._nodes.values())) > 1
        spills = self._run_maps(inputs, placement, fetch_ahead if is_spread else None)
        runs = [spill.run for spill in spills]
        spans = self._spans(runs, self._write_catalog(runs, placement, self._folder), bounds)
        return [
            replace(task_input, home=home if is_spread else None)
            for task_input, home in zip(self._task_inputs(runs, spans), homes, strict=True)
        ]


def _partition(number: int) -> Bounds:
    return Bounds(Cut(prefix_of(number)), Cut(prefix_of(number + 1)))
