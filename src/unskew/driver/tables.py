"""The part of running a stage that needs Arrow, which a job on text never loads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.formats.arrow.column_names import caseless
from unskew.formats.arrow.inputs import TableInput, Undivided
from unskew.formats.arrow.schemas import settled_schema
from unskew.formats.delimited.inputs import DelimitedInput
from unskew.operators.base import RequiredColumns
from unskew.operators.conversions import Conform
from unskew.operators.read_dataset import ReadDataset
from unskew.operators.reads import ReadTable
from unskew.operators.tables.arrays import empty_table
from unskew.operators.tables.base import kept_names, open_if_any
from unskew.operators.tables.source_schemas import joined_source_schema as joined_source_schema
from unskew.operators.tables.source_schemas import united_source_schema as united_source_schema
from unskew.shuffle.spools import Spool
from unskew.shuffle.tables.spools import SpooledRows, split_rows, table_block
from unskew.worker.sinks import Spooled
from unskew.worker.table_splits import TableSource, UnsplittableTable


def pruned_input(read: ReadTable | ReadDataset, required: RequiredColumns) -> TableInput:
    table: TableInput | None = read.table
    assert table is not None, "compiling a job opens its reads"
    names = kept_names(table.schema, required)
    if (
        isinstance(table, DelimitedInput)
        and required is not None
        and not required & caseless(names)
    ):
        table = table.for_counting()
    return table if len(names) == len(table.schema) else table.only(names)


def file_splits(
    table: TableInput, size: int, largest_whole: float, step: str
) -> list[TableSource | UnsplittableTable]:
    splits = table.splits(size, largest_whole)
    return [
        UnsplittableTable(s, step) if isinstance(s, Undivided) else TableSource(s, step)
        for s in splits
    ]


def spool_splits(spools: Iterable[Spool], size: int, is_items: bool) -> list[TableSource]:
    return [TableSource(split) for spool in spools for split in split_rows(spool, size, is_items)]


def empty_input() -> TaskInput:
    return TaskInput(source=TableSource(SpooledRows(Spool.empty(""), False)))


def conformed_output(output: NodeOutput, schema: pa.Schema) -> NodeOutput:
    return replace(output.then(Conform(schema)), is_table=True, schema=schema)


def narrowed(output: NodeOutput, required: RequiredColumns) -> NodeOutput:
    assert output.schema is not None
    names = kept_names(output.schema, required)
    if len(names) == len(output.schema):
        return output
    schema = open_if_any(pa.schema(map(output.schema.field, names)), output.schema)
    return conformed_output(output, schema)


def found_schema(written: Sequence[Spooled], otherwise: pa.Schema) -> pa.Schema:
    """One that all the spools' batches fit."""
    found = settled_schema(seen for spooled in written for seen in spooled.schemas)
    return otherwise if found is None else found


def schema_block(schema: pa.Schema) -> bytes:
    return table_block(empty_table(schema.remove_metadata()))


def read_schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))
