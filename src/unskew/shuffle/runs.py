"""Runs: files of entries sorted by position, each with a sparse index.

    file    |a a b|c d e|H H H|H H H|x y z|     checksummed blocks
    index    a     c     H     H     x          each block's first position
             0     3     6     9     12    15   running totals of records, entries and bytes

A `SortedRun` is the index of a file, or of the slice of it that a span covers.
"""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter
from unskew.shuffle.cost import cost_of
from unskew.shuffle.packing import Packer
from unskew.shuffle.stream import Stream

# Longer positions are cut short in the index, which would otherwise grow as large as the data.
INDEXED_SIZE = 1024


class SortedRun(NamedTuple):
    path: str
    firsts: list[bytes]
    key_lengths: list[int]
    # Running totals, with one more row than there are blocks.
    offsets: list[int]
    records: list[int]
    entries: list[int]
    # The positions to start at and to stop before. The outer blocks may hold others.
    low: bytes | None = None
    high: bytes | None = None
    side: int = 0  # of a join

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    @property
    def largest_block(self) -> int:
        return max((stop - start for start, stop in pairwise(self.offsets)), default=0)

    @property
    def cost(self) -> int:
        return cost_of(
            self.records[-1] - self.records[0], self.entries[-1] - self.entries[0], self.size
        )

    def block_costs(self, start: int) -> list[int]:
        rows = slice(start, None)
        totals = map(cost_of, self.records[rows], self.entries[rows], self.offsets[rows])
        return [after - before for before, after in pairwise(totals)]

    def between(
        self, low: bytes | None, high: bytes | None, start: int = 0, stop: int | None = None
    ) -> "SortedRun":
        """The positions from `low` up to `high`, in the blocks from `start` up to `stop`."""
        stop = len(self.firsts) if stop is None else stop
        if low is not None:
            start = max(start, bisect_left(self.firsts, low[:INDEXED_SIZE]) - 1)
        if high is not None:
            stop = max(start, min(stop, bisect_left(self.firsts, high)))
        blocks, totals = slice(start, stop), slice(start, stop + 1)
        return SortedRun(
            self.path,
            self.firsts[blocks],
            self.key_lengths[blocks],
            self.offsets[totals],
            self.records[totals],
            self.entries[totals],
            self.low if low is None or (self.low is not None and self.low > low) else low,
            self.high if high is None or (self.high is not None and self.high < high) else high,
            self.side,
        )


class RunWriter:
    """Entries go in through `packer`, in the order of their positions."""

    def __init__(
        self, path: str, expected_cost: int, resolution: int, seed: tuple[int, ...] = ()
    ) -> None:
        self._file = BlockWriter(path)
        self._run = SortedRun(path, [], [], [self._file.size], [0], [0])
        phase = checksum(repr(seed).encode()) / 2**64
        self.packer = Packer(self._add_block, BLOCK_SIZE, expected_cost, resolution, phase)

    def _add_block(
        self, block: bytes, first: bytes, key_length: int, records: int, entries: int
    ) -> None:
        self._file.write(block)
        run = self._run
        run.firsts.append(first[:INDEXED_SIZE])
        run.key_lengths.append(key_length)
        run.offsets.append(self._file.size)
        run.records.append(run.records[-1] + records)
        run.entries.append(run.entries[-1] + entries)

    @property
    def digest(self) -> int:
        return self._file.digest

    def finish(self) -> SortedRun:
        self.packer.end_block()
        self._file.flush()
        del self.packer  # it refers back to us, and the cycle would keep its buffers
        return self._run

    def append_run(self, stream: Stream) -> SortedRun:
        """Writes a further, small run behind the finished one, so that one file holds both."""
        self._run = SortedRun(self._run.path, [], [], [self._file.size], [0], [0])
        self.packer = Packer(self._add_block, BLOCK_SIZE, BLOCK_SIZE, 1, 0)
        self.packer.copy(stream)
        return self.finish()
