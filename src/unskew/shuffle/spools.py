"""Records kept in scratch in their own order: items from memory, and results to collect."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter, read_blocks
from unskew.shuffle.values import pack, unpack


class Spool(NamedTuple):
    """The records of a file from number `start` up to `stop`, and the blocks that hold them."""

    path: str
    # Running totals, with one more row than there are blocks.
    offsets: list[int]
    records: list[int]
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def size(self) -> int:
        held = self.records[-1] - self.records[0]
        return (self.offsets[-1] - self.offsets[0]) * self.length // max(1, held)

    def batches(self) -> Iterator[list[Any]]:
        for first, block in zip(self.records, read_blocks(self.path, self.offsets), strict=False):
            yield unpack(block)[max(0, self.start - first) : self.stop - first]

    def between(self, start: int, stop: int) -> "Spool":
        rows = slice(bisect_right(self.records, start) - 1, bisect_left(self.records, stop) + 1)
        return Spool(self.path, self.offsets[rows], self.records[rows], start, stop)

    def first(self, count: int) -> "Spool":
        return self.between(self.start, min(self.stop, self.start + count))

    def split(self, split_size: int) -> list["Spool"]:
        starts, begun = [self.start], self.offsets[0]
        for offset, first in zip(self.offsets, self.records, strict=True):
            if offset - begun >= split_size and first < self.stop:
                starts.append(first)
                begun = offset
        bounds = pairwise([*starts, self.stop])
        return [self.between(start, stop) for start, stop in bounds if start < stop]


def write_spool(
    path: str,
    records: Iterator[Any],
    block_size: int = BLOCK_SIZE,
    dumps: Callable[[Any], bytes] | None = None,
    divisible: bool = True,
) -> Spool:
    """A `divisible` spool starts with small blocks, so that even a short one can be split."""
    writer = BlockWriter(path)
    offsets, totals = [writer.size], [0]
    while True:
        most_records = totals[-1] // 128 + 1 if divisible else sys.maxsize
        block, count = pack(records, most_records, block_size, dumps)
        if not count:
            writer.flush()
            return Spool(path, offsets, totals, 0, totals[-1])
        writer.write(block)
        offsets.append(writer.size)
        totals.append(totals[-1] + count)
