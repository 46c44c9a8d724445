"""Wraps the engine's readers so that a sample can be taken from them.

A record belongs to the range of offsets in which it starts. Every record therefore has the same
chance of being sampled, however long it is.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import NamedTuple, Protocol, TypeGuard

import pyarrow as pa

from unskew.explain.key_counts import KeyCounts, TextKey, count_rows
from unskew.formats.delimited.blocks import ByteRange, Fault, Parser, RecordBlock, faults_of
from unskew.formats.parquet.reader import ParquetSplit
from unskew.formats.splits import FileRange, whole
from unskew.formats.text.lines import TextFormat, next_line_start
from unskew.formats.text.reader import LineRange, line_batches
from unskew.shuffle.tables.keys import KeyColumns
from unskew.storage.input_files import InputFile

_BLOCK_SIZE = 1 << 20
_READER_MEMORY = 64 << 20
_MOST_ROWS = 1 << 17
_LEAD_IN = 1 << 16


class Chunk(NamedTuple):
    """Decompressed records, which are not parsed until `count_keys` is called."""

    end: float
    # Counts the records that start between two offsets.
    count_keys: Callable[[float, float], KeyCounts]


class SampleSource(Protocol):
    @property
    def cost(self) -> float:
        """The source's uncompressed size in bytes, which is a guess for a compressed file."""

    def chunks(self) -> Iterator[Chunk]:
        """Reads the whole source from its start."""


class TextSource(NamedTuple):
    file: InputFile
    form: TextFormat
    key: TextKey

    @property
    def cost(self) -> float:
        return whole(self.file).cost

    @property
    def can_seek(self) -> bool:
        return self.form.can_seek(self.file)

    def between(self, start: int, stop: int) -> list[KeyCounts]:
        return list(map(self.key.count_keys, self._blocks(FileRange(self.file, start, stop))))

    def chunks(self) -> Iterator[Chunk]:
        offset = 0
        for lines in self._blocks(whole(self.file)):
            yield Chunk(offset + len(lines), partial(self._count, offset, lines))
            offset += len(lines)

    def _blocks(self, file_range: FileRange) -> Iterator[bytes]:
        for batch in line_batches(LineRange.of(file_range, self.form), "blocks"):
            yield from batch.records

    def _count(self, offset: int, lines: bytes, start: float, stop: float) -> KeyCounts:
        first, last = (
            next_line_start(
                io.BytesIO(lines), int(min(max(0, at - offset), len(lines))), len(lines), self.form
            )
            for at in (start, stop)
        )
        return self.key.count_keys(lines[first:last])


class DelimitedSource(NamedTuple):
    """A file of CSV or JSON Lines."""

    byte_range: ByteRange
    parser: Parser
    schema: pa.Schema
    key: KeyColumns

    @property
    def cost(self) -> float:
        return self.byte_range.cost

    @property
    def can_seek(self) -> bool:
        return self.byte_range.can_seek

    def between(self, start: int, stop: int) -> list[KeyCounts]:
        """Counts the records that start between two offsets.

        Nothing at an offset shows whether it is inside quotes, so parsing begins some way before
        `start`. A parse that begins inside quotes recovers where they close. If it meets a fault,
        it begins again further back, until the fault disappears or proves to be in the file.
        """
        file, lead_in = self.byte_range, _LEAD_IN
        window = file._replace(start=file.start + start, stop=file.start + stop)
        with faults_of(file.file, file.form):
            while True:
                anchor = max(file.anchor, window.start - lead_in)
                try:
                    blocks = window._replace(anchor=anchor).blocks(_BLOCK_SIZE)
                    return list(map(self._parsed, blocks))
                except Fault:
                    if anchor == file.anchor or file.dialect.quote is None:
                        raise
                lead_in *= 8

    def chunks(self) -> Iterator[Chunk]:
        with faults_of(self.byte_range.file, self.byte_range.form):
            for block in self.byte_range.blocks(_BLOCK_SIZE):
                yield Chunk(block.end - self.byte_range.start, partial(self._count, block))

    def _count(self, block: RecordBlock, start: float, stop: float) -> KeyCounts:
        offsets = (int(min(self.byte_range.start + at, block.end)) for at in (start, stop))
        with faults_of(self.byte_range.file, self.byte_range.form):
            return self._parsed(block.rows(*map(block.rows_before, offsets)))

    def _parsed(self, block: RecordBlock) -> KeyCounts:
        if not len(block.starts):
            return KeyCounts([], [])
        columns, _ = self.parser.parse(block, self.schema)
        return count_rows(pa.Table.from_arrays(columns, schema=self.schema), self.key)


class ParquetSource(NamedTuple):
    """One row group, or several small ones. Offsets count the bytes of the key's columns."""

    split: ParquetSplit
    key: KeyColumns

    @property
    def cost(self) -> float:
        return self.split.cost

    def chunks(self) -> Iterator[Chunk]:
        row_bytes = self.cost / sum(part.stop - part.start for part in self.split.ranges)
        reader, taken = self.split.reader(_READER_MEMORY), 0
        while (rows := reader.take(_MOST_ROWS)) is not None:
            count = partial(self._count, rows, taken, row_bytes)
            taken += len(rows)
            yield Chunk(taken * row_bytes, count)

    def _count(
        self, rows: pa.Table, before: int, row_bytes: float, start: float, stop: float
    ) -> KeyCounts:
        first, last = (
            ceil(min(max(0, at / row_bytes - before), len(rows))) for at in (start, stop)
        )
        return count_rows(rows[first:last], self.key)


def can_seek(source: SampleSource) -> TypeGuard[TextSource | DelimitedSource]:
    return isinstance(source, TextSource | DelimitedSource) and source.can_seek
