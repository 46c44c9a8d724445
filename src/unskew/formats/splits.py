"""Divides large files and packs small ones into splits of about equal size."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unskew.storage.compression import is_compressed
from unskew.storage.input_files import InputFile

MOST_SPLITS = 1_000_000
_USUAL_COMPRESSION = 4


class FileRange(NamedTuple):
    """The lines of a file that start at or after `start`, and before `stop`."""

    file: InputFile
    start: int
    stop: int
    # If the file had to be unpacked: a scratch file with whole lines of it, and their offset.
    unpacked: str | None = None
    unpacked_start: int = 0

    @property
    def cost(self) -> int:
        """About how many bytes of text it holds."""
        packed = self.unpacked is None and is_compressed(self.file.name, self.file.codec)
        return (self.stop - self.start) * (_USUAL_COMPRESSION if packed else 1)


class RowLocation(NamedTuple):
    """In a file that has no lines. Rows count from 1."""

    name: str
    row: int

    def __str__(self) -> str:
        return f"{self.name!r}, row {self.row}"


class FileLocation(NamedTuple):
    """In a file whose lines and rows are not known. Its records count from 1."""

    name: str
    record: int | None = None

    def __str__(self) -> str:
        return repr(self.name) + ("" if self.record is None else f", record {self.record}")


class BadRow(NamedTuple):
    """A line or a record that a reader leaves out, in a job with `rejects`."""

    location: object
    problem: str
    text: bytes


def whole(file: InputFile) -> FileRange:
    return FileRange(file, 0, file.size)


def divided(
    ranges: Iterable[FileRange], size: int, can_seek: Callable[[InputFile], bool]
) -> list[FileRange]:
    """As in Hadoop, the last of a file may be a tenth larger, and an empty file is one."""
    found = []
    for rest in ranges:
        while can_seek(rest.file) and rest.stop - rest.start > 1.1 * size:
            found.append(rest._replace(stop=rest.start + size))
            rest = rest._replace(start=rest.start + size)
        found.append(rest)
    return found


def make_splits(
    files: Iterable[InputFile], split_size: int, can_seek: Callable[[InputFile], bool]
) -> list[list[FileRange]]:
    splits: list[list[FileRange]] = []
    room = 0
    for file in files:
        start = 0
        while start < file.size:
            if room <= 0:
                splits.append([])
                room = split_size
            stop = min(file.size, start + room) if can_seek(file) else file.size
            splits[-1].append(FileRange(file, start, stop))
            room -= splits[-1][-1].cost
            start = stop
    return splits
