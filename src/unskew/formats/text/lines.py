"""Reads a range of a text file as blocks of whole lines, still undecoded."""

import codecs
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import BinaryIO, Literal, NamedTuple

from unskew.errors import bad_file, storage_errors
from unskew.formats.dividing import ScannedBlock, divide_blocks
from unskew.formats.splits import FileRange, whole
from unskew.formats.text import json_arrays
from unskew.scratch_paths import readable
from unskew.storage.compression import UNSEEN, codec_in, decompressed
from unskew.storage.concurrency import concurrent_map
from unskew.storage.input_files import InputFile, any_in_store, open_input

MAX_LINE_SIZE = 256 << 20
_CHUNK_SIZE = 1 << 17
_GLANCE_SIZE = 64
# In these, the byte of a line feed may be something else, or decoding depends on what came before.
_STATEFUL_ENCODINGS = ("utf-7", "iso2022", "hz")


class TextFormat(NamedTuple):
    encoding: str | None = "utf-8"
    errors: str = "strict"
    # CRLF and a lone CR end a line too, as in Python's `open` and in Hadoop.
    universal_newlines: bool = True
    # What the lines hold, if they are JSON. A file that is one array then gives its elements.
    json: Literal["objects", "values"] | None = None

    @property
    def is_transcoded(self) -> bool:
        """Whether the whole file must be turned into UTF-8 before its lines can be found."""
        return self.encoding is not None and (
            "\r\n".encode(self.encoding) != b"\r\n" or self.encoding.startswith(_STATEFUL_ENCODINGS)
        )

    def can_seek(self, file: InputFile) -> bool:
        return file.codec is None and not self.is_transcoded


def line_blocks(lines: FileRange, form: TextFormat) -> Generator[tuple[int, bytes], None, None]:
    """Each block with its offset in the unpacked file."""
    if lines.unpacked is not None:
        with storage_errors(lines.unpacked), open(readable(lines.unpacked), "rb") as unpacked:
            base = lines.unpacked_start
            start, chunks = _line_chunks(unpacked, lines.start - base, lines.stop - base, form)
            yield from _whole_lines(chunks, base + start, lines.file, form)
        return
    with open_input(lines.file, lines.stop) as file:
        if form.can_seek(lines.file):
            start, chunks = _line_chunks(file, lines.start, lines.stop, form)
        else:
            start, chunks = 0, _unpacked_chunks(file, lines.file, form)
        is_whole = not form.can_seek(lines.file) or lines == whole(lines.file)
        if form.json and is_whole:
            chunks = json_arrays.as_lines(chunks, lines.file.name, form.json == "values")
        for offset, block in _whole_lines(chunks, start, lines.file, form):
            if offset == 0:
                mark_size = _mark_size(block, lines.file, form)
                offset, block = mark_size, block[mark_size:]
            if block:
                yield offset, block


def with_arrays_marked(files: list[InputFile], form: TextFormat) -> list[InputFile]:
    """A JSON array cannot be entered midway, just like a file whose codec is not known yet."""

    def marked(file: InputFile) -> InputFile:
        if not file.size or not form.can_seek(file):
            return file
        with open_input(file, _GLANCE_SIZE) as opened:
            if not json_arrays.may_be_array(opened.read(_GLANCE_SIZE)):
                return file
        with open_input(file, _CHUNK_SIZE) as opened:
            chunks = _chunks(opened, file.size)
            _, is_array = json_arrays.sniff(chunks, file.name, form.json == "values")
        return file._replace(codec=UNSEEN) if is_array else file

    return list(concurrent_map(marked, files, any_in_store(files)))


def divide_text(
    file: InputFile, form: TextFormat, new_path: Callable[[], str], largest: int, workers: int
) -> Iterator[FileRange]:
    """Unpacks the file into scratch, and gives each range as soon as it is written."""
    blocks = (
        ScannedBlock(offset, block, partial(_after_line_feed, offset, block))
        for offset, block in line_blocks(whole(file), form)
    )
    for start, stop, path in divide_blocks(blocks, new_path, largest, workers):
        yield FileRange(file, start, stop, path, start)


def _after_line_feed(block_offset: int, block: bytes, offset: int) -> int:
    return block_offset + (block.find(b"\n", offset - block_offset - 1) + 1 or len(block))


class LineCounter:
    """Numbers the lines at some offsets. It rereads the file: once, if the offsets ascend."""

    def __init__(self, file: InputFile, form: TextFormat) -> None:
        self._file, self._form = file, form
        self._blocks = line_blocks(whole(file), form)
        self._start, self._block, self._number = 0, b"", 1

    def number_at(self, offset: int) -> int:
        if offset < self._start:
            self.close()
            self._blocks = line_blocks(whole(self._file), self._form)
            self._start, self._block, self._number = 0, b"", 1
        while offset > self._start + len(self._block) and (block := next(self._blocks, None)):
            self._number += count_line_ends(self._block, self._form)
            self._start, self._block = block
        return self._number + count_line_ends(
            self._block[: max(0, offset - self._start)], self._form
        )

    def close(self) -> None:
        self._blocks.close()


def line_number(file: InputFile, form: TextFormat, offset: int) -> int:
    """Of the line that starts at `offset`. It is for errors only."""
    with closing(LineCounter(file, form)) as counter:
        return counter.number_at(offset)


def count_line_ends(text: bytes, form: TextFormat) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if form.universal_newlines else 0
    return text.count(b"\n") + lone_returns


def undecodable(form: TextFormat, error: UnicodeError) -> str:
    found = str(error)
    if isinstance(error, UnicodeDecodeError):
        found = f"{bytes(error.object[error.start : error.end])!r}: {error.reason}"
    return (
        f"not valid {form.encoding} ({found}); name the file's encoding with the `encoding` "
        "option, such as 'latin-1', or set `errors` to 'replace'"
    )


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := file.read(min(size, _CHUNK_SIZE))):
        size -= len(chunk)
        yield chunk


def _line_chunks(
    file: BinaryIO, start: int, stop: int, form: TextFormat
) -> tuple[int, Iterator[bytes]]:
    """The bytes of the lines that start from `start` up to `stop`, and the offset of the first."""
    start = next_line_start(file, start, stop, form)
    if start < stop:
        furthest = min(file.seek(0, os.SEEK_END), stop + MAX_LINE_SIZE + 2 * _CHUNK_SIZE)
        stop = next_line_start(file, stop, furthest, form)
    file.seek(start)
    return start, _chunks(file, stop - start)


def _unpacked_chunks(opened: BinaryIO, file: InputFile, form: TextFormat) -> Iterator[bytes]:
    codec = codec_in(opened, file.name) if file.codec == UNSEEN else file.codec
    if codec is None:
        chunks = _chunks(opened, file.size)
    else:
        chunks = decompressed(opened, file.name, codec, _CHUNK_SIZE)
    return _transcoded(chunks, file, form) if form.is_transcoded else chunks


def _transcoded(chunks: Iterator[bytes], file: InputFile, form: TextFormat) -> Iterator[bytes]:
    assert form.encoding is not None
    decoder = codecs.getincrementaldecoder(form.encoding)(form.errors)
    offset, chunk = 0, b"start"
    while chunk:
        chunk = next(chunks, b"")
        offset += len(chunk)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0
            message = f"{file.name!r}, byte {offset - unread}: {undecodable(form, error)}"
            raise bad_file(file.name, message) from None
        yield text.encode("utf-8", "surrogatepass")


def next_line_start(file: BinaryIO, offset: int, limit: int, form: TextFormat) -> int:
    """The first offset from `offset` on at which a line starts, or `limit` if that comes first."""
    if offset == 0:
        return 0
    line_end = re.compile(rb"\r\n?|\n" if form.universal_newlines else rb"\n")
    at, step = offset - 1, 1024
    while at < limit:
        file.seek(at)
        window = file.read(step + 1)  # one more, to see the LF that may follow a CR
        found = (b"\n" in window or b"\r" in window) and line_end.search(window)
        if found and found.start() < step:
            return min(limit, at + found.end())
        at, step = at + step, min(2 * step, _CHUNK_SIZE)
    return limit


def _whole_lines(
    chunks: Iterable[bytes], offset: int, file: InputFile, form: TextFormat
) -> Iterator[tuple[int, bytes]]:
    held: list[bytes | memoryview] = []
    held_size = 0
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if not end and form.universal_newlines:
            end = chunk.rfind(b"\r", 0, -1) + 1  # a final CR may be half of a CRLF
        if end:
            block = b"".join([*held, memoryview(chunk)[:end]])
            held, held_size = [], 0
            yield offset, block
            offset += len(block)
        held.append(chunk[end:])
        held_size += len(chunk) - end
        if held_size > MAX_LINE_SIZE:
            raise bad_file(
                file.name,
                f"{file.name!r} has a line longer than the limit of {MAX_LINE_SIZE >> 20} MB, "
                f"from byte {offset}; is it a text file?",
            )
    if held_size:
        yield offset, b"".join(held)


def _mark_size(first_block: bytes, file: InputFile, form: TextFormat) -> int:
    if form.is_transcoded or form.encoding in ("utf-8", None):
        if first_block.startswith(codecs.BOM_UTF8):
            return len(codecs.BOM_UTF8)
        is_marked = first_block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if is_marked and b"\0" in first_block:
            raise bad_file(
                file.name,
                f"{file.name!r}, line 1: starts with the byte-order mark of UTF-16; "
                "set the `encoding` option to 'utf-16'",
            )
    return 0
