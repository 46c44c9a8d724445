"""Where a task's records go."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from unskew.errors import storage_errors
from unskew.formats.text_output import write_lines
from unskew.operators.context import TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.spills import ToRuns
from unskew.shuffle.spools import Spool, write_spool


class ToSpool(NamedTuple):
    folder: str
    divisible: bool

    def drain(self, records: Iterator[Any], context: TaskContext) -> Spool:
        return write_spool(context.new_path(self.folder), records, divisible=self.divisible)


class ToFirst(NamedTuple):
    """Spools the first records. A failure is returned: it counts only if they prove too few."""

    folder: str
    most: int

    def drain(self, records: Iterator[Any], context: TaskContext) -> tuple[Spool, Failure | None]:
        failures = []

        def until_failure() -> Iterator[Any]:
            try:
                yield from islice(records, self.most)
            except Exception as error:
                if context.may_retry:
                    raise
                failures.append(describe_failure(error, context.place))

        spool = write_spool(context.new_path(self.folder), until_failure())
        return spool, failures[0] if failures else None


class ToText(NamedTuple):
    folder: str

    def drain(self, records: Iterator[Any], context: TaskContext) -> tuple[str, int]:
        """Returns the file's path and its number of records."""
        path = context.new_path(self.folder)

        def append(chunk: bytes) -> None:
            with storage_errors(path), open(path, "ab") as file:
                file.write(chunk)

        return path, write_lines(records, append)


Sink = ToRuns | ToSpool | ToFirst | ToText
