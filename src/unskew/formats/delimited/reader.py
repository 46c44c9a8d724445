"""Hands out the rows of a split of CSV or JSON Lines, and cuts what is left of it."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unskew.formats.arrow.buffers import repeated_text
from unskew.formats.arrow.schemas import leaf_count
from unskew.formats.delimited.bad_rows import outcomes
from unskew.formats.delimited.blocks import (
    ByteRange,
    Fault,
    Offsets,
    Parser,
    RecordBlock,
    faults_of,
)
from unskew.formats.splits import BadRow
from unskew.formats.text.reader import LineLocation
from unskew.ranges.tables import RangeTableReader, TableBatch
from unskew.ranges.tracker import OPEN_END

_BLOCK_SIZES = 1 << 12, 2 << 20
# Short records take many times their bytes once parsed.
_GROWTH = 16
# A tail has to unpack the file from its start, which is not worth it beyond this offset.
_FURTHEST_PACKED_CUT = 32 << 20
_MOST_BAD_ROWS = 32  # in one batch


class ParsedRange(NamedTuple):
    """A range of a file, with the parser for that file's layout."""

    byte_range: ByteRange
    parser: Parser

    @property
    def start(self) -> int:
        return self.byte_range.start

    @property
    def stop(self) -> int:
        return self.byte_range.stop

    @property
    def cost(self) -> float:
        return self.byte_range.cost

    def can_cut_at(self, offset: int) -> bool:
        return self.byte_range.can_seek or offset <= _FURTHEST_PACKED_CUT

    def cut_at(self, offset: int, record_start: int | None) -> tuple["ParsedRange", "ParsedRange"]:
        head, tail = self.byte_range._replace(stop=offset), self.byte_range.from_offset(offset)
        if record_start is not None:
            tail = tail._replace(anchor=record_start)
        return ParsedRange(head, self.parser), ParsedRange(tail, self.parser)


class DelimitedSplit(NamedTuple):
    ranges: Sequence[ParsedRange]
    schema: pa.Schema
    has_path: bool  # as the schema's last column
    is_lenient: bool = False  # so it leaves bad rows out, and tells of them

    @property
    def cost(self) -> float:
        return sum(parsed_range.cost for parsed_range in self.ranges)

    @property
    def scratch_paths(self) -> list[str]:
        return [
            path
            for parsed_range in self.ranges
            if (path := parsed_range.byte_range.unpacked) is not None
        ]

    def reader(self, memory: int) -> "DelimitedReader":
        return DelimitedReader(self, memory)

    def __str__(self) -> str:
        first, more = self.ranges[0].byte_range, len(self.ranges) - 1
        stop = "the end" if first.stop == OPEN_END else first.stop
        files = f" and {more} more files" if more else ""
        return f"bytes {first.start} to {stop} of {first.file.name!r}{files}"


class _Rows(NamedTuple):
    table: pa.Table
    starts: Offsets
    skipped: Mapping[str, Offsets]  # the records that gave no row


class _ParsedBatch(TableBatch):
    def __init__(
        self, rows: _Rows, block: RecordBlock, bad: Iterable[tuple[int, BadRow]] = ()
    ) -> None:
        super().__init__(rows.table, rows.starts, block.end)
        self.is_last = block.is_last
        # Both by offset, until they are counted.
        self._skipped, self._bad = rows.skipped, deque(bad)

    def stop_at(self, stop: int) -> None:
        super().stop_at(stop)
        self._skipped = {kind: starts[starts < stop] for kind, starts in self._skipped.items()}
        self._bad = deque(entry for entry in self._bad if entry[0] < stop)

    def claim_good_rows(self, most_rows: int, bad_rows: list[BadRow]) -> range:
        """Takes the bad rows before the next good one. Those after it may lie past a `limit`."""
        while self._bad and self._bad[0][0] < self.start_of(self.claimed):
            bad_rows.append(self._bad.popleft()[1])
        if self._bad:
            most_rows = min(most_rows, bisect_left(self.starts, self._bad[0][0]) - self.claimed)
        return self.claim(most_rows)

    def count_skipped(self, counts: Counter[str]) -> None:
        """Only those before the next row, since a cut may still give the others away."""
        left, reached = {}, self.start_of(self.claimed)
        for kind, starts in self._skipped.items():
            count = int(starts.searchsorted(reached))
            counts[kind] += count
            left[kind] = starts[count:]
        self._skipped = left


class DelimitedReader(RangeTableReader[ParsedRange, DelimitedSplit]):
    def __init__(self, split: DelimitedSplit, memory: int) -> None:
        block_size = min(_BLOCK_SIZES[1], max(_BLOCK_SIZES[0], memory // _GROWTH))
        decode = partial(_batches, split, block_size)
        super().__init__(split.ranges, decode, lambda half: split._replace(ranges=half))
        self._skipped: Counter[str] = Counter()
        self._bad_rows: list[BadRow] = []
        self._is_over = False

    def take(self, most_rows: int) -> pa.Table | None:
        table = super().take(most_rows)
        if table is None and not self._is_over:
            self._is_over = True
            lines = sum(
                parsed_range.byte_range.lines_above for parsed_range in self._tracker.ranges
            )
            self._skipped["lines above the header"] += lines
        return table

    def take_skipped(self) -> Mapping[str, int]:
        skipped, self._skipped = self._skipped, Counter()
        return +skipped

    def take_bad_rows(self) -> list[BadRow]:
        taken, self._bad_rows = self._bad_rows, []
        return taken

    def location(self, row: int) -> LineLocation:
        (byte_range, _), offset = self._origin(row)
        return LineLocation(byte_range.file, byte_range.form, offset, 0)

    def _has_bad_rows(self) -> bool:
        return bool(self._bad_rows)

    def _claim(self, batch: TableBatch, most_rows: int) -> range:
        assert isinstance(batch, _ParsedBatch)
        rows = batch.claim_good_rows(most_rows, self._bad_rows)
        batch.count_skipped(self._skipped)
        return rows


def _batches(
    split: DelimitedSplit, block_size: int, parsed_range: ParsedRange
) -> Iterator[_ParsedBatch]:
    byte_range, parse = parsed_range.byte_range, partial(_rows, split, parsed_range)
    # A row takes room for every column, even for those that its record leaves out.
    row_size = 8 * leaf_count(pa.struct(split.schema)) + len(byte_range.file.name) * split.has_path
    most_rows = max(1, block_size * _GROWTH // 4 // row_size)
    with faults_of(byte_range.file, byte_range.form):
        for block in byte_range.blocks(block_size):
            for first in range(0, len(block.starts), most_rows):
                part = block.rows(first, first + most_rows)
                if split.is_lenient:
                    yield from _around_bad_rows(parse, byte_range, part)
                else:
                    yield from _until_a_bad_row(parse, part)


def _until_a_bad_row(
    parse: Callable[[RecordBlock], _Rows], block: RecordBlock
) -> Iterator[_ParsedBatch]:
    """The rows before it come first, since `limit` may want no more."""
    fault = None
    while True:
        try:
            rows = parse(block)
            break
        except Fault as earlier:
            fault = earlier
            if not len(block.starts):
                raise
            block = block.rows(0, max(0, block.rows_before(fault.offset + 1) - 1))
    yield _ParsedBatch(rows, block)
    if fault is not None:
        raise fault


def _around_bad_rows(
    parse: Callable[[RecordBlock], _Rows], byte_range: ByteRange, block: RecordBlock
) -> Iterator[_ParsedBatch]:
    """Bad rows are slow to find, so a batch ends after a few, and the rest can still be cut off."""
    parts, bad, first, stop = list[_Rows](), list[tuple[int, BadRow]](), 0, 0
    for records, outcome in outcomes(block, parse):
        if isinstance(outcome, Fault):
            start, text = records.start_of(0), bytes(next(records.records()))
            location = LineLocation(byte_range.file, byte_range.form, start, 0)
            bad.append((start, BadRow(location, outcome.problem, text)))
        else:
            parts.append(outcome)
        if (stop := stop + len(records.starts)) == len(block.starts) or len(bad) == _MOST_BAD_ROWS:
            yield _joined(parts or [parse(block.rows(0, 0))], block.rows(first, stop), bad)
            parts, bad, first = [], [], stop


def _joined(parts: list[_Rows], block: RecordBlock, bad: list[tuple[int, BadRow]]) -> _ParsedBatch:
    if len(parts) == 1:
        return _ParsedBatch(parts[0], block, bad)
    skipped = {
        kind: np.concatenate([part.skipped[kind] for part in parts if part.skipped])
        for kind in max((part.skipped for part in parts), key=len)
    }
    table = pa.concat_tables(part.table for part in parts).combine_chunks()
    starts = np.concatenate([part.starts for part in parts])
    return _ParsedBatch(_Rows(table, starts, skipped), block, bad)


def _rows(split: DelimitedSplit, parsed_range: ParsedRange, block: RecordBlock) -> _Rows:
    parser, schema = parsed_range.parser, split.schema
    columns, starts = parser.parse(
        block, schema.remove(len(schema) - 1) if split.has_path else schema
    )
    if split.has_path:
        columns.append(repeated_text(parsed_range.byte_range.file.name, len(starts)))
    skipped = parser.skipped(block, starts) if len(starts) < len(block.starts) else {}
    return _Rows(pa.Table.from_arrays(columns, schema=schema), starts, skipped)
