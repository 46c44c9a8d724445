"""A job's plan as plain data. It names functions by their places, so a server never loads them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from unskew.operators.recipes import ListedRow, ShuffleSpec
from unskew.plan.logical import FileTasks, Text
from unskew.plan.options import JobOptions
from unskew.storage.input_files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.inputs import TableInput
    from unskew.formats.arrow.outputs import TableOutput
    from unskew.operators.tables.rows import TableRow


class Strand(NamedTuple):
    """A branch of the logical plan: the place of its origin, and its row operations."""

    origin: int
    rows: "tuple[ListedRow | TableRow, ...]"


class Files(NamedTuple):
    text: Text
    files: list[InputFile]


class TableFiles(NamedTuple):
    input: "TableInput"


class Shipped(NamedTuple):
    """Items, or the rows of a table, whose blocks come with the job's payload."""

    schema: "pa.Schema | None" = None


class Step(NamedTuple):
    # One input, or the two of a join.
    sides: tuple[tuple[Strand, ...], ...]
    spec: ShuffleSpec


class First(NamedTuple):
    strands: tuple[Strand, ...]
    most: int
    is_table: bool


class Union(NamedTuple):
    strands: tuple[Strand, ...]


class Kept(NamedTuple):
    """Without strands if the engine is known to have it."""

    strands: tuple[Strand, ...]
    token: str


Compiled = Files | FileTasks | TableFiles | Shipped | Step | First | Union | Kept


class Destination(NamedTuple):
    kind: Literal["records", "lines", "table", "schema", "table files", "blocks"]
    user: str = ""  # the method that a message names
    form: "TableOutput | None" = None
    schema: "pa.Schema | None" = None
    partition_by: Sequence[str] = ()
    # Of blocks of lines, for which each task has its part.
    codec: str | None = None
    is_lazy: bool = False  # which leaves out the empty parts


class Program(NamedTuple):
    strands: tuple[Strand, ...]
    origins: list[Compiled]
    destination: Destination
    # Its partitioner is "function" if there is one.
    options: JobOptions
    partition_function: int | None
    needs_closing: bool
    input_files: list[InputFile]
    identity: dict[str, dict[str, str]] | None = None  # if it may be resumed
