"""Records kept in scratch in their own order: items from memory, and results to collect."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter, read_blocks
from unskew.shuffle.values import pack, unpack


class Spool(NamedTuple):
    """Some blocks of a file. Both lists are running totals, with one more row than blocks."""

    path: str
    offsets: list[int]
    records: list[int]

    @property
    def length(self) -> int:
        return self.records[-1] - self.records[0]

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    def batches(self) -> Iterator[list[Any]]:
        return map(unpack, read_blocks(self.path, self.offsets))

    def first(self, count: int) -> "Spool":
        """With `records` capped, the last block may hold more than it is said to."""
        end = self.records[0] + count
        blocks = sum(total < end for total in self.records[:-1])
        records = [min(total, end) for total in self.records[: blocks + 1]]
        return Spool(self.path, self.offsets[: blocks + 1], records)

    def split(self, split_size: int) -> list["Spool"]:
        splits, start = [], 0
        for stop in range(1, len(self.offsets)):
            full = self.offsets[stop] - self.offsets[start] >= split_size
            if full or stop == len(self.offsets) - 1:
                rows = slice(start, stop + 1)
                splits.append(Spool(self.path, self.offsets[rows], self.records[rows]))
                start = stop
        return splits


def write_spool(
    path: str,
    records: Iterator[Any],
    block_size: int = BLOCK_SIZE,
    dumps: Callable[[Any], bytes] | None = None,
    divisible: bool = True,
) -> Spool:
    """A `divisible` spool starts with small blocks, so that even a short one can be split."""
    writer = BlockWriter(path)
    spool = Spool(path, [writer.size], [0])
    while True:
        most_records = spool.length // 128 + 1 if divisible else sys.maxsize
        block, count = pack(records, most_records, block_size, dumps)
        if not count:
            writer.flush()
            return spool
        writer.write(block)
        spool.offsets.append(writer.size)
        spool.records.append(spool.length + count)
