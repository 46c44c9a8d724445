"""Reads any range of a CSV or JSON Lines file as blocks of whole records, still unparsed.

    anchor             start                  stop
    |-----|-------|------:--|--------|----------:---|------|
                            '--- its records -------'

A range has the records that start inside it. Whether an offset is within quotes cannot be seen
from there, so its reader scans on from an anchor: an earlier offset where a record is known to
start. A range can therefore be cut at any byte, without looking at the file.
"""

import codecs
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unskew.errors import InputError, bad_file
from unskew.formats.delimited import scanning
from unskew.formats.splits import FileRange, whole
from unskew.formats.text.lines import TextFormat, line_blocks, line_number, undecodable
from unskew.ranges.tracker import OPEN_END
from unskew.storage.input_files import InputFile, require_unchanged

MAX_RECORD_SIZE = 64 << 20
_QUOTE_REMEDY = "close it, or set `quote` to None if this file's quotes are ordinary characters"
ESCAPE_REMEDY = "if a backslash escapes quotes in this file, as Spark writes it, set escape='\\\\'"
_NO_MARK = 256

Offsets = NDArray[np.int64]


class Fault(Exception):
    """Bad input at an offset. Finding its line rereads the file, so that waits until it is told."""

    def __init__(self, offset: int, problem: str, spoils_others: bool = False) -> None:
        """With `spoils_others`, leaving its record out would not make the rest right."""
        self.offset, self.problem, self.spoils_others = int(offset), problem, spoils_others

    def error(self, file: InputFile, form: TextFormat, blames_file: bool = True) -> InputError:
        """A file is not to blame if it is sound, and only needs other options."""
        line = line_number(file, form, self.offset)
        error = bad_file(file.name, f"{file.name!r}, line {line}: {self.problem}", line)
        error.blames_file = blames_file
        return error


@contextmanager
def faults_of(file: InputFile, form: TextFormat) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise fault.error(file, form) from None


class RecordBlock(NamedTuple):
    offset: int
    data: bytearray
    starts: Offsets  # of its records, in the unpacked file
    is_last: bool = False

    @property
    def end(self) -> int:
        return self.offset + len(self.data)

    def rows(self, first: int, stop: int) -> "RecordBlock":
        count = len(self.starts)
        if first <= 0 and stop >= count:
            return self
        start = self.offset if first == 0 else self.start_of(first)
        data = self.data[start - self.offset : self.start_of(stop) - self.offset]
        return RecordBlock(start, data, self.starts[first:stop], self.is_last and stop >= count)

    def start_of(self, row: int) -> int:
        return int(self.starts[row]) if row < len(self.starts) else self.end

    def rows_before(self, offset: int) -> int:
        return int(self.starts.searchsorted(offset))

    def next_start(self, offset: int) -> int:
        return self.start_of(self.rows_before(offset))

    def records(self) -> Iterator[bytearray]:
        bounds = [*(self.starts - self.offset).tolist(), len(self.data)]
        for row in range(len(self.starts)):
            yield self.data[bounds[row] : bounds[row + 1]].rstrip(b"\r\n")

    def in_utf8(self, form: TextFormat) -> bytes | bytearray:
        """All of it is checked, so that an error does not depend on the columns in use."""
        codec = block_encoding(form), form.errors
        if codec[0] == "utf-8" and self.data.isascii():
            return self.data
        try:
            text = self.data.decode(*codec)
            return self.data if codec == ("utf-8", "strict") else text.encode()
        except UnicodeDecodeError as error:
            raise Fault(self.offset + error.start, undecodable(form, error)) from None
        except UnicodeEncodeError:  # the handler let through what a table cannot hold
            return self.in_utf8(form._replace(errors="strict"))


class Dialect(NamedTuple):
    """What it takes to tell where records start."""

    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    comment: str | None = None
    is_spaced: bool = False  # the spaces after a delimiter belong to it
    drops_spaces: bool = True  # a line of spaces is no record, like an empty one
    drops_non_rows: bool = False  # nor is a comment, or a row of delimiters alone

    def scan(
        self, offset: int, lines: bytearray
    ) -> tuple[RecordBlock, bytearray, Fault | None, bool]:
        """The whole records, the rest, why there is a rest, and whether more lines may mend it."""
        room = np.empty(len(lines) // 2 + 1, np.int64)
        delimiter, quote, escape, comment = map(byte_of, self[:4])
        flags = self.is_spaced, self.drops_spaces, self.drops_non_rows
        count, end, opening, trouble = scanning.find_records(
            lines, room, delimiter, quote, escape, comment, *flags
        )
        rest = lines[end:]
        del lines[end:]
        fault = None
        if rest:
            fault = Fault(offset + opening, self._quote_problem(trouble, rest, opening - end))
        may_close = trouble == scanning.OPEN_QUOTE
        return RecordBlock(offset, lines, room[:count] + offset), rest, fault, may_close

    def standard(self, records: bytes | bytearray) -> bytes | bytearray:
        """As RFC 4180 spells them, which is how Arrow is given them."""
        if not self.is_spaced and (self.escape is None or self.escape.encode() not in records):
            return records
        delimiter, quote, escape = map(byte_of, self[:3])
        return scanning.standardise(records, delimiter, quote, escape, self.is_spaced)

    def may_lack_escape(self, text: bytes | bytearray) -> bool:
        return self.escape is None and bool(self.quote) and f"\\{self.quote}".encode() in text

    def _quote_problem(self, trouble: int, rest: bytearray, opening: int) -> str:
        if trouble == scanning.ESCAPED_QUOTE:
            return f"a quoted value goes on after a backslash and a quote; {ESCAPE_REMEDY}"
        problem = "a quote opens here and is not closed at the end of a field; "
        if self.may_lack_escape(rest[opening : opening + 4096].splitlines()[0]):
            return problem + ESCAPE_REMEDY
        return problem + _QUOTE_REMEDY


def byte_of(mark: str | None) -> int:
    return _NO_MARK if mark is None else ord(mark)


class Parser(Protocol):
    def parse(self, block: RecordBlock, schema: pa.Schema) -> tuple[list[pa.Array], Offsets]:
        """The schema's columns, and where their rows start. Raises a `Fault` for a bad record."""

    def skipped(self, block: RecordBlock, kept: Offsets) -> Mapping[str, Offsets]:
        """The starts of the records that `parse` left out, by what the report calls them."""


class ByteRange(NamedTuple):
    file: InputFile
    form: TextFormat
    dialect: Dialect
    anchor: int
    start: int
    stop: int
    # If the file had to be unpacked: a scratch file with whole records of it, and their offset.
    unpacked: str | None = None
    unpacked_start: int = 0
    # The titles and comments above the header. Only a file's first range has any.
    lines_above: int = 0

    @property
    def can_seek(self) -> bool:
        return self.unpacked is not None or self.form.can_seek(self.file)

    @property
    def cost(self) -> int:
        if self.stop < OPEN_END:
            return self.stop - self.start
        return max(whole(self.file).cost - self.start, self.start // 4, 1)

    def from_offset(self, start: int) -> "ByteRange":
        return self if start == self.start else self._replace(start=start, lines_above=0)

    def blocks(self, size: int) -> Iterator[RecordBlock]:
        """Of about `size` bytes each, without gaps. A `Fault` follows the records before it."""
        for block in self._scanned(size):
            first, stop = block.rows_before(self.start), block.rows_before(self.stop)
            if block.end > self.start:
                if self.unpacked is None:
                    require_unchanged(self.file)
                yield block.rows(first, stop)
            if block.end >= self.stop:
                break

    def _scanned(self, size: int) -> Iterator[RecordBlock]:
        lines, offset, wanted = bytearray(), self.anchor, size
        chunks = self._lines()
        while True:
            at, chunk = next(chunks, (offset + len(lines), b""))
            offset = at - len(lines)
            lines += chunk
            if chunk and len(lines) < wanted and (wanted > size or at + len(chunk) < self.stop):
                continue
            block, lines, fault, may_close = self.dialect.scan(offset, lines)
            if len(block.data) > MAX_RECORD_SIZE:
                sizes = [len(record) > MAX_RECORD_SIZE for record in block.records()]
                if any(sizes):
                    block = block.rows(0, sizes.index(True))
                    fault, may_close = Fault(block.end, _too_long("")), False
            yield block._replace(is_last=not chunk and fault is None)
            if fault is not None and not (chunk and may_close):
                raise fault
            if fault is not None and len(lines) > MAX_RECORD_SIZE:
                raise Fault(fault.offset, _too_long(f"; if its quote is open, {_QUOTE_REMEDY}"))
            if not chunk:
                return
            # An unfinished record is scanned again, so it has to double first.
            offset = block.end
            wanted = max(size, min(2 * len(lines), MAX_RECORD_SIZE + 1))

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        has_quotes = self.dialect.quote is not None
        first, stop = (self.anchor, OPEN_END) if has_quotes else (self.start, self.stop)
        # The first line starts at 0, although its record starts after the byte-order mark.
        is_first = self.unpacked is None and first <= len(codecs.BOM_UTF8)
        scanned = FileRange(
            self.file, 0 if is_first else first, stop, self.unpacked, self.unpacked_start
        )
        for offset, lines in line_blocks(scanned, self.form):
            if offset + len(lines) > first:
                skipped = max(0, first - offset) if has_quotes else 0
                yield offset + skipped, lines[skipped:]


def block_encoding(form: TextFormat) -> str:
    return "utf-8" if form.is_transcoded or form.encoding is None else form.encoding


def rest_of(file: InputFile, form: TextFormat, dialect: Dialect, start: int) -> ByteRange:
    """From a record's start to the end of the file."""
    return ByteRange(
        file, form, dialect, start, start, file.size if form.can_seek(file) else OPEN_END
    )


def _too_long(remedy: str) -> str:
    return f"the record is longer than the limit of {MAX_RECORD_SIZE >> 20} MB{remedy}"
