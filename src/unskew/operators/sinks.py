"""Where a task's records go."""

import pickle
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from unskew.errors import storage_errors
from unskew.formats.text_output import write_lines
from unskew.operators.context import TaskContext
from unskew.operators.failures import Failure, describe_failure
from unskew.operators.shuffles import Shuffle
from unskew.operators.sources import key_place
from unskew.shuffle.cost import cost_of
from unskew.shuffle.partitions import PREFIX_SIZE, checked_partition
from unskew.shuffle.runs import INDEXED_SIZE, Run, RunWriter
from unskew.shuffle.sorting import SortedTable
from unskew.shuffle.spools import Spool, write_spool
from unskew.shuffle.table import Table


class Placement(NamedTuple):
    """How a key gets its prefix."""

    # None for no prefix, 0 for the key's hash, or else the number of partitions.
    prefix: int | None
    function: int | None = None
    table_path: str | None = None

    @property
    def prefix_size(self) -> int:
        return 0 if self.prefix is None else PREFIX_SIZE


class HeavyKey(NamedTuple):
    position: bytes
    label: str
    records: int  # before any combiner


class Spill(NamedTuple):
    run: Run
    records: int  # before any combiner
    heavy_keys: list[HeavyKey]


class ToRuns(NamedTuple):
    operation: int
    placement: Placement
    resolution: int
    folder: str

    def drain(self, records: Iterator[Any], context: TaskContext) -> list[Spill]:
        operation: Shuffle = context.functions[self.operation]
        partition = self._partition_function(context)
        spills = []
        rest: Iterator[Any] | None = records
        while rest is not None:
            table = Table(context.table_memory, operation.descending)
            rest = operation.fill(table, rest)
            table.finish()
            if table.records:
                reading_place = context.place
                spills.append(self._spill(table, operation, partition, context))
                context.place = reading_place
            del table  # before the next one is made
        return spills

    def _partition_function(self, context: TaskContext) -> Callable[[Any], int | None] | None:
        reducers, function, table_path = self.placement
        if table_path is not None:
            with storage_errors(table_path), open(table_path, "rb") as file:
                table: dict[bytes, int] = pickle.load(file)
            return table.get
        if function is None or reducers is None:
            return None

        def partition(key: Any) -> int:
            context.place = lambda: f"the key {key!r:.200}"
            return checked_partition(context.functions[function], key, reducers)

        return partition

    def _spill(
        self,
        table: Table,
        operation: Shuffle,
        partition: Callable[[Any], int | None] | None,
        context: TaskContext,
    ) -> Spill:
        by_encoding = self.placement.table_path is not None
        stream = SortedTable(table, self.placement.prefix, partition, by_encoding)
        if operation.combines:
            expected_cost = cost_of(table.positions, table.positions, table.key_bytes)
        else:
            size = table.key_bytes + table.value_bytes
            expected_cost = cost_of(table.records, table.positions, size)
        writer = RunWriter(context.new_path(self.folder), expected_cost, self.resolution)
        if operation.combines:
            groups = operation.groups(stream)
            context.place = lambda: key_place(groups)
            operation.combine(writer.packer, context.traced_groups(groups))
        else:
            writer.packer.copy(stream)
        heavy_keys = [
            HeavyKey(position[:INDEXED_SIZE], operation.label(key), records)
            for records, position, key in stream.heavy_keys()
        ]
        return Spill(writer.finish(), table.records, heavy_keys)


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
