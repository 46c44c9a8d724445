"""Where a task's records go."""

import os
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from unskew.errors import Error, storage_errors
from unskew.formats.text.compressed_chunks import member
from unskew.formats.text.output import write_lines
from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.shuffle.spools import Spool, write_spool
from unskew.storage.compression import compressed
from unskew.storage.concurrency import concurrent_map
from unskew.storage.durability import Writeback, sync_on_node
from unskew.storage.lazy_imports import stores
from unskew.storage.locations import Store
from unskew.storage.parts import Part
from unskew.worker.lazy_imports import held_batches, held_spools, table_outputs

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.outputs import TableOutput

_LARGEST_OVERLAPPED = 1 << 20

Written = TypeVar("Written", covariant=True)


class Sink(Protocol[Written]):
    def consume(self, records: Iterator[Any], context: TaskContext) -> Written:
        """Takes all that it needs of the records. What it returns goes to the driver."""


@frozen(kw_only=True)
class Spooled:
    spool: Spool
    # For a table: its batches' schemas, each with whether a batch that has it holds any rows.
    # For records: the task's `source_schemas`, in the same form.
    schemas: "tuple[tuple[pa.Schema, bool], ...]" = ()
    failure: Failure | None = None


class MemoryBudget(NamedTuple):
    """The bytes of a table that a phase may keep in memory, which its tasks share by their cost."""

    size: float
    total_cost: float

    def of_task(self, context: TaskContext) -> float:
        """A cut reduces it. The total has nothing for the tasks that read a backlog."""
        share = min(1, context.source_cost / max(1, self.total_cost))
        return 0 if context.reads_backlog else share * self.size


class ToSpool(NamedTuple):
    folder: str
    divisible: bool
    takes_tables: bool = False
    is_for_driver: bool = False
    budget: MemoryBudget | None = None  # for a table that may skip scratch

    def consume(self, records: Iterator[Any], context: TaskContext) -> Spooled:
        path = context.new_path(self.folder)
        if not self.takes_tables:
            spool = write_spool(path, records, divisible=self.divisible)
            return Spooled(
                spool=spool, schemas=tuple((seen, True) for seen in context.source_schemas)
            )
        if self.budget is not None:
            budget = partial(self.budget.of_task, context)
            spool, schemas = held_spools.hold_or_spool(path, records, budget, context.batch_memory)
        else:
            spool, schemas = held_batches.spool_tables(path, records, context.batch_memory)
        return Spooled(spool=spool, schemas=schemas)


class ToFirst(NamedTuple):
    """Spools the first records. A failure is returned: it counts only if they prove too few."""

    folder: str
    most: int
    takes_tables: bool

    def consume(self, records: Iterator[Any], context: TaskContext) -> Spooled:
        failures = []

        def until_failure() -> Iterator[Any]:
            try:
                yield from (_first_rows if self.takes_tables else islice)(records, self.most)
            except Exception as error:
                if context.may_retry or (isinstance(error, Error) and error.is_outage):
                    raise
                failures.append(describe_failure(error, context.location))

        spooled = ToSpool(
            folder=self.folder, divisible=True, takes_tables=self.takes_tables
        ).consume(until_failure(), context)
        return replace(spooled, failure=failures[0] if failures else None)


def _first_rows(tables: Iterator[Any], most: int) -> Iterator[Any]:
    for table in tables:
        yield table[:most]
        if (most := most - len(table)) <= 0:
            return


class Upload(NamedTuple):
    """For an output in a store, a part is written to scratch first, and sent when it is whole."""

    store: Store
    staging: str

    def move(self, path: str) -> str:
        name = f"{self.staging}/{os.path.basename(path)}"
        stores.Client(self.store).upload(path, name)
        with storage_errors(path):
            os.unlink(path)
        return name


class _TextPart:
    """Its file is open only while it is written, so a paused or failed task holds none."""

    def __init__(self, path: str) -> None:
        self._path, self._writeback = path, Writeback(path)

    def append(self, chunk: bytes) -> None:
        with storage_errors(self._path):
            with open(self._path, "ab") as file:
                file.write(chunk)
            self._writeback.advance()

    def finish(self, upload: Upload | None) -> str:
        """Returns where the part is now."""
        if upload is not None:
            return upload.move(self._path)
        with storage_errors(self._path):
            self._writeback.finish()
        sync_on_node([self._path])
        return self._path


@frozen(kw_only=True)
class WrittenText:
    path: str
    lines: int


class ToText(NamedTuple):
    folder: str
    upload: Upload | None = None
    codec: str | None = None

    def consume(self, records: Iterator[Any], context: TaskContext) -> WrittenText:
        part = _TextPart(context.new_path(self.folder))
        count = write_lines(records, lambda chunk: part.append(member(chunk, self.codec)))
        return WrittenText(path=part.finish(self.upload), lines=count)


class ToBlocks(NamedTuple):
    """Writes a text part from records that are blocks of whole lines."""

    folder: str
    upload: Upload | None
    codec: str | None

    def consume(self, records: Iterator[bytes], context: TaskContext) -> WrittenText:
        part, lines = _TextPart(context.new_path(self.folder)), 0

        def counted() -> Iterator[bytes]:
            nonlocal lines
            for block in records:
                lines += block.count(b"\n")
                yield block

        for chunk in chain(compressed(counted(), self.codec), [b""]):
            part.append(chunk)
        return WrittenText(path=part.finish(self.upload), lines=lines)


class ToCount(NamedTuple):
    takes_tables: bool

    def consume(self, records: Iterator[Any], context: TaskContext) -> int:
        return sum(map(len, records)) if self.takes_tables else sum(1 for _ in records)


class ToLoads(NamedTuple):
    """Returns the load of each bucket of keys."""

    spec: ShuffleSpec
    buckets: int

    def consume(self, records: Iterator[Any], context: TaskContext) -> "array[int]":
        operation, loads = self.spec.build(context), array("Q", bytes(8 * self.buckets))
        for record in records:
            operation.weigh(record, loads)
        return loads


class ToParts(NamedTuple):
    folder: str
    form: "TableOutput"
    schema: "pa.Schema"
    partition_by: tuple[str, ...]
    upload: Upload | None = None

    def consume(self, records: Iterator[Any], context: TaskContext) -> "list[Part]":
        new_path = partial(context.new_path, self.folder)
        # This task fills no sort buffer, so the writers may use that memory.
        memory = context.buffer_memory // 2
        parts = table_outputs.write_tables(
            records, self.form, self.schema, self.partition_by, new_path, memory
        )
        paths = [part.path for part in parts]
        if self.upload is None:
            sync_on_node(paths)
            return parts
        # Large uploads are limited by bandwidth and not by latency, and each takes tens of MB.
        are_small = all(os.path.getsize(path) <= _LARGEST_OVERLAPPED for path in paths)
        names = concurrent_map(self.upload.move, paths, are_small)
        return [part._replace(path=name) for part, name in zip(parts, names, strict=True)]
