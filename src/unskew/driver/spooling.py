"""Puts a node's records in spools, and makes splits of those for the stages that read them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from unskew.driver.lazy_imports import tables
from unskew.driver.task_inputs import NodeOutput, TaskInput, cost_of_inputs
from unskew.driver.task_runner import TaskRunner
from unskew.frozen import frozen
from unskew.shuffle.spools import Spool
from unskew.worker.sinks import MemoryBudget, Spooled, ToFirst, ToSpool
from unskew.worker.tasks import Unsplittable

if TYPE_CHECKING:
    import pyarrow as pa

# For all the tables of a job that wait for their types. The driver holds them until the job ends.
# More would slow the job, since a pipe to the driver costs more for each byte than a file does.
_MOST_HELD = 1 << 20


@frozen(kw_only=True)
class StoredRecords:
    spools: list[Spool]
    schema: "pa.Schema | None"  # if they hold a table
    source_schema: "pa.Schema | None" = None  # if they hold records that were made from tables

    @property
    def size(self) -> int:
        return sum(spool.size for spool in self.spools)


def store(
    tasks: TaskRunner, output: NodeOutput, folder: str, is_for_driver: bool = False
) -> StoredRecords:
    sink = ToSpool(folder, not is_for_driver, output.is_table, is_for_driver)
    return _stored_by(tasks, output, sink)


def store_or_hold(tasks: TaskRunner, output: NodeOutput, share: float) -> StoredRecords:
    """Keeps a table in memory as far as it fits this `share` of the job's budget for that."""
    sink = ToSpool(tasks.new_folder(), divisible=True, takes_tables=True)
    # A job that resumes needs files, and a compressed file's cost is unknown until it is unpacked.
    if not tasks.options.resume and not any(
        isinstance(t.source, Unsplittable) for t in output.inputs
    ):
        sink = sink._replace(budget=MemoryBudget(share * _MOST_HELD, cost_of_inputs(output.inputs)))
    return _stored_by(tasks, output, sink)


def _stored_by(tasks: TaskRunner, output: NodeOutput, sink: ToSpool) -> StoredRecords:
    outputs = tasks.run(output.phase, output.inputs, sink)
    return _gathered(output, [task.written for task in outputs])


def store_first(tasks: TaskRunner, output: NodeOutput, rows: int) -> StoredRecords:
    """Reads in waves that double, so that it stops soon after it has enough.

    A task that fails returns its error with the records before it, and the error is raised only if
    those are too few. So the answer does not depend on how far past the limit a task has read.
    """
    folder, written, read, is_exact = tasks.new_folder(), [], 0, False
    while rows and read < len(output.inputs):
        wave = output.inputs[
            read : read + (1 if is_exact or not read else max(tasks.workers, read))
        ]
        roll_back = tasks.phases.checkpoint()
        ran = tasks.run("limit", wave, ToFirst(folder, rows, output.is_table))
        is_enough = sum(task.written.spool.length for task in ran) >= rows
        if len(wave) > 1 and is_enough and tasks.phases.reject_files:
            # Rejects past the limit must not count, so these tasks run again, one at a time.
            roll_back()
            is_exact = True
            continue
        read += len(wave)
        for task in ran:
            if rows:
                written.append(replace(task.written, spool=task.written.spool.first(rows)))
                rows -= written[-1].spool.length
            if rows and task.written.failure is not None:
                raise task.written.failure.error()
    return _gathered(output, written)


def reread(tasks: TaskRunner, stored: StoredRecords) -> NodeOutput:
    splits = tasks.splitter(stored.size).of_spools(stored.spools, stored.schema is not None)
    output = NodeOutput(
        inputs=[TaskInput(source=split) for split in splits], schema=stored.source_schema
    )
    return with_schema(output, stored.schema)


def with_schema(spooled: NodeOutput, schema: "pa.Schema | None") -> NodeOutput:
    """A spool's batches lack their dtypes, and may lack columns."""
    return spooled if schema is None else tables.conformed_output(spooled, schema)


def _gathered(output: NodeOutput, written: Sequence[Spooled]) -> StoredRecords:
    spools, schema = [spooled.spool for spooled in written if spooled.spool.length], output.schema
    if output.is_table:
        schema = schema if output.has_one_schema else tables.found_schema(written, schema)
        return StoredRecords(spools=spools, schema=schema)
    if noted := [source_schema for spooled in written for source_schema, _ in spooled.schemas]:
        schema = tables.united_source_schema(noted if schema is None else [schema, *noted])
    return StoredRecords(spools=spools, schema=None, source_schema=schema)
