"""How one table's rows go into a shuffle's chunks, and come out of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.spans import RunMerger
from unskew.shuffle.stream import Stream
from unskew.shuffle.tables.builders import Builder
from unskew.shuffle.tables.chunks import Rows, hash_rows
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.layouts import batches_of, built_array, columns_of, layouts_of
from unskew.shuffle.tables.ordered_merge import OrderedMerge
from unskew.shuffle.tables.row_buffer import RowBatch, RowBuffer

# A merge by order values holds the rows of a chunk of each run, decoded and several times over.
_ORDERED_COPIES, _MOST_ORDERED_MEMORY = 12, 160 << 10


class RowFormat(RunMerger):
    """`schema` has the columns that travel, among which `keys` and `order` need not be.

    With `firsts_only`, only each key's first row in a run is kept. A `side` of a join spreads its
    null keys over `salts`. `is_one_word` must be False if the sides' orders differ in type.
    """

    def __init__(
        self,
        schema: pa.Schema,
        keys: KeyColumns,
        order: KeyColumns | None = None,
        *,
        firsts_only: bool = False,
        is_one_word: bool = True,
        side: int = 0,
        salts: int = 0,
    ) -> None:
        self.schema, self._keys, self._order = schema, keys, order
        self._firsts_only, self._salting = firsts_only, (side, salts)
        self._is_one_word = None if order is None else is_one_word and order.is_one_word
        # Keys that share a salt may differ in their other columns.
        self._once = [] if salts and len(keys.names) > 1 else keys.exact_names(schema)
        self._names, self._types = schema.names, schema.types
        self._once_at = list(map(self._names.index, self._once))
        self._others_at = sorted(set(range(len(schema))) - set(self._once_at))
        self._key_layouts = layouts_of(self._types[at] for at in self._once_at)
        self._other_types = [self._types[at] for at in self._others_at]
        self._value_layouts = layouts_of(self._other_types)

    def buffer(self, sorter: SortBuffer) -> RowBuffer:
        layouts = self._key_layouts, self._value_layouts
        return RowBuffer(sorter, *layouts, self._is_one_word, self._firsts_only, *self._salting)

    def batch(self, batch: pa.RecordBatch) -> RowBatch:
        """A lone key may come as a dictionary, unless the order or a salt needs it too."""
        stored = batch if batch.schema.names == self._names else batch.select(self._names)
        once, others = stored.select(self._once_at), stored.select(self._others_at)
        assert others.schema.types == self._other_types
        values = columns_of(others, self._value_layouts)
        order = None if self._order is None else self._order.view(batch)
        if (coded := self._keys.coded_view(batch)) is not None:
            return RowBatch(coded.keys, coded.keys, values, order, coded.codes, coded.longest)
        return RowBatch(self._keys.view(batch), columns_of(once, self._key_layouts), values, order)

    def new_rows(self) -> Rows:
        return Rows(Builder(self._key_layouts), Builder(self._value_layouts))

    def table(self, rows: Rows) -> pa.Table:
        """Takes them out of `rows`, which can then be filled again."""
        columns = rows.keys.finish()[-1] + rows.values.finish()[-1]
        built = dict(zip(self._once_at + self._others_at, columns, strict=True))
        arrays = [built_array(kind, built[at]) for at, kind in enumerate(self._types)]
        return pa.Table.from_arrays(arrays, schema=self.schema)

    def merged(
        self,
        runs: Sequence[SortedRun],
        bounds: Bounds,
        prefix_size: int = 0,
        descending: bool = False,
        is_for_run: bool = False,
    ) -> Stream:
        if self._is_one_word is None:
            return super().merged(runs, bounds, prefix_size)
        low, high = bounds
        # A chunk that starts before a cut inside its key may have rows after it.
        whole_key = Cut(low.position[: low.key_length]) if low and low.is_inside_key else low
        chunks = super().merged(runs, Bounds(whole_key, high), prefix_size)
        layouts = self._key_layouts, self._value_layouts
        return OrderedMerge(chunks, low, high, *layouts, self._is_one_word, keeps_ties=is_for_run)

    def memory_for(self, run: SortedRun) -> int:
        if self._is_one_word is None:
            return super().memory_for(run)
        held = min(_MOST_ORDERED_MEMORY, _ORDERED_COPIES * run.largest_block)
        return super().memory_for(run) + held


def row_hashes(table: pa.Table) -> "np.ndarray[Any, Any]":
    """Equal rows get equal hashes, of 64 bits."""
    layouts, hashes, start = layouts_of(table.schema.types), np.empty(len(table), np.uint64), 0
    for batch in batches_of(table):
        hash_rows(columns_of(batch, layouts), Builder(layouts), hashes[start:])
        start += len(batch)
    return hashes
