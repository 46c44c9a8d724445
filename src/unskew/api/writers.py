"""Checks the arguments of the writers, and gives the node at which each ends its plan."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unskew.api.lazy_imports import jsonl_outputs, tables
from unskew.errors import ConfigError
from unskew.formats.text.compressed_chunks import checked_codec
from unskew.lazy import LazyModule
from unskew.node.launcher import expect_job
from unskew.operators.writes import (
    Write,
    WriteDocuments,
    WritePartitionedDocuments,
    WriteTable,
    WriteText,
)
from unskew.plan.nodes import PlanNode
from unskew.planning.plans import require_count

if TYPE_CHECKING:
    from unskew.formats.arrow.outputs import TableOutput
    from unskew.operators import write_documents
else:
    # It loads msgspec.
    write_documents = LazyModule("unskew.operators.write_documents")

_MOST_PARTS = 100_000


def text_end(node: PlanNode, compression: Any, parts: Any) -> PlanNode:
    return _end(WriteText(checked_codec(compression)), node, parts)


def table_end(
    node: PlanNode, writer: str, form: "TableOutput", schema: Any, partition_by: Any, parts: Any
) -> PlanNode:
    return _end(tables.table_write(writer, form, schema, partition_by), node, parts)


def jsonl_end(
    node: PlanNode, schema: Any, partition_by: Any, compression: Any, parts: Any
) -> PlanNode:
    """Records become a table's columns only if a `schema` asks for that."""
    codec = checked_codec(compression)
    if node.is_table or schema is not None:
        form = jsonl_outputs.JsonlOutput(codec)
        return table_end(node, "write_jsonl", form, schema, partition_by, parts)
    names = () if partition_by is None else tables.column_names(partition_by, "partition_by")
    if names:
        form = jsonl_outputs.DocumentOutput(codec)
        rows = PlanNode.of(write_documents.ToPartitionedLines(form.line_column, names), node)
        return _end(WritePartitionedDocuments("write_jsonl", form, names), rows, parts)
    write = WriteDocuments(codec)
    expect_job(*write.libraries)
    return _end(write, PlanNode.of(write_documents.ToJsonLines(), node), parts)


def _end(write: Write, node: PlanNode, parts: Any) -> PlanNode:
    if parts is None:
        return PlanNode.of(write, node)
    if require_count(parts, "parts") > _MOST_PARTS:
        raise ConfigError(f"parts is {parts:,}, past the limit of {_MOST_PARTS:,}")
    if isinstance(write, WriteTable) and write.partition_by:
        raise ConfigError("`parts` and `partition_by` each decide the files; give one or the other")
    return PlanNode.of(replace(write, parts=int(parts)), node)
