"""The splits of CSV and JSON Lines files, and the sample from which their types are inferred."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from unskew.errors import ConfigError, storage_errors
from unskew.formats.arrow.schemas import PATH_COLUMN
from unskew.formats.delimited.blocks import Block, ByteRange, Fault, faults_of
from unskew.formats.delimited.reader import DelimitedSplit, ParsedRange
from unskew.formats.splits import FileRange, unpacked_size
from unskew.formats.text.lines import line_blocks

_SCAN_SIZE = 1 << 18
# A file that is split without being divided is scanned again for each split. These bound that.
_RESCANNED_SIZE = 1 << 30
_RESCANS = 4

_WHOLE_SAMPLE_SIZE = 8 << 20
_WHOLE_SAMPLE_FILES = 500
_SAMPLED_FILES = 32
_HEADS_SIZE = 1 << 20
_WINDOWS = 32
_WINDOW_SIZE = 1 << 15


class Ambiguity(NamedTuple):
    """A column that can be read in two ways, which matters only to a job that uses it."""

    file: ByteRange
    offset: int
    problem: str


class DelimitedInput(NamedTuple):
    parts: Sequence[ParsedRange]  # one for each file that may have rows
    schema: pa.Schema
    has_path: bool
    # By column. The parsers give nulls for these.
    ambiguities: Mapping[str, Ambiguity]
    is_blank: bool  # so the files cannot tell which columns they would have

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    def only(self, columns: Sequence[str]) -> "DelimitedInput":
        wanted = set(columns)
        fields = [field for field in self.schema if field.name in wanted]
        schema = pa.schema(fields, self.schema.metadata)
        return self._replace(schema=schema, has_path=self.has_path and PATH_COLUMN in wanted)

    def for_counting(self) -> "DelimitedInput":
        """For a job that looks at no value."""
        return self._replace(ambiguities={})

    def require_unambiguous(self) -> None:
        for name in self.schema.names:
            if name in self.ambiguities:
                stretch, offset, problem = self.ambiguities[name]
                raise Fault(offset, problem).error(stretch.file, stretch.form)

    def splits(self, size: int, largest_whole: float) -> "list[DelimitedSplit | UndividedFile]":
        self.require_unambiguous()
        splits: list[DelimitedSplit | UndividedFile] = []
        parts: list[ParsedRange] = []
        room = 0
        for stretch, parser in self.parts:
            has_lines = stretch.can_seek and stretch.syntax.quote is None
            if not has_lines and stretch.cost > max(size, largest_whole):
                whole = DelimitedSplit([ParsedRange(stretch, parser)], self.schema, self.has_path)
                splits.append(UndividedFile(whole))
                room = 0
                continue
            rescanned = min(stretch.cost // _RESCANS, stretch.cost**2 // _RESCANNED_SIZE)
            start, least = stretch.start, 0 if has_lines else rescanned
            while start < stretch.stop:
                if room <= 0:
                    parts, room = [], size
                    splits.append(DelimitedSplit(parts, self.schema, self.has_path))
                stop = start + max(room, least) if stretch.can_seek else stretch.stop
                taken = stretch.from_offset(start)._replace(stop=min(stop, stretch.stop))
                parts.append(ParsedRange(taken, parser))
                start, room = stop, room - taken.cost
        return splits


def delimited_input(
    parts: Sequence[ParsedRange],
    schema: pa.Schema,
    include_path: bool,
    ambiguities: Mapping[str, Ambiguity],
    is_blank: bool,
) -> DelimitedInput:
    if include_path and PATH_COLUMN in schema.names:
        raise ConfigError(f"include_path adds the column {PATH_COLUMN!r}, which the input has too")
    schema = schema.append(pa.field(PATH_COLUMN, pa.string())) if include_path else schema
    return DelimitedInput(parts, schema, include_path, ambiguities, is_blank)


class UndividedFile(NamedTuple):
    whole: DelimitedSplit

    @property
    def cost(self) -> float:
        return self.whole.cost

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[DelimitedSplit]:
        ((stretch, parser),) = self.whole.parts
        with faults_of(stretch.file, stretch.form):
            for piece in _divided(stretch, new_path, largest, workers):
                yield self.whole._replace(parts=[ParsedRange(piece, parser)])

    def __str__(self) -> str:
        return repr(self.whole.parts[0].byte_range.file.name)


def _divided(
    whole: ByteRange, new_path: Callable[[], str], largest: int, workers: int
) -> Iterator[ByteRange]:
    piece = None
    for block in whole.blocks(_SCAN_SIZE):
        at = block.offset
        while at < block.end:
            if piece is None:
                path = None if whole.can_seek else new_path()
                piece = whole._replace(anchor=at, start=at, unpacked=path, unpacked_start=at)
                whole = whole._replace(lines_above=0)
            size = largest if whole.can_seek else unpacked_size(piece.start, largest, workers)
            stop = block.start_of(block.rows_before(max(at + 1, piece.start + size)))
            if piece.unpacked is not None:
                with storage_errors(piece.unpacked), open(piece.unpacked, "ab") as scratch:
                    scratch.write(memoryview(block.data)[at - block.offset : stop - block.offset])
            at, piece = stop, piece._replace(stop=stop)
            if piece.cost >= size:
                yield piece
                piece = None
    if piece is not None:
        yield piece


def sample_blocks(files: Sequence[ByteRange], size: int) -> Iterator[tuple[int, Block, bool]]:
    """All of a small input; of a large one, the heads of some files and windows further in.

    Each block comes with its file's number, and whether it is sure to start at a record.
    """
    is_small = sum(file.cost for file in files) <= _WHOLE_SAMPLE_SIZE
    count = min(len(files), _WHOLE_SAMPLE_FILES if is_small else _SAMPLED_FILES)
    spare = 2 * _WHOLE_SAMPLE_SIZE if is_small else 0  # a packed file's cost is only a guess
    for step in range(count):
        number = step * (len(files) - 1) // max(1, count - 1)
        file = files[number]
        stop = min(file.stop, file.start + max(spare, _HEADS_SIZE // count))
        with faults_of(file.file, file.form):
            for block in file._replace(stop=stop).blocks(size):
                spare -= len(block.data)
                yield number, block, True
        if file.can_seek and stop < file.stop:
            for block in _windows(file, stop, _WINDOWS // count):
                yield number, block, file.syntax.quote is None


def _windows(file: ByteRange, first: int, count: int) -> Iterator[Block]:
    for step in range(1, count + 1):
        stop = first + (file.stop - first) * step // count
        piece = FileRange(file.file, max(first, stop - _WINDOW_SIZE), stop)
        if chunks := list(line_blocks(piece, file.form)):
            lines = bytearray().join(chunk for _, chunk in chunks)
            yield file.syntax.scan(chunks[0][0], lines)[0]
