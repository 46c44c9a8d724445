"""The end of a plan: its records go to the caller, or into the parts of an output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from unskew.driver.lazy_imports import table_output, tables
from unskew.driver.recovery import StartOver
from unskew.driver.sharding import shard_inputs
from unskew.driver.spooling import store
from unskew.driver.staged_parts import StagedParts
from unskew.driver.staging import Publication, StagedOutput
from unskew.driver.task_inputs import NodeOutput, TaskInput
from unskew.driver.task_runner import TaskOutput, TaskRunner
from unskew.formats.text.compressed_chunks import codec_suffix, member
from unskew.frozen import frozen
from unskew.operators.writes import (
    Collect,
    CollectBlocks,
    CollectSchema,
    ToTextLines,
    Write,
    WriteBlocks,
    WriteDocuments,
    WriteTable,
    WriteText,
)
from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.values import unpack
from unskew.storage.parts import numbered_parts, text_parts
from unskew.worker.scratch_files import extents_of
from unskew.worker.sinks import ToBlocks, ToCount, ToText, WrittenText


@frozen(kw_only=True)
class Delivery:
    records: int | None  # None if they are lines, which are counted as they go
    # Of packed records. A table's are IPC streams, of which the first gives only its schema.
    blocks: Iterator[bytes]


def delivery(tasks: TaskRunner, collect: Collect, source: NodeOutput) -> Delivery:
    is_schema = isinstance(collect, CollectSchema)
    if is_schema and source.has_one_schema:
        source = replace(source, inputs=[])
    stored = store(tasks, source, tasks.new_folder(), is_for_driver=True)
    spools, paths = [] if is_schema else stored.spools, []
    for extent in extents_of(spools):
        if (path := tasks.files.fetch_to_driver(extent)) is None:
            raise StartOver(extent.path)
        paths.append(path)

    def blocks() -> Iterator[bytes]:
        if stored.schema is not None:
            yield tables.schema_block(stored.schema)
        for spool, path in zip(spools, paths, strict=True):
            yield from read_blocks(path, spool.offsets)

    if isinstance(collect, CollectBlocks):
        return Delivery(records=None, blocks=chain.from_iterable(map(unpack, blocks())))
    return Delivery(records=sum(spool.length for spool in stored.spools), blocks=blocks())


def count(tasks: TaskRunner, source: NodeOutput) -> Delivery:
    """No task runs if the sources know their sizes, unless it might reject a file."""
    sizes = [each.ordinals for each in source.inputs]
    operators = (operator for each in source.inputs for operator in each.operators)
    are_sizes = all(operator.is_one_to_one and not operator.functions for operator in operators)
    if are_sizes and None not in sizes and tasks.options.rejects is None:
        return Delivery(records=sum(map(len, filter(None, sizes))), blocks=iter(()))
    counts = tasks.run(source.phase, source.inputs, ToCount(source.is_table))
    return Delivery(records=sum(task.written for task in counts), blocks=iter(()))


def publication(
    tasks: TaskRunner, write: Write, source: NodeOutput, staged: StagedOutput
) -> Publication:
    if isinstance(write, WriteTable):
        return table_output.write_table(tasks, write, source, staged)
    if isinstance(write, WriteBlocks):
        return _write_blocks(tasks, write, source, staged)
    assert isinstance(write, WriteText)
    return _write_text(tasks, write, source, StagedParts(staged, tasks))


def _write_text(
    tasks: TaskRunner, write: WriteText, source: NodeOutput, files: StagedParts
) -> Publication:
    sink = ToText(files.folder, files.upload, write.codec)
    if write.parts is None:
        written = tasks.run(source.phase, source.inputs, sink)
        parts = _parts(written, files, has_reducers=tasks.options.partitioner != "auto")
    else:
        lines = source if isinstance(write, WriteDocuments) else source.then(ToTextLines())
        spools = store(tasks, lines, tasks.temporary_folder()).spools
        # Compressing is slow enough for idle workers to share a part, which is then copied.
        shares = max(1, tasks.workers // write.parts) if write.codec and not files.upload else 1
        written = tasks.run("write", shard_inputs(spools, write.parts, False, shares), sink)
        paths = [task.written.path for task in written]
        parts = [paths[first : first + shares] for first in range(0, len(paths), shares)]
    if not parts and write.codec:
        parts = [[files.add([member(b"", write.codec)])]]
    suffix = write.suffix + codec_suffix(write.codec)
    named = [replace(file, name=file.name + suffix) for file in text_parts(parts)]
    return Publication(records=sum(task.written.lines for task in written), files=named)


def _write_blocks(
    tasks: TaskRunner, write: WriteBlocks, source: NodeOutput, staged: StagedOutput
) -> Publication:
    sink = ToBlocks(*staged.destination(tasks), write.codec)
    written = [task.written for task in tasks.run(source.phase, source.inputs, sink)]
    parts = [text.path if text.lines or not write.is_lazy else None for text in written]
    files = numbered_parts(parts, codec_suffix(write.codec), tasks.phases.side_files())
    return Publication(records=sum(text.lines for text in written), files=files)


def _parts(
    written: Sequence[TaskOutput[WrittenText]], files: StagedParts, has_reducers: bool
) -> list[list[str]]:
    """The files that make up each part."""
    by_split: dict[TaskInput, list[str]] = {}
    # A fixed reducer has exactly one part, even if that is empty.
    reducers = {task.input for task in written if has_reducers and task.input.step is not None}
    for task in written:
        if task.written.lines or task.input in reducers:
            by_split.setdefault(task.input, []).append(task.written.path)
    free = {split: paths for split, paths in by_split.items() if split not in reducers}
    of_keys = {task.written.path for task in written if task.is_for_key}
    grouped = dict(zip(free, files.regrouped(list(free.values()), of_keys), strict=True))
    return [part for split, paths in by_split.items() for part in grouped.get(split, [paths])]
