"""Spans: the positions that one reduce task covers, and their merge from all runs."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.cost import cost_of
from unskew.shuffle.merge import Merge
from unskew.shuffle.runs import INDEXED_SIZE, RunWriter, SortedRun

# What a run costs a merge besides its block.
_CURSOR_SIZE = 1024
_NEAREST_ENTRIES = 1024


class Cut(NamedTuple):
    """A point between two entries. Cuts compare in the order of the entries.

    Between two keys it is just the later key. Inside a key, it is the start of a block, or with
    the block -1, the first that its run has of the position.
    """

    position: bytes
    run: int = -1
    block: int = 0
    key_length: int = 0

    @property
    def divided_keys(self) -> frozenset[bytes]:
        return frozenset([self.position[: self.key_length]] if self.run >= 0 else [])

    def bound_in(self, run: int) -> bytes:
        """The position itself falls before the cut in the earlier runs, and after in the later."""
        return self.position + b"\0" if run < self.run else self.position


def run_slices(runs: Sequence[SortedRun], low: Cut | None, high: Cut | None) -> list[SortedRun]:
    """What each run has between two cuts, which may be nothing."""
    found = []
    for number, run in enumerate(runs):
        start = max(0, low.block) if low and low.run == number else 0
        bound, stop = high.bound_in(number) if high else None, None
        if high and high.run == number and high.block >= 0:
            bound, stop = high.bound_in(number - 1), high.block
        found.append(run.between(low.bound_in(number) if low else None, bound, start, stop))
    return found


def covering(runs: Sequence[SortedRun], low: Cut | None, high: Cut | None) -> list[SortedRun]:
    """What a join's other runs have of the keys between two cuts: all of one that is cut inside."""
    start, stop = low and Cut(low.position), high and Cut(high.bound_in(-1))
    return [run for run in run_slices(runs, start, stop) if run.firsts]


def merge_runs(runs: Sequence[SortedRun], prefix_size: int, descending: bool = False) -> Merge:
    sources = [(read_blocks(run.path, run.offsets), run.low, run.high) for run in runs]
    return Merge(sources, prefix_size, descending)


def entry_costs(
    runs: Sequence[SortedRun], after: Cut, before: Cut | None, divide_keys: bool
) -> dict[Cut, float]:
    """The nearest points to cut between two others, which it reads the blocks to find.

    The index does not tell them, and one block may hold most of a task's real cost.
    """
    current_key = after.position[: after.key_length]
    low = after.position if divide_keys else current_key + b"\xff" * INDEXED_SIZE
    entries = []
    for number, run in enumerate(runs):
        start = after.block if divide_keys and number == after.run else 0
        near = run.between(low, before.position if before else None, start)
        skipped = run.offsets.index(near.offsets[0])
        outlines = islice(merge_runs([near], 0).outlines(), _NEAREST_ENTRIES // len(runs) + 2)
        for position, key_length, block, records, size in outlines:
            block = skipped + block if position == near.firsts[block] else -1
            entries.append((Cut(position, number, block, key_length), cost_of(records, 1, size)))
    costs: dict[Cut, float] = defaultdict(int)
    for cut, cost in sorted(entries):
        key = cut.position[: cut.key_length]
        if len(cut.position) < INDEXED_SIZE and (divide_keys or key != current_key):
            is_inside = divide_keys and (key == current_key or Cut(key) in costs)
            costs[cut if is_inside else Cut(key)] += cost
    return costs


def narrowed(
    runs: Sequence[SortedRun], memory: int, new_path: Callable[[], str]
) -> Sequence[SortedRun]:
    """Merges neighbouring runs until a block of each fits in `memory`."""
    temporary: set[str] = set()
    while len(batches := _batches(runs, memory)) > 1:
        runs = []
        for batch in batches:
            writer = RunWriter(new_path(), sum(run.cost for run in batch), resolution=256)
            writer.packer.copy(merge_runs(batch, 0))
            merged = writer.finish()
            for path in temporary & {run.path for run in batch}:
                os.unlink(path)
            temporary.add(merged.path)
            if merged.firsts:
                runs.append(merged)
    return runs


def _batches(runs: Sequence[SortedRun], memory: int) -> list[list[SortedRun]]:
    batches: list[list[SortedRun]] = [[]]
    used = 0
    for run in runs:
        need = run.largest_block + _CURSOR_SIZE
        if used + need > memory and len(batches[-1]) >= 2:
            batches.append([])
            used = 0
        batches[-1].append(run)
        used += need
    return batches
