"""Spans: the records that one reduce task covers, and their merge from all of a shuffle's runs.

A span names its shuffle's catalog, a small file that lists the runs, and its bounds.

Its worker reads only the pages of each index, and the blocks, that lie between those bounds. A
merge holds one block of each run. If even those exceed its memory, it first merges neighbouring
runs.
"""

import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from unskew.scratch_paths import Extent
from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter, read_blocks
from unskew.shuffle.cost import cost_of
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.merge import Merge
from unskew.shuffle.run_writer import RunWriter
from unskew.shuffle.runs import INDEXED_SIZE, RunFile, RunSlice, SortedRun
from unskew.shuffle.stream import Stream

# What a run costs a merge besides its block.
_CURSOR_SIZE = 1024
_SMALLEST_BLOCK = 1 << 11
_NEAREST_ENTRIES = 1024


def write_catalog(path: str, files: Iterable[RunFile]) -> Extent:
    writer = BlockWriter(path)
    start = writer.size
    writer.write(pickle.dumps(list(map(tuple, files))))
    writer.flush()
    return Extent(path, start, writer.size)


def read_catalog(catalog: Extent) -> list[RunFile]:
    [block] = read_blocks(catalog.path, [catalog.start, catalog.start + catalog.size])
    return list(map(RunFile._make, pickle.loads(block)))


def block_size_for(runs: float, memory: int) -> int:
    """So that one merge in this memory can hold a block of each run, if that is practical."""
    return int(min(BLOCK_SIZE, max(_SMALLEST_BLOCK, memory / runs - 2 * _CURSOR_SIZE)))


def indexes_of(slices: Iterable[RunSlice]) -> list[SortedRun]:
    """Of those that may hold any record."""
    return [run for run in map(RunSlice.read_index, slices) if run.firsts]


def merge_runs(
    runs: Sequence[SortedRun], bounds: Bounds, prefix_size: int = 0, descending: bool = False
) -> Merge:
    sources = [(read_blocks(run.path, run.offsets), run.file) for run in runs]
    return Merge(sources, *bounds, prefix_size, descending)


def entry_costs(
    runs: Sequence[SortedRun], after: Cut, before: Cut | None, divide_keys: bool
) -> dict[Cut, float]:
    """The nearest points to cut between two others, which it reads the blocks to find.

    The index does not tell them, and one block may hold most of a task's real cost.
    """
    current_key = after.position[: after.key_length]
    near = Bounds(after if divide_keys else Cut(current_key + b"\xff" * INDEXED_SIZE), before)
    entries = [
        (Cut(position, origin, ordinal, key_length), cost_of(records, 1, size))
        for run in runs
        for position, origin, ordinal, key_length, records, size in islice(
            merge_runs([run.between(near)], near).outlines(), _NEAREST_ENTRIES // len(runs) + 2
        )
    ]
    costs: dict[Cut, float] = defaultdict(int)
    for cut, cost in sorted(entries):
        key = cut.position[: cut.key_length]
        if len(cut.position) < INDEXED_SIZE and (divide_keys or key != current_key):
            is_inside = divide_keys and (key == current_key or Cut(key) in costs)
            costs[cut if is_inside else Cut(key)] += cost
    return costs


class RunMerger:
    """How a shuffle's runs are merged. This one takes their entries as they are."""

    def merged(
        self,
        runs: Sequence[SortedRun],
        bounds: Bounds,
        prefix_size: int = 0,
        descending: bool = False,
        is_for_run: bool = False,
    ) -> Stream:
        return merge_runs(runs, bounds, prefix_size, descending)

    def memory_for(self, run: SortedRun) -> int:
        return run.largest_block + _CURSOR_SIZE

    def narrowed(
        self, runs: Sequence[SortedRun], bounds: Bounds, memory: int, new_path: Callable[[], str]
    ) -> Sequence[SortedRun]:
        """Merges neighbouring runs until one merge of them fits in `memory`. Cuts stay valid."""
        temporary: set[str] = set()
        while len(batches := self._batches(runs, memory)) > 1:
            runs, block_size = [], block_size_for(len(batches), memory)
            for batch in batches:
                cost = sum(run.cost for run in batch)
                writer = RunWriter(new_path(), cost, resolution=256, block_size=block_size)
                writer.packer.copy(self.merged(batch, bounds, is_for_run=True), keeps_entries=True)
                run = writer.finish()
                for path in temporary & {run.path for run in batch}:
                    os.unlink(path)
                temporary.add(run.path)
                if run.firsts:
                    runs.append(run._replace(file=run.file._replace(side=batch[0].file.side)))
        return runs

    def _batches(self, runs: Sequence[SortedRun], memory: int) -> list[list[SortedRun]]:
        batches: list[list[SortedRun]] = [[]]
        used = 0
        for run in runs:
            need = self.memory_for(run)
            if used + need > memory and len(batches[-1]) >= 2:
                batches.append([])
                used = 0
            batches[-1].append(run)
            used += need
        return batches
