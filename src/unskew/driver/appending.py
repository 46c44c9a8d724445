"""Makes a job's rows fit the table that they are added to, or refuses them.

One part with rows speaks for the table, since every part was made to fit the ones before it.
"""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from unskew.driver.folder_spelling import require_same_spelling
from unskew.driver.stored_columns import SchemaMismatch, StoredColumns, stored_columns
from unskew.driver.task_inputs import NodeOutput
from unskew.driver.task_runner import TaskRunner
from unskew.errors import ConfigError, OutputError
from unskew.formats.arrow.outputs import TableOutput
from unskew.frozen import frozen
from unskew.operators.conversions import Conform
from unskew.operators.tables.base import is_open
from unskew.operators.writes import WriteTable
from unskew.plan.schema_inference import partition_columns
from unskew.storage.appending import (
    AppendedOutput,
    Parts,
    require_same_format,
    require_same_partitioning,
)
from unskew.storage.output import Output


@frozen(kw_only=True)
class TableLayout:
    form: TableOutput
    schema: pa.Schema
    partition_by: tuple[str, ...]

    def fitted_to(self, output: str, parts: Parts) -> "TableLayout":
        """With the order and the types of the columns that these parts have."""
        require_same_format(output, parts, self.form.suffix)
        if (stored := self._columns_in(parts)) is None:
            return self
        require_same_partitioning(output, parts, self.partition_by)
        try:
            schema = self._fitted_schema(stored)
            for name in self.partition_by if self.form.suffix != ".parquet" else ():
                require_same_spelling(parts, schema.field(name))
        except SchemaMismatch as mismatch:
            raise OutputError(f"the rows do not fit the table {output!r}: {mismatch}") from None
        return replace(self, schema=schema)

    def compare(self, output: str, has_records: bool, parts: Parts) -> bool:
        """As `Addition.compare`, for rows that are written already."""
        if has_records and not self.fitted_to(output, parts).schema.equals(self.schema):
            raise OutputError(
                f"another job wrote {output!r} while this one ran, with other types or another "
                "order of columns; run the job again"
            )
        return self._columns_in(parts) is not None

    def _fitted_schema(self, stored: StoredColumns) -> pa.Schema:
        return stored.fitted(self.schema, self.form)

    def _columns_in(self, parts: Parts) -> StoredColumns | None:
        """None if they have no rows. Such a table takes any, as its job may not have known more."""
        return next(filter(None, map(stored_columns, parts.values())), None)


class DocumentLayout(TableLayout):
    """Of dict records in partition folders. Their fields are free, so only the folders must fit."""

    def _fitted_schema(self, stored: StoredColumns) -> pa.Schema:
        return self.schema


def require_fit(write: WriteTable, schema: pa.Schema, output: AppendedOutput) -> None:
    """For a schema that is known before the job runs."""
    layout = TableLayout(
        form=write.form, schema=schema, partition_by=partition_columns(write, schema)
    )
    output.inspected(partial(layout.fitted_to, output.path))


def fitted(
    tasks: TaskRunner, source: NodeOutput, layout: TableLayout, output: Output
) -> tuple[NodeOutput, TableLayout]:
    """The rows and their layout, as they are to be written to this output."""
    found, has_no_rows = layout, source.schema is not None and is_open(source.schema)
    if isinstance(output, AppendedOutput) and not has_no_rows:
        found = output.inspected(partial(layout.fitted_to, output.path))
    change = "" if found.schema == layout.schema else repr([*found.schema])
    if tasks.decide("change of columns", lambda: change) != change:
        raise ConfigError(
            "the job cannot be resumed, as the parts that it kept do not have the columns that "
            f"{output.path!r} has now; run it without `resume`"
        )
    if found.schema.equals(layout.schema, check_metadata=True):
        return source, layout
    return source.then(Conform(found.schema, table=output.path)), found
