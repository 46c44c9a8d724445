"""Turns a split's blocks into records, and knows which line the last one came from."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from unskew.formats.splits import FileRange
from unskew.formats.text.lines import (
    TextFormat,
    count_line_ends,
    line_blocks,
    line_number,
    next_line_start,
    undecodable,
)
from unskew.ranges.batches import ListBatch
from unskew.ranges.tracker import OPEN_END, RangeTracker
from unskew.storage.input_files import InputFile

# Blocks, and lines that keep their ending, are UTF-8 or undecoded. They feed the built-in jobs.
Shape = Literal["lines", "named lines", "blocks", "ended lines"]


class LineLocation(NamedTuple):
    file: InputFile
    form: TextFormat
    block_offset: int
    line_in_block: int | None

    def __str__(self) -> str:
        number = line_number(self.file, self.form, self.block_offset)
        if self.line_in_block is None:
            return f"{self.file.name!r}, at or soon after line {number}"
        return f"{self.file.name!r}, line {number + self.line_in_block}"


class _LineRange(NamedTuple):
    """A file's range as the tracker sees it. One that cannot be entered midway has no end."""

    lines: FileRange
    can_seek: bool

    @property
    def start(self) -> int:
        return self.lines.start

    @property
    def stop(self) -> int:
        return self.lines.stop if self.can_seek else OPEN_END

    @property
    def cost(self) -> float:
        return self.lines.weight

    def can_cut_at(self, offset: int) -> bool:
        return self.can_seek

    def cut_at(self, offset: int, record_start: int | None) -> tuple["_LineRange", "_LineRange"]:
        head, tail = self.lines._replace(stop=offset), self.lines._replace(start=offset)
        return self._replace(lines=head), self._replace(lines=tail)


class _LineBatch(ListBatch):
    """The records of a block of lines. Their offsets are found only if a cut falls among them.

    The block is at `offset`. If a byte-order mark comes before it, its first line starts earlier.
    """

    def __init__(
        self,
        start: int,
        offset: int,
        block: bytes,
        form: TextFormat,
        decode: Callable[[bytes], list[Any]],
    ) -> None:
        super().__init__(decode(block), start, offset + len(block) if block else start)
        self.offset, self._block, self._form, self._decode = offset, block, form, decode

    def start_of(self, record: int) -> int:
        assert self._line_starts is not None
        return self._line_starts[record] if record else self.start

    def stop_at(self, stop: int) -> None:
        """Decodes again, since a record may hold many lines."""
        size, block = max(stop - self.offset, 1 if stop > self.start else 0), self._block
        size = next_line_start(io.BytesIO(block), size, len(block), self._form)
        if size < len(block):
            self._block = block[:size]
            self.records[:] = self._decode(self._block)
            self.end, self.count = self.offset + size if size else self.start, len(self.records)

    def _truncate(self, count: int) -> int:
        return self.count if self._line_starts is None else super()._truncate(count)

    @cached_property
    def _line_starts(self) -> list[int] | None:
        """None unless each line is a record. Ignoring undecodable bytes can upset that too."""
        lines = self._block.splitlines(keepends=True)
        if len(lines) != self.count:
            return None
        return list(accumulate(map(len, lines), initial=self.offset))


class TextReader:
    """One thread takes the batches. Another may ask how far it is, and cut what is left."""

    def __init__(self, ranges: Sequence[FileRange], form: TextFormat, shape: Shape) -> None:
        self._form, self._shape = form, shape
        self._tracker = RangeTracker(
            _LineRange(lines, lines.unpacked is not None or form.can_seek(lines.file))
            for lines in ranges
        )
        self._held: tuple[_LineRange, _LineBatch] | None = None

    def batches(self) -> Iterator[Iterator[Any]]:
        for held in self._tracker.batches(self._decoded):
            self._held = held
            yield held[1].iterator
        self._held = None

    def location(self) -> LineLocation | None:
        """Of the record that was last taken."""
        if self._held is None:
            return None
        part, batch = self._held
        line = None if self._shape == "blocks" else max(0, batch.claimed - 1)
        return LineLocation(part.lines.file, self._form, batch.offset, line)

    def done(self) -> float:
        return self._tracker.done()

    def cut(self, share: float) -> tuple[list[FileRange], list[FileRange]] | None:
        if (halves := self._tracker.cut(share)) is None:
            return None
        head, tail = ([part.lines for part in half] for half in halves)
        return head, tail

    def _decoded(self, part: _LineRange) -> Iterator[_LineBatch]:
        """The lines before an undecodable one come first, since `limit` may want no more."""
        file, form = part.lines.file, self._form
        decode = partial(_records, file, form, self._shape)
        is_file_start = part.start == 0
        for offset, block in line_blocks(part.lines, form):
            start, is_file_start = 0 if is_file_start else offset, False
            try:
                yield _LineBatch(start, offset, block, form, decode)
            except UnicodeDecodeError as error:
                bad = error.start
                good = block[: max(block.rfind(b"\n", 0, bad), block.rfind(b"\r", 0, bad)) + 1]
                yield _LineBatch(start, offset, good, form, decode)
                line = line_number(file, form, offset) + count_line_ends(good, form)
                raise undecodable(file, form, f"line {line} (byte {offset + bad})", error) from None


def _records(file: InputFile, form: TextFormat, shape: Shape, block: bytes) -> list[Any]:
    if not block:
        return []
    text: str | bytes = block
    if form.encoding is not None:
        codec = ("utf-8", "surrogatepass") if form.is_transcoded else (form.encoding, form.errors)
        text = block.decode(*codec)
        if shape in ("blocks", "ended lines") and codec != ("utf-8", "strict"):
            block = text.encode("utf-8", "surrogateescape")
    if shape == "blocks":
        return [block]
    if shape == "ended lines":
        return [line + b"\n" for line in block.removesuffix(b"\n").split(b"\n")]
    lines = _split_lines(text)
    return [(file.name, line) for line in lines] if shape == "named lines" else lines


def _split_lines(text: str | bytes) -> list[Any]:
    if isinstance(text, bytes):
        return text.splitlines()
    # str.splitlines would also break at form feeds and at Unicode's separators.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines
