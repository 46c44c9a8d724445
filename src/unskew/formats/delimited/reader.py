"""Hands out the rows of a split of CSV or JSON Lines, and cuts what is left of it."""

import math
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from unskew.formats.arrow.buffers import repeated_text
from unskew.formats.arrow.schemas import leaf_count
from unskew.formats.delimited.blocks import END, Block, ByteRange, Fault, Offsets, Parser, faults_of
from unskew.formats.text.reader import LinePlace

_BLOCK_SIZES = 1 << 12, 2 << 20
# Short records take many times their bytes once parsed.
_GROWTH = 16
# A tail has to unpack the file from its start, which is not worth it beyond this offset.
_FURTHEST_PACKED_CUT = 32 << 20

ParsedStretch = tuple[ByteRange, Parser]


class DelimitedSplit(NamedTuple):
    parts: Sequence[ParsedStretch]
    schema: pa.Schema
    has_path: bool  # as the schema's last column

    @property
    def cost(self) -> float:
        return sum(stretch.cost for stretch, _ in self.parts)

    @property
    def scratch_paths(self) -> list[str]:
        return [stretch.unpacked for stretch, _ in self.parts if stretch.unpacked is not None]

    def reader(self, memory: int) -> "DelimitedReader":
        return DelimitedReader(self, memory)

    def __str__(self) -> str:
        first, more = self.parts[0][0], len(self.parts) - 1
        stop = "the end" if first.stop == END else first.stop
        files = f" and {more} more files" if more else ""
        return f"bytes {first.start} to {stop} of {first.file.name!r}{files}"


class _Rows(NamedTuple):
    part: int
    table: pa.Table
    starts: Offsets
    end: int  # where the next record starts, at the earliest
    is_last: bool
    skipped: Mapping[str, Offsets]  # the records that gave no row, until they are counted

    def start_of(self, row: int) -> int:
        return int(self.starts[row]) if row < len(self.starts) else self.end

    def before(self, stop: int) -> "_Rows":
        count = int(self.starts.searchsorted(stop))
        return self._replace(starts=self.starts[:count], end=self.start_of(count))


class DelimitedReader:
    def __init__(self, split: DelimitedSplit, memory: int) -> None:
        self._split, self._parts = split, list(split.parts)
        self._block_size = min(_BLOCK_SIZES[1], max(_BLOCK_SIZES[0], memory // _GROWTH))
        self._lock = threading.Lock()
        self._coming = self._parsed()
        self._rows: _Rows | None = None
        self._taken = 0
        self._last_taken: tuple[ByteRange, Offsets] | None = None
        self._is_over = False
        self._skipped: Counter[str] = Counter()

    def take(self, most_rows: int) -> pa.Table | None:
        rows = None
        while not self._is_over:
            with self._lock:
                # They were parsed outside the lock, so a cut may have given some away.
                if rows is not None and rows.part < len(self._parts):
                    self._rows, self._taken = rows.before(self._parts[rows.part][0].stop), 0
                if (held := self._rows) is not None and self._taken < len(held.starts):
                    starts = held.starts[self._taken : self._taken + max(1, most_rows)]
                    self._last_taken = self._parts[held.part][0], starts
                    self._taken += len(starts)
                    self._count_skipped()
                    return held.table.slice(self._taken - len(starts), len(starts))
                self._count_skipped()
            if (rows := next(self._coming, None)) is None:
                with self._lock:
                    self._is_over = True
                    self._skipped["lines above the header"] += sum(
                        stretch.lines_above for stretch, _ in self._parts
                    )
        return None

    def take_skipped(self) -> Mapping[str, int]:
        """How many records of each kind gave no row, since it was last asked."""
        skipped, self._skipped = self._skipped, Counter()
        return +skipped

    def _count_skipped(self) -> None:
        """Only those before the next row, since a cut may still give the others away."""
        if (rows := self._rows) is None or not rows.skipped:
            return
        reached = min(rows.start_of(self._taken), self._parts[rows.part][0].stop)
        left = {}
        for kind, starts in rows.skipped.items():
            count = int(starts.searchsorted(reached))
            self._skipped[kind] += count
            left[kind] = starts[count:]
        self._rows = rows._replace(skipped=left)

    def place(self, row: int) -> LinePlace | None:
        if self._last_taken is None:
            return None
        stretch, starts = self._last_taken
        return LinePlace(stretch.file, stretch.form, int(starts[min(row, len(starts) - 1)]), 0)

    def done(self) -> float:
        with self._lock:
            costs = [stretch.cost for stretch, _ in self._parts]
            if (rows := self._rows) is None or self._is_over:
                return sum(costs) if self._is_over else 0
            passed = rows.start_of(self._taken) - self._parts[rows.part][0].start
            return sum(costs[: rows.part]) + min(costs[rows.part], passed)

    def passed_over(self, share: float) -> float:
        return 0

    def cut(self, share: float) -> tuple[DelimitedSplit, DelimitedSplit] | None:
        with self._lock:
            if (rows := self._rows) is None or self._is_over:
                return None
            part, at = self._place_to_cut(rows, share)
            head, tail = self._parts[:part], self._parts[part:]
            if tail and at > tail[0][0].start:
                stretch, parser = tail[0]
                anchor = min(at, rows.end) if part == rows.part else stretch.anchor
                head.append((stretch._replace(stop=at), parser))
                tail[0] = stretch.from_offset(at)._replace(anchor=anchor), parser
            if not tail:
                return None
            self._parts = head
            self._rows = rows.before(head[rows.part][0].stop)
            return self._split._replace(parts=list(head)), self._split._replace(parts=tail)

    def _place_to_cut(self, rows: _Rows, share: float) -> tuple[int, int]:
        """A part and an offset in it, which is a record's start if that has been parsed."""
        stretch = self._parts[rows.part][0]
        reached = rows.start_of(self._taken)
        beyond = 0 if rows.is_last else max(0, stretch.start + stretch.cost - rows.end)
        left = [rows.end - reached + beyond]
        left += [later.cost for later, _ in self._parts[rows.part + 1 :]]
        kept, part = math.floor(sum(left) * (1 - share)), rows.part
        for cost in left:
            stretch = self._parts[part][0]
            at = (reached if part == rows.part else stretch.start) + kept
            if part == rows.part and at < rows.end:
                at = rows.start_of(max(self._taken, int(rows.starts.searchsorted(at, "right")) - 1))
            if part == rows.part:  # the head keeps something of it, even before its first row
                at = max(at, stretch.start + 1)
            if kept < cost and at < stretch.stop:
                if stretch.can_seek or at <= _FURTHEST_PACKED_CUT:
                    return part, at
                return max(part, rows.part + 1), 0
            kept, part = max(0, kept - cost), part + 1
        return part, 0

    def _parsed(self) -> Iterator[_Rows]:
        for part, (stretch, _) in enumerate(self._split.parts):
            if not self._owns(part, stretch.start):
                return
            with faults_of(stretch.file, stretch.form):
                for block in self._blocks(stretch):
                    rows, fault = self._good_rows(part, block)
                    yield rows
                    if not self._owns(part, rows.end):
                        break
                    if fault is not None:
                        raise fault

    def _owns(self, part: int, offset: int) -> bool:
        with self._lock:
            return part < len(self._parts) and offset < self._parts[part][0].stop

    def _blocks(self, stretch: ByteRange) -> Iterator[Block]:
        """A row takes room for every column, even for those that its record leaves out."""
        row_size = 8 * leaf_count(pa.struct(self._split.schema))
        row_size += len(stretch.file.name) * self._split.has_path
        most_rows = max(1, self._block_size * _GROWTH // 4 // row_size)
        for block in stretch.blocks(self._block_size):
            for first in range(0, len(block.starts), most_rows):
                yield block.rows(first, first + most_rows)

    def _good_rows(self, part: int, block: Block) -> tuple[_Rows, Fault | None]:
        """The rows before a bad one come first, since `limit` may want no more."""
        (stretch, parser), schema = self._split.parts[part], self._split.schema
        in_file = schema.remove(len(schema) - 1) if self._split.has_path else schema
        fault = None
        while True:
            try:
                columns, starts = parser.parse(block, in_file)
                break
            except Fault as earlier:
                fault = earlier
                if not len(block.starts):
                    raise
                block = block.rows(0, max(0, block.rows_before(fault.offset + 1) - 1))
        if self._split.has_path:
            columns.append(repeated_text(stretch.file.name, len(starts)))
        table = pa.Table.from_arrays(columns, schema=schema)
        skipped = parser.skipped(block, starts) if len(starts) < len(block.starts) else {}
        return _Rows(part, table, starts, block.end, block.is_last, skipped), fault
