"""Digests the rows that go into an aggregate, whose partials depend on the task's pace."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from unskew.operators.tables.shuffling import add_pieces
from unskew.shuffle.digests import DigestedStream
from unskew.shuffle.sorting import SortedTable
from unskew.shuffle.table import Table
from unskew.shuffle.tables.keys import KeyColumns


class RowDigest:
    """Packs the rows as a shuffle with no key would, and keeps only their digest."""

    def __init__(self, memory: int) -> None:
        self._memory, self.current, self.total = memory, Table(memory), 0

    def passed(self, pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for piece in pieces:
            add_pieces(self, [piece], KeyColumns.of(piece.schema, []))
            yield piece
        self.spill()

    def spill(self) -> None:
        self.total += DigestedStream(SortedTable(self.current, None)).drain()
        self.current = Table(self._memory)

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        pass
