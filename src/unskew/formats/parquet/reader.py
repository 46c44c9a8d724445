"""Decodes ranges of Parquet rows in large batches, and hands them out claim by claim."""

import threading
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.errors import InputError, RecordError
from unskew.formats.arrow.buffers import wrapped
from unskew.formats.arrow.partition_folders import parsed
from unskew.formats.arrow.schemas import converted
from unskew.formats.parquet.batches import Steps
from unskew.formats.parquet.files import damaged, opened
from unskew.formats.parquet.layout import ConstantColumn
from unskew.formats.parquet.pandas_metadata import Numbering
from unskew.storage.input_files import InputFile, require_unchanged

if TYPE_CHECKING:
    from unskew.storage.object_reader import ObjectReader

_LARGEST_BATCH_BYTES = 8 << 20
_MOST_BATCH_ROWS = 1 << 17
_GROWTH = 16
_JOINED_SHARE = 8  # joining copies, so a table of this share of a batch is large enough
_SMALLEST_BUFFER, _LARGEST_BUFFER = 1 << 12, 1 << 16


class Rows(NamedTuple):
    file: InputFile
    # For each column of the table: its name in the file, its one value, its numbering, or None.
    sources: tuple[str | ConstantColumn | Numbering | None, ...]
    row_bytes: float
    group_starts: tuple[int, ...]
    start: int
    stop: int

    @property
    def cost(self) -> float:
        return (self.stop - self.start) * self.row_bytes

    def rows_in_group_before(self, row: int) -> int:
        return row - self.group_starts[bisect_right(self.group_starts, row) - 1]


class ParquetSplit(NamedTuple):
    schema: pa.Schema
    pieces: tuple[Rows, ...]

    @property
    def cost(self) -> float:
        return sum(piece.cost for piece in self.pieces)

    @property
    def scratch_paths(self) -> Sequence[str]:
        return ()

    def reader(self, memory: int) -> "ParquetReader":
        return ParquetReader(self, memory)

    def __str__(self) -> str:
        if not self.pieces:
            return "no rows"
        first, more = self.pieces[0], len(self.pieces) - 1
        files = f" and {more} more files" if more else ""
        return f"rows {first.start + 1} to {first.stop} of {first.file.name!r}{files}"


class ParquetReader:
    """Counts rows from the start of its split, across the pieces."""

    def __init__(self, split: ParquetSplit, memory: int) -> None:
        self._schema, self._pieces = split
        self._rows_before = [0, *accumulate(piece.stop - piece.start for piece in self._pieces)]
        self._cost_before = [0.0, *accumulate(piece.cost for piece in self._pieces)]
        self._batches = _batches(split, memory)
        self._batch: pa.Table | None = None
        self._lock = threading.Lock()
        self._batch_start = self._batch_stop = self._last_start = self._taken = 0
        self._stop = self._rows_before[-1]

    def take(self, most_rows: int) -> pa.Table | None:
        # Decoding is outside the lock, so that a cut does not wait for it.
        if self._batch_stop == self._taken < self._stop:
            self._batch = None
            self._batch = next(self._batches)
            self._batch_start, self._batch_stop = self._taken, self._taken + len(self._batch)
        with self._lock:
            start = self._taken
            self._taken = min(start + most_rows, self._batch_stop, self._stop)
        if self._batch is None or self._taken == start:
            self._batch = None
            self._batches.close()
            return None
        self._last_start = start
        return self._batch.slice(start - self._batch_start, self._taken - start)

    def place(self, row: int) -> str:
        at, within = self._locate(self._last_start + row)
        return f"{self._pieces[at].file.name!r}, row {self._pieces[at].start + within + 1}"

    def done(self) -> float:
        return self._cost_of(self._taken)

    def passed_over(self, share: float) -> float:
        with self._lock:
            if not 0 < self._taken < self._stop:
                return 0
            decoded = self._skipped_for(0) + self._batch_stop
            return self._skipped_for(self._row_to_cut(share)) / decoded

    def cut(self, share: float) -> tuple[ParquetSplit, ParquetSplit] | None:
        with self._lock:
            if self._taken >= self._stop:
                return None
            stop, self._stop = self._stop, self._row_to_cut(share)
            return self._between(0, self._stop), self._between(self._stop, stop)

    def _row_to_cut(self, share: float) -> int:
        done = self._cost_of(self._taken)
        kept = done + (self._cost_of(self._stop) - done) * (1 - share)
        at = max(0, min(bisect_right(self._cost_before, kept), len(self._pieces)) - 1)
        within = round((kept - self._cost_before[at]) / self._pieces[at].row_bytes)
        return max(self._taken, min(self._rows_before[at] + within, self._stop - 1))

    def _skipped_for(self, row: int) -> int:
        at, within = self._locate(row)
        return self._pieces[at].rows_in_group_before(self._pieces[at].start + within)

    def _locate(self, row: int) -> tuple[int, int]:
        at = bisect_right(self._rows_before, row) - 1
        return at, row - self._rows_before[at]

    def _cost_of(self, rows: int) -> float:
        at, within = self._locate(rows)
        return self._cost_before[at] + (within * self._pieces[at].row_bytes if within else 0)

    def _between(self, start: int, stop: int) -> ParquetSplit:
        pieces = []
        for piece, before in zip(self._pieces, self._rows_before, strict=False):
            first = piece.start + max(0, start - before)
            if first < (last := min(piece.stop, piece.start + stop - before)):
                pieces.append(piece._replace(start=first, stop=last))
        return ParquetSplit(self._schema, tuple(pieces))


def _batches(split: ParquetSplit, memory: int) -> Generator[pa.Table]:
    # The rest is for Arrow's pages, for conversions, and for the batch that the caller still holds.
    batch_bytes = min(_LARGEST_BATCH_BYTES, memory // 4)
    buffer_size = min(_LARGEST_BUFFER, max(_SMALLEST_BUFFER, batch_bytes // len(split.schema)))
    for piece in split.pieces:
        with _opened(piece, buffer_size, memory // 2) as (parquet, source):
            steps = _decoded(parquet, source, piece, split.schema, batch_bytes, memory // 2)
            for table in _gathered(steps, batch_bytes):
                require_unchanged(piece.file)
                yield table


@contextmanager
def _opened(
    piece: Rows, buffer_size: int, memory: int
) -> Iterator[tuple[pq.ParquetFile, pa.NativeFile]]:
    """With a second way to its bytes, which in a store shares the first one's requests."""
    objects: list[ObjectReader] = []
    with opened(piece.file, buffer_size, lambda _, source: objects.append(source)) as parquet:
        if objects:
            _announce(piece, memory, parquet, objects[0])
        with pa.PythonFile(objects[0], "r") if objects else pa.OSFile(piece.file.path) as source:
            yield parquet, source


def _gathered(steps: Iterator[tuple[pa.Table, bool]], batch_bytes: int) -> Iterator[pa.Table]:
    """Joins small steps that were cut short, since every table costs its reader time."""
    held: list[pa.Table] = []
    size = rows = 0
    for table, is_short in steps:
        held.append(table)
        size, rows = size + table.get_total_buffer_size(), rows + len(table)
        if not is_short or _JOINED_SHARE * size >= batch_bytes or 2 * rows >= _MOST_BATCH_ROWS:
            yield _emptied(held)
            size = rows = 0
    if held:
        yield _emptied(held)


def _emptied(held: list[pa.Table]) -> pa.Table:
    table = held[0] if len(held) == 1 else pa.concat_tables(held).combine_chunks()
    held.clear()
    return table


def _announce(piece: Rows, memory: int, parquet: pq.ParquetFile, source: "ObjectReader") -> None:
    """Arrow reads the columns in turn, a buffer at a time, which would be a request for each."""
    leaves, ranges = _leaves(parquet, piece), []
    for group in map(parquet.metadata.row_group, _groups(parquet.metadata, piece, leaves)[0]):
        for chunk in map(group.column, leaves):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            ranges.append((start, start + chunk.total_compressed_size))
    source.expect(ranges, len(leaves), memory)


def _leaves(parquet: pq.ParquetFile, piece: Rows) -> list[int]:
    wanted = {source for source in piece.sources if isinstance(source, str)}
    # ParquetFile's own choice by name takes the column "a.b" for a field of "a" too.
    return [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]


def _decoded(
    parquet: pq.ParquetFile,
    file: pa.NativeFile,
    piece: Rows,
    schema: pa.Schema,
    batch_bytes: int,
    memory: int,
) -> Iterator[tuple[pa.Table, bool]]:
    """Batches grow by what they held. Each comes with whether it has fewer rows than that gave."""
    leaves = _leaves(parquet, piece)
    groups, row, widest = _groups(parquet.metadata, piece, leaves)
    most_rows = max(1, min(_MOST_BATCH_ROWS, int(batch_bytes / max(widest, piece.row_bytes))))
    rows = most_rows if all(map(types.is_primitive, schema.types)) else min(most_rows, _GROWTH)
    steps = Steps(parquet, file, groups, leaves, memory) if leaves else None
    fills = [
        None
        if isinstance(source, str | Numbering)
        else parsed(source.text if source else None, kind)
        for source, kind in zip(piece.sources, schema.types, strict=True)
    ]
    row = row if leaves else piece.start
    while row < piece.stop:
        batch = None if steps is None else steps.take(rows)
        if steps is not None and batch is None:
            raise damaged(piece.file, "it has fewer rows than its footer says")
        count = rows if batch is None else len(batch)
        columns = [
            _column(batch, source, field, piece.file, range(row, row + count))
            if fill is None
            else pa.repeat(fill, count)
            for source, field, fill in zip(piece.sources, schema, fills, strict=True)
        ]
        table = pa.Table.from_arrays(columns, schema=schema)
        is_short = count < rows
        fitting = count * batch_bytes // max(1, table.get_total_buffer_size())
        rows = max(1, min(most_rows, rows * _GROWTH, fitting))
        first, last = max(row, piece.start), min(row + count, piece.stop)
        if first < last:
            yield table.slice(first - row, last - first), is_short
        row += count


def _groups(
    metadata: pq.FileMetaData, piece: Rows, leaves: Sequence[int]
) -> tuple[list[int], int, float]:
    """The piece's row groups, the first one's first row, and the most encoded bytes for a row."""
    groups, first, start, widest = [], 0, 0, 0.0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        if start >= piece.stop:
            break
        start += group.num_rows
        if start <= piece.start:
            first = start
        elif group.num_rows:
            groups.append(number)
            size = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            widest = max(widest, size / group.num_rows)
    return groups, first, widest


def _column(
    batch: pa.RecordBatch, source: object, field: pa.Field, file: InputFile, rows: range
) -> pa.Array:
    if isinstance(source, Numbering):
        values = wrapped(source.start + source.step * np.arange(rows.start, rows.stop))
    else:
        values = batch.column(source)
    try:
        return converted(values, field.type, field.name)
    except RecordError as error:
        raise InputError(f"{file.name!r}: {error}; the other files need that type") from None
