"""A job's last phase: its records go to its caller, or into the parts of its output."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from unskew.driver.execution import Execution
from unskew.driver.recovery import StartOver
from unskew.driver.task_inputs import Flow, TaskInput
from unskew.driver.walking import Walk
from unskew.plan.key_lineage import steps_with_written_keys
from unskew.reporting.report import Report
from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.values import unpack
from unskew.storage.compression import SUFFIX_OF
from unskew.storage.output import Output
from unskew.storage.parts import OutputFile, numbered_parts, table_parts, text_parts
from unskew.worker.scratch_files import extents_of
from unskew.worker.sinks import ToBlocks, ToParts, ToText, Upload


class Delivery(NamedTuple):
    records: int
    # Of packed records. A table's are IPC streams, of which the first gives only its schema.
    blocks: Iterator[bytes]


class Publication(NamedTuple):
    records: int
    files: list[OutputFile]


def stored_report(report: Report, walk: Walk, execution: Execution) -> str:
    """The text of `_report.json`, which whoever may read the output may read too."""
    if execution.program.options.report_keys:
        return report.to_json()
    written = steps_with_written_keys(execution.program)
    # The plan cannot tell that a function gave no row for a key.
    steps = ((n, log) for n, log in enumerate(execution.steps, 1) if not log.drops_keys)
    return report.to_stored_json({n for n, log in steps if walk.step_origins.get(log) in written})


def delivery(walk: Walk, execution: Execution, flow: Flow) -> Delivery:
    kind, user, *_ = execution.program.destination
    flow = walk.records(flow) if kind in ("records", "blocks") else walk.pieces(flow, user)
    if kind == "schema" and flow.is_settled:
        flow = flow._replace(task_inputs=[])
    (spools, schema), _ = walk.stored(flow, is_for_driver=True)
    extents = [] if kind == "schema" else extents_of(spools)
    paths = list(map(execution.files.bring, extents))
    for extent, path in zip(extents, paths, strict=True):
        if path is None:
            raise StartOver(execution.phases.recovery.phase_of(extent.path))

    def blocks() -> Iterator[bytes]:
        if schema is not None:
            from unskew.operators.tables.arrays import empty_table
            from unskew.shuffle.tables.spools import table_block

            yield table_block(empty_table(schema.remove_metadata()))
        for spool, path in zip(spools, filter(None, paths), strict=False):
            yield from read_blocks(path, spool.offsets)

    if kind == "blocks":  # whose lines are counted as they go
        return Delivery(0, chain.from_iterable(map(unpack, blocks())))
    return Delivery(sum(spool.length for spool in spools), blocks())


def text_output(
    walk: Walk, execution: Execution, flow: Flow, output: Output, staging: str
) -> Publication:
    flow = walk.records(flow)
    written = execution.drain(
        flow.phase, flow.task_inputs, ToText(*_way_to(output, staging, execution))
    )
    parts = _parts(written, output, has_reducers=execution.program.options.partitioner != "auto")
    records = sum(count for _, (_, count) in written)
    return Publication(records, text_parts(parts))


def block_output(
    walk: Walk, execution: Execution, flow: Flow, output: Output, staging: str
) -> Publication:
    codec, is_lazy = execution.program.destination.codec, execution.program.destination.is_lazy
    sink = ToBlocks(*_way_to(output, staging, execution), codec)
    written = [own for _, own in execution.drain(flow.phase, flow.task_inputs, sink)]
    parts = [path if lines or not is_lazy else None for path, lines in written]
    suffix, side_files = f".{SUFFIX_OF[codec]}" if codec else "", execution.phases.side_files
    files = numbered_parts(parts, suffix, side_files)
    return Publication(sum(lines for _, lines in written), files)


def _way_to(output: Output, staging: str, execution: Execution) -> tuple[str, Upload | None]:
    """The folder that tasks write in, and where their files go from there."""
    if output.store is None:
        return staging, None
    return execution.new_folder(), Upload(output.store, staging)


def _parts(
    written: Sequence[tuple[TaskInput, tuple[str, int]]], output: Output, has_reducers: bool
) -> list[list[str]]:
    """The files that make up each part. Cuts must not leave a trail of tiny parts behind."""
    parts: list[list[str]] = []
    last_task_input = None
    for task_input, (path, count) in written:
        # A fixed reducer has exactly one part, even if that is empty.
        is_reducer = has_reducers and task_input.step is not None
        if task_input is last_task_input and (is_reducer or output.may_append(parts[-1], path)):
            parts[-1].append(path)
        elif count or is_reducer:
            parts.append([path])
            last_task_input = task_input
    return parts


def table_output(
    walk: Walk, execution: Execution, flow: Flow, output: Output, staging: str
) -> Publication:
    from unskew.formats.arrow.outputs import Part, write_empty
    from unskew.operators.tables.objects import object_names
    from unskew.operators.tables.rows import Conform, PortableObjects, ToTable
    from unskew.operators.tables.steps import is_open
    from unskew.plan.schema_inference import partition_columns

    destination = execution.program.destination
    _, user, form, schema, *_ = destination
    assert form is not None
    if schema is None:
        flow = walk.table(flow, user)
        assert flow.schema is not None
        schema = flow.schema.remove_metadata()
        if is_open(flow.schema):
            destination = destination._replace(partition_by=())
    else:
        flow = flow.then(ToTable(user, schema) if flow.schema is None else Conform(schema, user))
    if object_names(schema):
        flow = flow.then(PortableObjects())
    partition_by = partition_columns(destination, schema)
    folder, upload = _way_to(output, staging, execution)
    sink = ToParts(folder, form, schema, partition_by, upload)
    parts = [part for _, own in execution.drain(flow.phase, flow.task_inputs, sink) for part in own]
    if not parts:
        write_empty(form, schema, partition_by, path := os.path.join(folder, "empty"))
        parts = [Part("", path if upload is None else upload.move(path), 0)]
    files = table_parts(parts, form.suffix)
    return Publication(sum(part.rows for part in parts), files)


OUTPUTS = {"lines": text_output, "blocks": block_output, "table files": table_output}
