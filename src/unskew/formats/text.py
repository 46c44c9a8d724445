"""Turns a split's blocks into records, and knows which line the last one came from."""

from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any, Literal, NamedTuple

from unskew.formats.lines import (
    TextFormat,
    count_line_ends,
    line_number,
    read_blocks,
    undecodable,
)
from unskew.formats.listing import InputFile
from unskew.formats.splits import Piece

# Blocks, and lines that keep their ending, are UTF-8 or undecoded. They feed the built-in jobs.
Shape = Literal["lines", "named lines", "blocks", "ended lines"]


class LinePlace(NamedTuple):
    file: InputFile
    form: TextFormat
    block_offset: int
    line_in_block: int | None

    def __str__(self) -> str:
        number = line_number(self.file, self.form, self.block_offset)
        if self.line_in_block is None:
            return f"{self.file.name!r}, at or soon after line {number}"
        return f"{self.file.name!r}, line {number + self.line_in_block}"


class TextReader:
    def __init__(self, pieces: Sequence[Piece], form: TextFormat, shape: Shape) -> None:
        self._pieces, self._form, self._shape = pieces, form, shape
        self._current: tuple[InputFile, int, int, Iterator[Any]] | None = None

    def batches(self, advance: Callable[[int], None]) -> Iterator[Iterator[Any]]:
        """Tells `advance` the weight of each block once its records have been taken."""
        for piece in self._pieces:
            unreported = piece.weight
            for offset, block in read_blocks(piece, self._form):
                for records in self._records(piece.file, offset, block):
                    batch = iter(records)
                    self._current = piece.file, offset, len(records), batch
                    yield batch
                weight = min(unreported, len(block))
                unreported -= weight
                advance(weight)
        self._current = None

    def place(self) -> LinePlace | None:
        if self._current is None:
            return None
        file, offset, count, batch = self._current
        line = None if self._shape == "blocks" else max(0, count - length_hint(batch) - 1)
        return LinePlace(file, self._form, offset, line)

    def _records(self, file: InputFile, offset: int, block: bytes) -> Iterator[list[Any]]:
        form = self._form
        if form.encoding is None:
            yield self._shaped(file, block, block)
            return
        codec = ("utf-8", "surrogatepass") if form.is_transcoded else (form.encoding, form.errors)
        try:
            text = block.decode(*codec)
        except UnicodeDecodeError as error:
            # The lines before the bad one come first, since `limit` may want no more.
            end = max(block.rfind(b"\n", 0, error.start), block.rfind(b"\r", 0, error.start)) + 1
            if end:
                yield from self._records(file, offset, block[:end])
            line = line_number(file, form, offset) + count_line_ends(block[:end], form)
            place = f"line {line} (byte {offset + error.start})"
            raise undecodable(file, form, place, error) from None
        if self._shape in ("blocks", "ended lines") and codec != ("utf-8", "strict"):
            block = text.encode("utf-8", "surrogateescape")
        yield self._shaped(file, block, text)

    def _shaped(self, file: InputFile, block: bytes, text: str | bytes) -> list[Any]:
        if self._shape == "blocks":
            return [block]
        if self._shape == "ended lines":
            return [line + b"\n" for line in block.removesuffix(b"\n").split(b"\n")]
        lines = _split_lines(text)
        return [(file.name, line) for line in lines] if self._shape == "named lines" else lines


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
