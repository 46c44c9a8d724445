"""The engine's readers, as things that a sample can be taken from.

A source owns the records that start inside it, and so does any range of its offsets. Every record
thus has the same chance to be sampled, however long it is.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import NamedTuple, Protocol, TypeGuard

import pyarrow as pa

from unskew.explain.counting import Counts, TextKey, count_rows
from unskew.formats.delimited.blocks import Block, ByteRange, Fault, Parser, faults_of
from unskew.formats.parquet.reader import ParquetSplit
from unskew.formats.splits import FileRange, whole
from unskew.formats.text.lines import TextFormat, next_line_start
from unskew.formats.text.reader import TextReader
from unskew.shuffle.tables.keys import KeyColumns
from unskew.storage.input_files import InputFile

_BLOCK_SIZE = 1 << 20
_READER_MEMORY = 64 << 20
_MOST_ROWS = 1 << 17
_LEAD_IN = 1 << 16


class Chunk(NamedTuple):
    """Records that have been unpacked, but of which none is parsed or counted until asked for."""

    end: float
    counted: Callable[[float, float], Counts]  # of those that start from one offset up to another


class SampleSource(Protocol):
    @property
    def cost(self) -> float:
        """Its unpacked bytes, which is a guess for a compressed file."""

    def chunks(self) -> Iterator[Chunk]:
        """All of it, from its start."""


class TextSource(NamedTuple):
    file: InputFile
    form: TextFormat
    key: TextKey

    @property
    def cost(self) -> float:
        return whole(self.file).weight

    @property
    def can_seek(self) -> bool:
        return self.form.can_seek(self.file)

    def between(self, start: int, stop: int) -> list[Counts]:
        return list(map(self.key.counted, self._blocks(FileRange(self.file, start, stop))))

    def chunks(self) -> Iterator[Chunk]:
        offset = 0
        for lines in self._blocks(whole(self.file)):
            yield Chunk(offset + len(lines), partial(self._count, offset, lines))
            offset += len(lines)

    def _blocks(self, piece: FileRange) -> Iterator[bytes]:
        for batch in TextReader([piece], self.form, "blocks").batches():
            yield from batch

    def _count(self, offset: int, lines: bytes, start: float, stop: float) -> Counts:
        first, last = (
            next_line_start(
                io.BytesIO(lines), int(min(max(0, at - offset), len(lines))), len(lines), self.form
            )
            for at in (start, stop)
        )
        return self.key.counted(lines[first:last])


class DelimitedSource(NamedTuple):
    """A file of CSV or JSON Lines."""

    stretch: ByteRange
    parser: Parser
    schema: pa.Schema
    key: KeyColumns

    @property
    def cost(self) -> float:
        return self.stretch.cost

    @property
    def can_seek(self) -> bool:
        return self.stretch.can_seek

    def between(self, start: int, stop: int) -> list[Counts]:
        """Whether an offset is within quotes cannot be seen, so the scan starts some way before.

        A scan that starts within quotes finds its footing where they close. If it meets a fault,
        it starts further back, until the fault is gone or is known to be the file's own.
        """
        file, lead_in = self.stretch, _LEAD_IN
        window = file._replace(start=file.start + start, stop=file.start + stop)
        with faults_of(file.file, file.form):
            while True:
                anchor = max(file.anchor, window.start - lead_in)
                try:
                    blocks = window._replace(anchor=anchor).blocks(_BLOCK_SIZE)
                    return list(map(self._parsed, blocks))
                except Fault:
                    if anchor == file.anchor or file.syntax.quote is None:
                        raise
                lead_in *= 8

    def chunks(self) -> Iterator[Chunk]:
        with faults_of(self.stretch.file, self.stretch.form):
            for block in self.stretch.blocks(_BLOCK_SIZE):
                yield Chunk(block.end - self.stretch.start, partial(self._count, block))

    def _count(self, block: Block, start: float, stop: float) -> Counts:
        offsets = (int(min(self.stretch.start + at, block.end)) for at in (start, stop))
        with faults_of(self.stretch.file, self.stretch.form):
            return self._parsed(block.rows(*map(block.rows_before, offsets)))

    def _parsed(self, block: Block) -> Counts:
        if not len(block.starts):
            return Counts([], [])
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
        row_bytes = self.cost / sum(piece.stop - piece.start for piece in self.split.pieces)
        reader, taken = self.split.reader(_READER_MEMORY), 0
        while (rows := reader.take(_MOST_ROWS)) is not None:
            count = partial(self._count, rows, taken, row_bytes)
            taken += len(rows)
            yield Chunk(taken * row_bytes, count)

    def _count(
        self, rows: pa.Table, before: int, row_bytes: float, start: float, stop: float
    ) -> Counts:
        first, last = (
            ceil(min(max(0, at / row_bytes - before), len(rows))) for at in (start, stop)
        )
        return count_rows(rows[first:last], self.key)


def can_seek(source: SampleSource) -> TypeGuard[TextSource | DelimitedSource]:
    return isinstance(source, TextSource | DelimitedSource) and source.can_seek
