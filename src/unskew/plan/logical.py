"""The logical plan. A data set is a tuple of branches, whose records follow one another."""

from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.formats.splits import FileRange
from unskew.formats.text.lines import TextFormat
from unskew.formats.text.reader import Shape
from unskew.operators.recipes import ShuffleSpec
from unskew.operators.rows import RowOperation
from unskew.operators.shuffles import ShuffleOperator
from unskew.storage.input_files import InputFile

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.inputs import TableInput
    from unskew.operators.tables.rows import TableRow


class Text(NamedTuple):
    patterns: tuple[str, ...]
    form: TextFormat
    shape: Shape


class FileTasks(NamedTuple):
    """Input for whole tasks, each of which reads from one file."""

    pieces: list[FileRange]
    form: TextFormat
    smallest_split: int | None  # None if the pieces are the splits


class TableRead(NamedTuple):
    patterns: tuple[str, ...]
    opener: "Callable[[list[InputFile]], TableInput]"


class Items(NamedTuple):
    items: Sequence[Any]


class OwnTable(NamedTuple):
    table: "pa.Table"


class Shuffled(NamedTuple):
    # One input, or the two of a join.
    sides: "tuple[tuple[Branch, ...], ...]"
    operation: ShuffleOperator | ShuffleSpec


class Limited(NamedTuple):
    branches: "tuple[Branch, ...]"
    most: int
    is_table: bool


class United(NamedTuple):
    """Branches that the row operations after them must see as one table."""

    branches: "tuple[Branch, ...]"


class Cached(NamedTuple):
    branches: "tuple[Branch, ...]"
    token: str


Origin = Text | FileTasks | TableRead | Items | OwnTable | Shuffled | Limited | United | Cached


class Branch(NamedTuple):
    origin: Origin
    rows: "tuple[RowOperation | TableRow, ...]" = ()


def all_origins(branches: Sequence[Branch], cached: Container[str]) -> list[Origin]:
    """Those of these branches and of all that feed them, once each, but not behind the `cached`."""
    waiting, found = list(branches), dict[int, Origin]()
    while waiting:
        origin = waiting.pop().origin
        if id(origin) in found:
            continue
        found[id(origin)] = origin
        if isinstance(origin, Shuffled):
            waiting += [branch for side in origin.sides for branch in side]
        elif isinstance(origin, Limited | United) or (
            isinstance(origin, Cached) and origin.token not in cached
        ):
            waiting += origin.branches
    return list(found.values())
