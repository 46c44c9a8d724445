"""A job's plan as plain data. It names functions by their places, so a server never loads them."""

from typing import NamedTuple

from unskew.formats.listing import InputFile
from unskew.operators.logical import Text
from unskew.runtime.options import JobOptions


class Strand(NamedTuple):
    """A branch of the logical plan: the places of its origin and of its row operations."""

    origin: int
    rows: tuple[int, ...]


class Files(NamedTuple):
    text: Text
    files: list[InputFile]


class Shipped(NamedTuple):
    """Items, whose blocks come with the job's cargo."""


class Step(NamedTuple):
    strands: tuple[Strand, ...]
    place: int  # of its operation
    # As in `Shuffle`.
    name: str
    is_sort: bool
    descending: bool
    is_divisible: bool
    has_merge: bool


class First(NamedTuple):
    strands: tuple[Strand, ...]
    most: int


class Program(NamedTuple):
    strands: tuple[Strand, ...]
    origins: list[Files | Shipped | Step | First]
    # Its partitioner is "function" if there is one.
    options: JobOptions
    partition_function: int | None
    needs_closing: bool

    @property
    def input_paths(self) -> list[str]:
        listed = (origin.files for origin in self.origins if isinstance(origin, Files))
        return [file.path for files in listed for file in files]
