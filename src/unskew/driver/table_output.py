"""Runs the last stage of a table into the parts of its output."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from unskew.driver.appending import DocumentLayout, TableLayout, fitted
from unskew.driver.sharding import shard_inputs
from unskew.driver.spooling import store
from unskew.driver.staged_parts import StagedParts
from unskew.driver.staging import Publication, StagedOutput
from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.driver.task_runner import TaskOutput, TaskRunner
from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import match_name
from unskew.formats.arrow.outputs import empty_part
from unskew.operators.conversions import Conform, PortableObjects, ToTable
from unskew.operators.tables.base import is_open
from unskew.operators.tables.objects import object_names
from unskew.operators.writes import WriteDeclaredTable, WritePartitionedDocuments, WriteTable
from unskew.plan.schema_inference import partition_columns
from unskew.shuffle.tables.spools import SpooledRows
from unskew.storage.concurrency import concurrent_map
from unskew.storage.parts import Part, table_parts
from unskew.worker.sinks import ToParts
from unskew.worker.table_splits import TableSource


def write_table(
    tasks: TaskRunner, write: WriteTable, source: NodeOutput, staged: StagedOutput
) -> Publication:
    if isinstance(write, WriteDeclaredTable):
        schema = write.schema
        from_records = ToTable(write.name, output_schema=schema)
        source = source.then(Conform(schema, write.name) if source.is_table else from_records)
    else:
        assert source.schema is not None
        schema = source.schema.remove_metadata()
        write = replace(write, partition_by=()) if is_open(source.schema) else write
    if object_names(schema):
        source = source.then(PortableObjects())
    if is_documents := isinstance(write, WritePartitionedDocuments):
        for name in (n for n in write.partition_by if match_name(n, schema.names) is None):
            raise ConfigError(f"partition_by names the field {name!r}, which no record has")
    partition_by = partition_columns(write, schema)
    kind = DocumentLayout if is_documents else TableLayout
    layout = kind(form=write.form, schema=schema, partition_by=partition_by)
    source, layout = fitted(tasks, source, layout, staged.output)
    files = StagedParts(staged, tasks)
    sink = ToParts(files.folder, write.form, layout.schema, partition_by, files.upload)
    if write.parts is None:
        written = tasks.run(source.phase, source.inputs, sink)
        parts = _joined_parts(written, layout, files)
    else:
        written = tasks.run("write", _shards(tasks, source, write.parts, layout.schema), sink)
        parts = [("", [part.path for part in task.written]) for task in written]
    parts = [
        (folder, paths or [files.add([empty_part(write.form, layout.schema)])])
        for folder, paths in parts or [("", [])]
    ]
    named = table_parts([Part(folder, paths[0], 0) for folder, paths in parts], write.form.suffix)
    sources = {paths[0]: tuple(paths) for _, paths in parts}
    return Publication(
        records=sum(part.rows for task in written for part in task.written),
        files=[replace(file, sources=sources[file.sources[0]]) for file in named],
        layout=layout,
    )


def _shards(tasks: TaskRunner, rows: NodeOutput, parts: int, schema: pa.Schema) -> list[TaskInput]:
    """The rows go through spools to be counted, unless they are in spools already."""
    splits = [each.source.split for each in rows.inputs if isinstance(each.source, TableSource)]
    spools = [split.spool for split in splits if isinstance(split, SpooledRows)]
    operators, *others = {each.operators for each in rows.inputs} or {()}
    if others or len(spools) < len(rows.inputs) or not all(type(o) is Conform for o in operators):
        rows = replace(rows, is_table=True, schema=schema, has_one_schema=True)
        spools, operators = store(tasks, rows, tasks.temporary_folder()).spools, (Conform(schema),)
    return [replace(each, operators=operators) for each in shard_inputs(spools, parts, True)]


def _joined_parts(
    written: Sequence[TaskOutput[list[Part]]], layout: TableLayout, files: StagedParts
) -> list[tuple[str, list[str]]]:
    """Each part's folder, and the files that make it up."""
    by_split: dict[tuple[TaskInput, str], list[str]] = {}
    for task in written:
        for part in task.written:
            by_split.setdefault((task.input, part.folder), []).append(part.path)
    of_keys = {part.path for task in written if task.is_for_key for part in task.written}
    grouped = zip(by_split, files.regrouped(list(by_split.values()), of_keys), strict=True)
    groups = [(folder, paths) for (_, folder), parts in grouped for paths in parts]

    def joined(group: tuple[str, list[str]]) -> list[tuple[str, list[str]]]:
        folder, paths = group
        if paths[1:] and (sources := layout.form.joined(paths, layout.schema, files)):
            return [(folder, sources)]
        return [(folder, [path]) for path in paths]

    return list(chain.from_iterable(concurrent_map(joined, groups, files.upload is not None)))
