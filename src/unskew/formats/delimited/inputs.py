"""The splits of CSV and JSON Lines files, and the sample from which their types are inferred."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.schemas import PATH_COLUMN
from unskew.formats.delimited.blocks import ByteRange, Fault, RecordBlock, faults_of
from unskew.formats.delimited.reader import DelimitedSplit, ParsedRange
from unskew.formats.dividing import ScannedBlock, divide_blocks
from unskew.formats.splits import FileRange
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
    ranges: Sequence[ParsedRange]  # one for each file that may have rows
    schema: pa.Schema
    has_path: bool
    # By column. The parsers give nulls for these.
    ambiguities: Mapping[str, Ambiguity]
    is_blank: bool  # so the files cannot tell which columns they would have
    is_lenient: bool = False  # as in `DelimitedSplit`

    @property
    def cost(self) -> float:
        return sum(parsed_range.cost for parsed_range in self.ranges)

    def only(self, columns: Sequence[str]) -> "DelimitedInput":
        wanted = set(columns)
        fields = [field for field in self.schema if field.name in wanted]
        schema = pa.schema(fields, self.schema.metadata)
        return self._replace(schema=schema, has_path=self.has_path and PATH_COLUMN in wanted)

    def without(self, names: Container[str]) -> "DelimitedInput":
        kept = [each for each in self.ranges if each.byte_range.file.name not in names]
        return self._replace(ranges=kept)

    def for_counting(self) -> "DelimitedInput":
        """For a job that looks at no value."""
        return self._replace(ambiguities={})

    def require_unambiguous(self) -> None:
        for name in self.schema.names:
            if name in self.ambiguities:
                byte_range, offset, problem = self.ambiguities[name]
                raise Fault(offset, problem).error(byte_range.file, byte_range.form, False)

    def splits(self, size: int, largest_whole: float) -> "list[DelimitedSplit | UndividedFile]":
        self.require_unambiguous()
        splits: list[DelimitedSplit | UndividedFile] = []
        ranges: list[ParsedRange] = []
        room = 0
        for byte_range, parser in self.ranges:
            has_lines = byte_range.can_seek and byte_range.dialect.quote is None
            if not has_lines and byte_range.cost > max(size, largest_whole):
                splits.append(UndividedFile(self._split_of([ParsedRange(byte_range, parser)])))
                room = 0
                continue
            rescanned = min(byte_range.cost // _RESCANS, byte_range.cost**2 // _RESCANNED_SIZE)
            start, least = byte_range.start, 0 if has_lines else rescanned
            while start < byte_range.stop:
                if room <= 0:
                    ranges, room = [], size
                    splits.append(self._split_of(ranges))
                stop = start + max(room, least) if byte_range.can_seek else byte_range.stop
                taken = byte_range.from_offset(start)._replace(stop=min(stop, byte_range.stop))
                ranges.append(ParsedRange(taken, parser))
                start, room = stop, room - taken.cost
        return splits

    def _split_of(self, ranges: list[ParsedRange]) -> DelimitedSplit:
        return DelimitedSplit(ranges, self.schema, self.has_path, self.is_lenient)


def delimited_input(
    ranges: Sequence[ParsedRange],
    schema: pa.Schema,
    include_path: bool,
    ambiguities: Mapping[str, Ambiguity],
    is_blank: bool,
) -> DelimitedInput:
    if include_path and PATH_COLUMN in schema.names:
        raise ConfigError(f"include_path adds the column {PATH_COLUMN!r}, which the input has too")
    schema = schema.append(pa.field(PATH_COLUMN, pa.string())) if include_path else schema
    return DelimitedInput(ranges, schema, include_path, ambiguities, is_blank)


class UndividedFile(NamedTuple):
    whole: DelimitedSplit

    @property
    def cost(self) -> float:
        return self.whole.cost

    def divide(
        self, new_path: Callable[[], str], largest: int, workers: int
    ) -> Iterator[DelimitedSplit]:
        ((byte_range, parser),) = self.whole.ranges
        blocks = (
            ScannedBlock(block.offset, block.data, block.next_start)
            for block in byte_range.blocks(_SCAN_SIZE)
        )
        ranges = divide_blocks(blocks, None if byte_range.can_seek else new_path, largest, workers)
        with faults_of(byte_range.file, byte_range.form):
            for number, (start, stop, path) in enumerate(ranges):
                divided = byte_range._replace(
                    anchor=start,
                    start=start,
                    stop=stop,
                    unpacked=path,
                    unpacked_start=start,
                    lines_above=0 if number else byte_range.lines_above,
                )
                yield self.whole._replace(ranges=[ParsedRange(divided, parser)])

    def __str__(self) -> str:
        return repr(self.whole.ranges[0].byte_range.file.name)


def sample_blocks(files: Sequence[ByteRange], size: int) -> Iterator[tuple[int, RecordBlock, bool]]:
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
                yield number, block, file.dialect.quote is None


def _windows(file: ByteRange, first: int, count: int) -> Iterator[RecordBlock]:
    for step in range(1, count + 1):
        stop = first + (file.stop - first) * step // count
        window = FileRange(file.file, max(first, stop - _WINDOW_SIZE), stop)
        if chunks := list(line_blocks(window, file.form)):
            lines = bytearray().join(chunk for _, chunk in chunks)
            yield file.dialect.scan(chunks[0][0], lines)[0]
