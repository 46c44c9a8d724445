"""Spans: the positions that one reduce task covers, and their merge from all runs."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.merge import Merge
from unskew.shuffle.runs import Run, RunWriter

# What a run costs a merge besides its block.
_CURSOR_SIZE = 1024


class Cut(NamedTuple):
    """A place between two entries. Cuts compare in the order of their places.

    Between two keys it is just the later key. Inside a key, it is the start of a block.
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


def stretches(runs: Sequence[Run], low: Cut | None, high: Cut | None) -> list[Run]:
    """What each run has between two cuts, which may be nothing."""
    found = []
    for place, run in enumerate(runs):
        start = low.block if low and low.run == place else 0
        bound, stop = high.bound_in(place) if high else None, None
        if high and high.run == place:
            bound, stop = high.bound_in(place - 1), high.block
        found.append(run.between(low.bound_in(place) if low else None, bound, start, stop))
    return found


def merge_runs(runs: Sequence[Run], prefix_size: int, descending: bool = False) -> Merge:
    sources = [(read_blocks(run.path, run.offsets), run.low, run.high) for run in runs]
    return Merge(sources, prefix_size, descending)


def narrowed(runs: Sequence[Run], memory: int, new_path: Callable[[], str]) -> Sequence[Run]:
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


def _batches(runs: Sequence[Run], memory: int) -> list[list[Run]]:
    batches: list[list[Run]] = [[]]
    used = 0
    for run in runs:
        need = run.largest_block + _CURSOR_SIZE
        if used + need > memory and len(batches[-1]) >= 2:
            batches.append([])
            used = 0
        batches[-1].append(run)
        used += need
    return batches
