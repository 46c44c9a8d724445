"""Tables kept in their own order, as spools whose blocks are Arrow's IPC streams."""

import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from unskew.columns.dtypes import without_dtypes
from unskew.columns.values import register_pandas_types
from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.spools import Spool

LARGEST_BLOCK = 1 << 20
_MOST_PIECES = 256


def table_block(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def block_table(block: bytes) -> pa.Table:
    if b"pandas." in block:
        register_pandas_types(pa.ipc.open_stream(block).schema)
    return pa.ipc.open_stream(block).read_all()


def evened(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in pieces of about `size` bytes, each of one schema.

    They have no dtypes, since categories may outweigh a piece. Whoever reads them knows the schema.
    """
    plain = map(without_dtypes, filter(len, tables))
    for _, alike in itertools.groupby(plain, lambda table: table.schema):
        held, held_size = [], 0
        for table in alike:
            own_size = table.nbytes
            step = math.ceil(len(table) / max(1, own_size // size))
            for start in range(0, len(table), step):
                held.append(table.slice(start, step))
                held_size += own_size * len(held[-1]) // len(table)
                if 2 * held_size >= size or len(held) == _MOST_PIECES:
                    yield pa.concat_tables(held).combine_chunks()
                    held, held_size = [], 0
        if held:
            yield pa.concat_tables(held).combine_chunks()


def spooled_tables(spool: Spool) -> Iterator[pa.Table]:
    for first, block in zip(spool.records, read_blocks(spool.path, spool.offsets), strict=False):
        yield block_table(block)[max(0, spool.start - first) : spool.stop - first]


class SpooledRows(NamedTuple):
    """A split of a spool."""

    spool: Spool
    # Whether the rows' numbers are those of the user's own table.
    is_own: bool
    scratch_paths: tuple[str, ...] = ()

    @property
    def cost(self) -> float:
        return self.spool.size

    def reader(self, memory: int) -> "_Reader":
        return _Reader(self)

    def __str__(self) -> str:
        return f"rows {self.spool.start} to {self.spool.stop - 1}"


def split_rows(spool: Spool, split_size: int, is_own: bool) -> list[SpooledRows]:
    count = min(spool.length, math.ceil(spool.size / split_size))
    starts = [spool.start + spool.length * number // count for number in range(count)]
    bounds = itertools.pairwise([*starts, spool.stop])
    return [SpooledRows(spool.between(start, stop), is_own) for start, stop in bounds]


class _Reader:
    def __init__(self, split: SpooledRows) -> None:
        self._split, self._tables = split, spooled_tables(split.spool)
        self._lock = threading.Lock()
        self._first = self._next = split.spool.start
        self._stop = split.spool.stop
        self._untaken: pa.Table | None = None

    def take(self, most_rows: int) -> pa.Table | None:
        while self._next < self._stop and not self._untaken:
            self._untaken = next(self._tables)
        with self._lock:
            if self._next >= self._stop or self._untaken is None:
                return None
            taken = self._untaken[: min(most_rows, self._stop - self._next)]
            self._first, self._next = self._next, self._next + len(taken)
        self._untaken = self._untaken[len(taken) :]
        return taken

    def place(self, row: int) -> str | None:
        return f"row {self._first + row} of the table" if self._split.is_own else None

    def done(self) -> float:
        spool = self._split.spool
        return spool.size * (self._next - spool.start) / max(1, spool.length)

    def passed_over(self, share: float) -> float:
        return 0

    def cut(self, share: float) -> tuple[SpooledRows, SpooledRows] | None:
        split, spool = self._split, self._split.spool
        with self._lock:
            at = max(spool.start + 1, self._stop - math.ceil((self._stop - self._next) * share))
            if at >= self._stop:
                return None
            head, tail = spool.between(spool.start, at), spool.between(at, self._stop)
            self._stop = at
        return split._replace(spool=head), split._replace(spool=tail)
