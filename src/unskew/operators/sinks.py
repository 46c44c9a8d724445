"""Where a task's records go."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.errors import storage_errors
from unskew.formats.text_output import write_lines
from unskew.operators.context import TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.spills import ToRuns
from unskew.shuffle.spools import Spool, write_spool

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.tables.outputs import Part, TableOutput


class Spooled(NamedTuple):
    spool: Spool
    # Of a table: its pieces' schemas, each with whether a piece that has it holds any rows.
    schemas: tuple[tuple[Any, bool], ...] = ()
    failure: Failure | None = None


class ToSpool(NamedTuple):
    folder: str
    divisible: bool
    takes_tables: bool = False
    is_for_driver: bool = False

    def drain(self, records: Iterator[Any], context: TaskContext) -> Spooled:
        path = context.new_path(self.folder)
        if not self.takes_tables:
            return Spooled(write_spool(path, records, divisible=self.divisible))
        from unskew.operators.tables.holding import spool_tables

        return Spooled(*spool_tables(path, records, context.batch_memory))


class ToFirst(NamedTuple):
    """Spools the first records. A failure is returned: it counts only if they prove too few."""

    folder: str
    most: int
    takes_tables: bool

    def drain(self, records: Iterator[Any], context: TaskContext) -> Spooled:
        failures = []

        def until_failure() -> Iterator[Any]:
            try:
                yield from (_first_rows if self.takes_tables else islice)(records, self.most)
            except Exception as error:
                if context.may_retry:
                    raise
                failures.append(describe_failure(error, context.place))

        spooled = ToSpool(self.folder, True, self.takes_tables).drain(until_failure(), context)
        return spooled._replace(failure=failures[0] if failures else None)


def _first_rows(tables: Iterator[Any], most: int) -> Iterator[Any]:
    for table in tables:
        yield table[:most]
        if (most := most - len(table)) <= 0:
            return


class ToText(NamedTuple):
    folder: str

    def drain(self, records: Iterator[Any], context: TaskContext) -> tuple[str, int]:
        """Returns the file's path and its number of records."""
        path = context.new_path(self.folder)

        def append(chunk: bytes) -> None:
            with storage_errors(path), open(path, "ab") as file:
                file.write(chunk)

        return path, write_lines(records, append)


class ToParts(NamedTuple):
    folder: str
    form: "TableOutput"
    schema: "pa.Schema"
    partition_by: tuple[str, ...]

    def drain(self, records: Iterator[Any], context: TaskContext) -> "list[Part]":
        from unskew.formats.tables.outputs import write_tables

        new_path = partial(context.new_path, self.folder)
        # The memory of a table, which this task does not fill.
        memory = context.table_memory // 2
        return write_tables(records, self.form, self.schema, self.partition_by, new_path, memory)


Sink = ToRuns | ToSpool | ToFirst | ToText | ToParts
