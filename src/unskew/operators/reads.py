"""The operators with no input. A plan names files by their patterns, until a job lists them."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Self

from unskew.formats.splits import FileRange
from unskew.formats.text.lines import TextFormat
from unskew.formats.text.reader import Shape
from unskew.frozen import frozen
from unskew.operators.base import Operator
from unskew.storage.input_files import InputFile
from unskew.storage.locations import locate

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.inputs import TableInput

_SHOWN_PATHS = 3


class Read(Operator):
    @property
    def is_cheap_to_repeat(self) -> bool:
        """Whether each of several consumers should read it, and not a copy of it in scratch."""
        return True


@frozen(eq=False)
class ReadFiles(Read):
    patterns: tuple[str, ...]

    @property
    def is_cheap_to_repeat(self) -> bool:
        return all(locate(pattern)[0] is None for pattern in self.patterns)

    def opened(self, files: list[InputFile]) -> Self:
        """Returns a copy that reads these files, which its patterns matched as the job began."""
        raise NotImplementedError

    def without_files(self) -> Self:
        """Returns a copy that says only how it reads, which `resume` compares between runs."""
        raise NotImplementedError

    def _paths_text(self) -> str:
        # A URI may hold a password.
        shown = ", ".join(repr(locate(pattern)[1]) for pattern in self.patterns[:_SHOWN_PATHS])
        more = len(self.patterns) - _SHOWN_PATHS
        return f"{shown} and {more:,} more" if more > 0 else shown


@frozen(eq=False)
class ReadText(ReadFiles):
    form: TextFormat
    shape: Shape
    files: Sequence[InputFile] = field(default=(), repr=False)

    def describe(self) -> str:
        return f"read_text({self._paths_text()})"

    def opened(self, files: list[InputFile]) -> Self:
        return replace(self, files=files)

    def without_files(self) -> Self:
        return replace(self, patterns=(), files=())


@frozen(eq=False)
class ReadTable(ReadFiles):
    gives_tables = True
    reader: str  # the function that the user called
    opener: "Callable[[list[InputFile]], TableInput]"
    # Whether it decodes only the columns in use, and has nothing to parse.
    is_columnar: bool
    table: "TableInput | None" = field(default=None, repr=False)

    @property
    def is_cheap_to_repeat(self) -> bool:
        return self.is_columnar and super().is_cheap_to_repeat

    def describe(self) -> str:
        return f"{self.reader}({self._paths_text()})"

    def opened(self, files: list[InputFile]) -> Self:
        table = self.opener(files)
        return replace(self, table=table, output_schema=table.schema)

    def without_files(self) -> Self:
        return replace(self, patterns=(), table=None, output_schema=None)


@frozen(eq=False)
class ReadFileTasks(Read):
    """Reads input for `MapWholeTask`, so that each task reads from only one file."""

    name = "read_tasks"
    ranges: list[FileRange]
    form: TextFormat
    smallest_split: int | None  # None if the ranges are the splits


@frozen(eq=False)
class ReadMemory(Read):
    """Reads data that travels with the job. Compiling replaces `data` by an index to it."""

    data: Any = field(repr=False)


class ReadItems(ReadMemory):
    def describe(self) -> str:
        return f"from_items({len(self.data):,} items)"


class ReadArrow(ReadMemory):
    gives_tables = True

    @classmethod
    def of(cls, table: "pa.Table") -> Self:
        return cls(table, output_schema=table.schema)

    def describe(self) -> str:
        return f"from_arrow({len(self.data):,} rows)"
