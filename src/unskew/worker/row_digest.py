"""Digests the rows that go into an aggregate, whose partials depend on the task's pace."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from unskew.operators.tables.shuffling import add_batches
from unskew.shuffle.digests import DigestedStream
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.tables.keys import KeyColumns


class RowDigest:
    """Packs the rows as a shuffle with no key would, and keeps only their digest."""

    def __init__(self, memory: int) -> None:
        self._memory, self.current, self.total = memory, SortBuffer(memory), 0

    def passed(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for batch in batches:
            add_batches(self, [batch], KeyColumns.of(batch.schema, []))
            yield batch
        self.spill()

    def spill(self) -> None:
        self.total += DigestedStream(SortedBuffer(self.current, None)).drain()
        self.current = SortBuffer(self._memory)

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        pass
