"""The source of a task that writes one of a chosen number of parts."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from unskew.operators.context import TaskContext
from unskew.operators.reader import SplittableReader
from unskew.shuffle.spools import Spool
from unskew.shuffle.values import unpack
from unskew.worker.lazy_imports import table_spools


class Shard(NamedTuple):
    """Consecutive records of an output, which may lie in several spools. It is never cut."""

    spools: list[Spool]
    is_table: bool
    part: int

    @property
    def cost(self) -> float:
        return sum(spool.cost for spool in self.spools)

    def open(self, context: TaskContext) -> SplittableReader:
        return _ShardReader(self)

    def __str__(self) -> str:
        return f"the records of part {self.part}"


class _ShardReader(SplittableReader):
    def __init__(self, shard: Shard) -> None:
        self._done = 0.0
        batches = self._batches(shard)
        self.records = batches if shard.is_table else chain.from_iterable(batches)

    def _batches(self, shard: Shard) -> Iterator[Any]:
        decode = table_spools.block_table if shard.is_table else unpack
        for spool in shard.spools:
            for block, wanted in spool.blocks():
                yield (batch := decode(block)[wanted])
                self._done += spool.cost * len(batch) / spool.length

    def done(self) -> float:
        return self._done
