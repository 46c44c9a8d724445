"""Spools of tables that are small enough to need no file.

A held spool goes to the driver in its task's result, and on to the tasks that read it in their
splits. So any worker can take or steal its rows, and they outlive the worker and the node that made
them.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Self

import pyarrow as pa
from xxhash import xxh3_64

from unskew.formats.arrow.schemas import unified
from unskew.operators.tables.held_batches import Schemas, spool_tables
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.spools import Spool
from unskew.shuffle.tables.spools import block_table, evened, table_block

_BATCH_OVERHEAD = 512


class HeldSpool(Spool):
    """It has no extent in the file that it names, so no node tries to fetch or to copy that."""

    held: Sequence[bytes]

    @classmethod
    def of(cls, spool: Spool, held: Sequence[bytes]) -> Self:
        self = cls(*spool)
        self.held = held
        return self

    @property
    def cost(self) -> float:
        return sum(map(len, self.held)) * self.length / max(1, self.records[-1] - self.records[0])

    def blocks(self) -> Iterator[tuple[bytes, slice]]:
        for first, block in zip(self.records, self.held, strict=False):
            yield block, slice(max(0, self.start - first), self.stop - first)

    def between(self, start: int, stop: int) -> Spool:
        first, last = bisect_right(self.records, start) - 1, bisect_left(self.records, stop)
        part = Spool(self.path, self.offsets, self.records[first : last + 1], start, stop)
        return HeldSpool.of(part, self.held[first:last])


def hold_or_spool(
    path: str, tables: Iterator[pa.Table], budget: Callable[[], float], memory: int
) -> tuple[Spool, Schemas]:
    """Holds the tables if they fit in `budget()` bytes, which may shrink meanwhile."""
    held: list[pa.Table] = []
    size, last = 0, None
    for table in tables:
        table_size = table.nbytes + _BATCH_OVERHEAD
        if (size := size + table_size) > budget():
            held.append(table)
            break
        if len(table) and (last is None or not table.schema.equals(last, check_metadata=True)):
            # Unified as they come, so that a conflict fails the job now, not at its end.
            last = unified([table.schema] if last is None else [last, table.schema])
        # A slice would keep its whole batch in memory.
        is_slice = table.get_total_buffer_size() > 2 * table_size
        held.append(block_table(table_block(table)) if is_slice else table)
    if not held or size > budget():
        return spool_tables(path, chain(held, tables), memory)
    schema = held[0].schema if last is None else last
    return _held(path, evened(held, BLOCK_SIZE)), ((schema, last is not None),)


def _held(path: str, tables: Iterator[pa.Table]) -> HeldSpool:
    blocks, lengths, digest = [], [0], xxh3_64()
    for table in tables:
        blocks.append(table_block(table))
        lengths.append(len(table))
        digest.update(blocks[-1])
    records = list(accumulate(lengths))
    return HeldSpool.of(Spool(path, [0], records, 0, records[-1], digest.intdigest()), blocks)
