"""Records that waited for a slow step of one task, in a spool from which other tasks take them.

A block is a pickled list of entries. An entry is a record and its location, or a small batch of a
table and the location of each row, so that an error still names the right file and line.
"""

import io
import pickle
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.context import TaskContext
from unskew.operators.reader import SplittableReader
from unskew.ranges.batches import ListBatch
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.pickling import dump_value
from unskew.shuffle.spools import Spool, SpoolWriter
from unskew.storage.locations import Store
from unskew.worker.lazy_imports import table_spools
from unskew.worker.splits import RecordReader

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.worker import portable
else:
    # Every worker imports this module, but few write a backlog.
    portable = LazyModule("unskew.worker.portable")

_MOST_ENTRIES = 512  # in a block
# A task that is shorter than this does not repay its start.
SHORTEST_TASK_S = 0.05

_Entry = tuple[bytes, Any]


class BacklogSplit(NamedTuple):
    spool: Spool
    has_tables: bool
    # Those that the locations name. They hold secrets, so they stay off the disk.
    stores: tuple[Store, ...]
    source_schemas: "tuple[pa.Schema, ...]" = ()  # see `TaskContext.source_schemas`

    @property
    def cost(self) -> float:
        return self.spool.cost

    def open(self, context: TaskContext) -> SplittableReader:
        context.reads_backlog, context.source_schemas = True, list(self.source_schemas)
        reader = RecordReader([self.spool], self._batches, self._half, context)
        reader.records = self._located(reader.records, context)
        return reader

    def read_back(self, context: TaskContext) -> Iterator[Any]:
        """Gives the records to the task that wrote them after all."""
        locations = context.location, context.location_of_row
        entries = (entry for batch in self._batches(self.spool) for entry in batch.records)
        yield from self._located(entries, context)
        context.location, context.location_of_row = locations

    def _batches(self, spool: Spool) -> Iterator[ListBatch]:
        start = spool.start
        for block, wanted in spool.blocks():
            entries = _EntryUnpickler(block, self.stores).load()[wanted]
            batch = _EntryBatch(entries, start, start + len(entries))
            start = batch.end  # before a cut can move it
            yield batch

    def _located(self, entries: Iterator[_Entry], context: TaskContext) -> Iterator[Any]:
        for packed, location in entries:
            if self.has_tables:
                context.location, context.location_of_row = lambda: None, location.__getitem__
                yield table_spools.block_table(packed)
            else:
                context.location = _constant(location)
                context.leave_trace()
                yield pickle.loads(packed)
        context.location, context.location_of_row = lambda: None, lambda row: None

    def _half(self, spools: list[Spool]) -> "BacklogSplit":
        return self._replace(spool=spools[0])

    def __str__(self) -> str:
        return "records that another task handed over"


def _constant(location: object) -> Callable[[], object]:
    return lambda: location


class _EntryBatch(ListBatch):
    def location(self, record: int) -> object:
        location = self.records[record][1]
        return next(iter(location), None) if isinstance(location, list) else location


@frozen(kw_only=True)
class Backlog:
    """What a task left undone. Its output comes after that task's, and before its tails'."""

    source: BacklogSplit
    first_operator: int  # the index of the first that the records have yet to pass through
    expected_s: float

    def splits(self, most: int) -> list[BacklogSplit]:
        spool = self.source.spool
        count = max(1, min(most, spool.length, int(self.expected_s / SHORTEST_TASK_S)))
        bounds = pairwise(spool.length * number // count for number in range(count + 1))
        return [self.source._replace(spool=spool.between(*pair)) for pair in bounds]


class BacklogWriter:
    def __init__(
        self, path: str, has_tables: bool, made_since_ns: int | None, context: TaskContext
    ) -> None:
        """`made_since_ns` is when the user's functions began to make the records, if they did."""
        self.path, self._made_since_ns = path, made_since_ns
        self._writer, self._has_tables, self._context = SpoolWriter(path), has_tables, context
        self._entries: list[_Entry] = []
        self._stores: list[Store] = []
        self.count = 0  # of records, or of rows
        self.size = self._written_size = 0

    def add(self, record: Any) -> bool:
        """Copies it now, since a generator may change it. Returns False if it cannot be copied."""
        try:
            if (entry := self._entry(record)) is None:
                return False
        except Exception:  # records between two steps need not be picklable
            return False
        self._entries.append(entry)
        self.count += len(record) if self._has_tables else 1
        self.size += len(entry[0])
        if len(self._entries) == _MOST_ENTRIES or self.size - self._written_size >= BLOCK_SIZE:
            self._write_block()
        return True

    def finish(self) -> BacklogSplit:
        self._write_block()
        return BacklogSplit(self._writer.finish(), self._has_tables, tuple(self._stores))

    def _entry(self, record: Any) -> _Entry | None:
        if self._has_tables:
            locations = list(map(self._context.location_of_row, range(len(record))))
            return table_spools.table_block(record), locations
        since_ns = self._made_since_ns
        if since_ns is not None and not portable.is_portable(record, since_ns):
            return None
        return dump_value(record), self._context.location()

    def _write_block(self) -> None:
        if self._entries:
            _EntryPickler(block := io.BytesIO(), self._stores).dump(self._entries)
            self._writer.write(block.getvalue(), len(self._entries))
            self._entries, self._written_size = [], self.size


class _EntryPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, stores: list[Store]) -> None:
        super().__init__(file, 5)
        self._stores = stores

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) is not Store:
            return None
        if obj not in self._stores:
            self._stores.append(obj)
        return self._stores.index(obj)


class _EntryUnpickler(pickle.Unpickler):
    def __init__(self, block: bytes, stores: tuple[Store, ...]) -> None:
        super().__init__(io.BytesIO(block))
        self._stores = stores

    def persistent_load(self, pid: int) -> Store:
        return self._stores[pid]
