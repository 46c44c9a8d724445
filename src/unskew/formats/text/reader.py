"""Turns a split's blocks into records, and knows which line the last one came from."""

import io
import threading
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import Any, Literal, NamedTuple

from unskew.errors import InputError
from unskew.formats.splits import FileRange
from unskew.formats.text.claims import truncate
from unskew.formats.text.lines import (
    TextFormat,
    count_line_ends,
    line_blocks,
    line_number,
    next_line_start,
    undecodable,
)
from unskew.storage.input_files import InputFile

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


class _Block(NamedTuple):
    piece: int
    offset: int
    data: bytes
    records: list[Any]
    batch: Iterator[Any]

    @property
    def taken(self) -> int:
        return len(self.records) - length_hint(self.batch)

    @property
    def reached(self) -> float:
        return self.offset + len(self.data) * self.taken / max(1, len(self.records))


class TextReader:
    """One thread takes the batches. Another may ask how far it is, and cut what is left."""

    def __init__(self, pieces: Sequence[FileRange], form: TextFormat, shape: Shape) -> None:
        self._pieces, self._form, self._shape = list(pieces), form, shape
        self._lock = threading.Lock()
        self._block: _Block | None = None
        self._is_over = False

    def batches(self) -> Iterator[Iterator[Any]]:
        # A cut shortens the list, and may replace the piece that is being read.
        for place, piece in enumerate(self._pieces):
            for offset, data in line_blocks(piece, self._form):
                with self._lock:
                    if place >= len(self._pieces):
                        break
                    if self._pieces[place] is not piece:
                        data = self._lines_before(self._pieces[place].stop - offset, data)
                        if not data:
                            break
                    records, error = self._records(piece.file, offset, data)
                    self._block = _Block(place, offset, data, records, iter(records))
                yield self._block.batch
                if error is not None:
                    raise error
        self._is_over = True

    def place(self) -> LinePlace | None:
        if (block := self._block) is None or self._is_over:
            return None
        line = None if self._shape == "blocks" else max(0, block.taken - 1)
        return LinePlace(self._pieces[block.piece].file, self._form, block.offset, line)

    def done(self) -> float:
        """The weight of the lines that have been taken."""
        with self._lock:
            block = self._block
            if block is None or self._is_over:
                return sum(piece.weight for piece in self._pieces) if self._is_over else 0
            before, piece = self._pieces[: block.piece], self._pieces[block.piece]
            within = min(piece.weight, block.reached - piece.start)
            return within + sum(piece.weight for piece in before)

    def cut(self, share: float) -> tuple[list[FileRange], list[FileRange]] | None:
        with self._lock:
            if (block := self._block) is None or self._is_over:
                return None
            place, pieces = block.piece, self._pieces
            weight_left = sum(piece.weight for piece in pieces[place:])
            passed = min(pieces[place].weight, block.reached - pieces[place].start)
            kept = passed + (weight_left - passed) * (1 - share)
            while place < len(pieces) - 1 and kept >= pieces[place].weight:
                kept, place = kept - pieces[place].weight, place + 1
            piece, at = pieces[place], pieces[place].start + int(kept)
            if piece.unpacked is None and not self._form.can_seek(piece.file):
                at = piece.stop if place == block.piece else piece.start
            elif place == block.piece:
                at = self._release(block, at)
            head = [*pieces[:place], piece._replace(stop=at) if at < piece.stop else piece]
            tail = [piece._replace(start=at), *pieces[place + 1 :]]
            head, tail = ([one for one in half if one.start < one.stop] for half in (head, tail))
            if not tail:
                return None
            pieces[:] = head
            return head, tail

    def _release(self, block: _Block, at: int) -> int:
        """Gives up the block's lines from about the offset `at`, and returns where the rest end."""
        end = block.offset + len(block.data)
        if at >= end or self._shape == "blocks":
            return max(at, end)
        lines = block.data.splitlines(keepends=True)
        if len(lines) != len(block.records):  # undecodable bytes have upset the count
            return end
        wanted = max(1, len(lines) * (at - block.offset) // len(block.data))
        data = b"".join(lines[: truncate(block.records, block.batch, wanted)])
        self._block = block._replace(data=data)
        return block.offset + len(data)

    def _lines_before(self, stop: int, data: bytes) -> bytes:
        if stop >= len(data):
            return data
        return data[: next_line_start(io.BytesIO(data), max(0, stop), len(data), self._form)]

    def _records(
        self, file: InputFile, offset: int, block: bytes
    ) -> tuple[list[Any], InputError | None]:
        """The lines before an undecodable one come first, since `limit` may want no more."""
        form = self._form
        if form.encoding is None:
            return self._shaped(file, block, block), None
        codec = ("utf-8", "surrogatepass") if form.is_transcoded else (form.encoding, form.errors)
        try:
            text = block.decode(*codec)
        except UnicodeDecodeError as error:
            end = max(block.rfind(b"\n", 0, error.start), block.rfind(b"\r", 0, error.start)) + 1
            line = line_number(file, form, offset) + count_line_ends(block[:end], form)
            place = f"line {line} (byte {offset + error.start})"
            before = self._records(file, offset, block[:end])[0] if end else []
            return before, undecodable(file, form, place, error)
        if self._shape in ("blocks", "ended lines") and codec != ("utf-8", "strict"):
            block = text.encode("utf-8", "surrogateescape")
        return self._shaped(file, block, text), None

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
