"""The task that merges some of a node's runs into one, while the maps go on.

The merged run has the same entries, each with the number of the spill that it came from. It is not
combined again, so no user code runs, and a reducer gets what it would have got from the spills.

The catalog has the origins of those spills, which are known only once all maps have ended. Ties and
cuts thus mean the same in a merged run as in its sources.
"""

import heapq
import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from unskew.operators.context import BUFFER_PERCENT, TaskContext
from unskew.operators.contracts.samples import LISTED_KEYS, KeySample, lowest_keys
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.keys import stable_hash
from unskew.shuffle.partitions import PREFIX_SIZE
from unskew.shuffle.run_writer import RunWriter, summary_of
from unskew.shuffle.runs import RunFile, RunSlice, SortedRun
from unskew.shuffle.spans import RunMerger, indexes_of
from unskew.worker.shuffle_writer import PROBE_KEYS, ToRuns
from unskew.worker.spills import HeavyKey, Spill, StoredSpill, require_one_partition_a_key

# It spreads the offsets of successive merges' summaries evenly, however many there are.
_GOLDEN_RATIO = 0.6180339887498949
# Blocks for each row of a summary, so that its rows stand for nearly equal costs.
_BLOCKS_PER_ROW = 8


class TaskSpills(NamedTuple):
    """Some consecutive spills of one map task."""

    rank: tuple[int, ...]  # of the task, in its phase
    first: int
    length: int


class MergeRuns(NamedTuple):
    sink: ToRuns  # of the map tasks, with the resolution of the merged run's summary
    sources: Sequence[StoredSpill]  # in the order of the input
    names: Sequence[TaskSpills]  # of those
    number: int  # among the shuffle's merges
    block_size: int
    is_replay: bool = False

    def run(self, context: TaskContext) -> Spill:
        spills = [source.load().numbered(number) for number, source in enumerate(self.sources)]
        if self.sink.placement.function is not None:
            require_one_partition_a_key(spills)
        operation = self.sink.spec.build(context, self.sink.side)
        context.instances.abandon_task()
        heavy_keys, merger = _heavy_keys(spills), operation.run_merger
        exact_keys = [key.position for key in heavy_keys if operation.divides_heavy_keys]
        runs = self._narrowed(merger, [spill.run.file for spill in spills], context)
        cost, rows = sum(run.cost for run in runs), self.sink.resolution
        path = context.new_path(self.sink.folder)
        writer = RunWriter(path, cost, _BLOCKS_PER_ROW * rows, block_size=self.block_size)
        entries = merger.merged(runs, Bounds(), self.sink.placement.prefix_size, is_for_run=True)
        if exact_keys:
            writer.packer.copy_apart(entries, frozenset(exact_keys))
        else:
            writer.packer.copy(entries, keeps_entries=True)
        run = summary_of(writer.finish(), rows, self.number * _GOLDEN_RATIO % 1, exact_keys)
        sample = self._sample(spills, heavy_keys, writer, context)
        hashes = [spill.hashes for spill in spills if spill.hashes is not None]
        self._remove_temporary(runs)
        return Spill(
            run=run._replace(file=run.file._replace(side=self.sink.side)),
            records=sum(spill.records for spill in spills),
            heavy_keys=heavy_keys,
            digest=writer.file.digest,
            hashes=b"".join(hashes) if len(hashes) == len(spills) else None,
            traits=frozenset().union(*(spill.traits for spill in spills)),
            records_digest=sum(spill.records_digest for spill in spills),
            sample=sample,
        )

    def _narrowed(
        self, merger: RunMerger, files: Sequence[RunFile], context: TaskContext
    ) -> Sequence[SortedRun]:
        """No more than one merge can hold, in memory that a replay has too, for the same bytes."""
        runs = indexes_of(RunSlice(file, Bounds()) for file in files)
        new_path = partial(context.new_path, self.sink.folder)
        memory = context.worker_memory * BUFFER_PERCENT // 100
        return merger.narrowed(runs, Bounds(), memory, new_path)

    def _remove_temporary(self, runs: Sequence[SortedRun]) -> None:
        for path in {run.path for run in runs} - {source.path for source in self.sources}:
            os.unlink(path)

    def _sample(
        self,
        spills: Sequence[Spill],
        heavy_keys: Sequence[HeavyKey],
        writer: RunWriter,
        context: TaskContext,
    ) -> KeySample | None:
        samples = [spill.sample for spill in spills if spill.sample is not None]
        if not samples or self.sink.effort is None:
            return None
        keys = lowest_keys(samples, self.sink.effort.sampled_keys)
        merged = KeySample(keys, None, any(sample.has_order_values for sample in samples))
        if not (files := [sample.heads for sample in samples if sample.heads is not None]):
            return merged
        merger = RunMerger()
        runs = self._narrowed(merger, files, context)
        heads = writer.append_run(merger.merged(runs, Bounds()))
        self._remove_temporary(runs)
        positions = [
            *(key.position for key in heavy_keys if key.records),
            *(at for _, at, _ in keys),
        ]
        return merged._replace(heads=heads, listings=_listings(positions, spills))

    def __str__(self) -> str:
        return "the merge of a node's runs"


def _listings(positions: Sequence[bytes], spills: Sequence[Spill]) -> dict[bytes, tuple[int, int]]:
    listed = list(enumerate(map(Spill.listed_keys, spills)))
    return {
        position: (
            next(number for number, keys in listed if position in keys),
            sum(1 << n for n, keys in listed if len(keys) >= LISTED_KEYS and position not in keys),
        )
        for position in positions
    }


def _heavy_keys(spills: Sequence[Spill]) -> list[HeavyKey]:
    """As one map task's run would list them, from counts that may fall short."""
    counts, labels = Counter[tuple[bytes, bool]](), dict[bytes, str]()
    probe_keys: dict[bytes, HeavyKey] = {}
    for key in (key for spill in spills for key in spill.heavy_keys):
        if key.records:
            counts[key.position, key.is_placed] += key.records
            labels.setdefault(key.position, key.label)
        else:
            probe_keys.setdefault(key.position, key)
    heavy = [
        HeavyKey(position, labels[position], records, is_placed)
        for (position, is_placed), records in counts.most_common(LISTED_KEYS)
    ]
    highest = heapq.nlargest(PROBE_KEYS, probe_keys, key=lambda at: stable_hash(at[PREFIX_SIZE:]))
    return heavy + [probe_keys[position] for position in highest]
