"""Spans: the positions that one reduce task covers, and their merge from all runs."""

import os
from collections.abc import Callable, Iterator, Sequence

from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.merge import Merge
from unskew.shuffle.runs import Run, RunWriter

# What a run costs a merge besides its block.
_CURSOR_SIZE = 1024


def span_of(runs: Sequence[Run], low: bytes | None, high: bytes | None) -> list[Run]:
    """The stretch of each run from `low` up to `high`, in the order of the input."""
    stretches = (run.between(low, high) for run in runs)
    return [stretch for stretch in stretches if stretch.firsts]


def merge_runs(
    runs: Sequence[Run], prefix_size: int, descending: bool, on_block: Callable[[], None]
) -> Merge:
    def blocks(run: Run) -> Iterator[bytes]:
        for block in read_blocks(run.path, run.offsets):
            on_block()
            yield block

    return Merge([(blocks(run), run.low, run.high) for run in runs], prefix_size, descending)


def narrowed(runs: Sequence[Run], memory: int, new_path: Callable[[], str]) -> Sequence[Run]:
    """Merges neighbouring runs until a block of each fits in `memory`."""
    temporary: set[str] = set()
    while len(batches := _batches(runs, memory)) > 1:
        runs = []
        for batch in batches:
            writer = RunWriter(new_path(), sum(run.cost() for run in batch), resolution=1)
            writer.packer.copy(merge_runs(batch, 0, False, lambda: None))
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
