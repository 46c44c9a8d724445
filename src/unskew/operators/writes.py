"""The operators that end a plan: their records go to the caller, or into an output's parts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from unskew.formats.text.output import each_line
from unskew.frozen import frozen
from unskew.operators.base import NO_COLUMNS, MapOperator, Operator, RequiredColumns, WrittenColumns
from unskew.operators.context import TaskContext

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.outputs import TableOutput


class Destination(Operator):
    ends_stage = True

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return None


class AnyDestination(Destination):
    """Stands for the end of a plan that is only explained."""

    takes_tables = None
    needs_one_schema = False

    def describe(self) -> str:
        return "the output"


class Count(Destination):
    name = "count"
    takes_tables = None
    needs_one_schema = False

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return NO_COLUMNS


class Collect(Destination):
    name = "collect"


class CollectBlocks(Collect):
    """Its records are blocks of whole lines."""


class CollectTable(Collect):
    name = "to_arrow"
    takes_tables = True
    needs_one_schema = False


class CollectPandas(CollectTable):
    name = "to_pandas"


class CollectPolars(CollectTable):
    name = "to_polars"


class CollectSchema(CollectTable):
    name = "schema"


class Encoding(MapOperator):
    """Spells each record as its output will hold it."""

    is_one_to_one = True

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written


class ToTextLines(Encoding):
    name = "to_text_lines"

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[bytes]:
        return each_line(stream)


@frozen(eq=False, kw_only=True)
class Write(Destination):
    """The job has an `Output` for each, in the order of its plan's ends."""

    parts: int | None = None  # how many, if the user chose that


@frozen(eq=False)
class WriteText(Write):
    name = "write_text"
    suffix: ClassVar[str] = ""
    codec: str | None = None

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("pyarrow",) if self.codec == "zstd" else ()


class WriteDocuments(WriteText):
    """Its records are lines of JSON."""

    name = "write_jsonl"
    suffix = ".jsonl"


@frozen(eq=False)
class WriteBlocks(Write):
    """Its records are blocks of whole lines, and each task has its part."""

    name = "write_blocks"
    codec: str | None
    is_lazy: bool = False  # whether empty parts are left out


@frozen(eq=False)
class WriteTable(Write):
    takes_tables: ClassVar[bool | None] = True
    writer: str  # the method that the user called
    form: "TableOutput"
    partition_by: tuple[str, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.writer


class WritePartitionedDocuments(WriteTable):
    """Its rows carry lines of JSON to their folders, so their columns are not the output's."""


@frozen(eq=False)
class WriteDeclaredTable(WriteTable):
    """Makes its input fit the user's `schema`, whether that input is a table or records."""

    takes_tables = None
    needs_one_schema = False
    schema: "pa.Schema"
