"""What runs on Spark's executors. Where keys are sliced, there are two stages:

    sorted rows -> reduce -> the results of whole keys  -> shuffle -> passed on
                         '-> parcels: a slice's results -> shuffle -> merged, once for each key

Spark would run `reduce` twice for two readers, so results and parcels share one stream. A parcel
is one binary cell, because a slice's results may have any columns.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from unskew.adapters.spark.calling import Caller
from unskew.adapters.spark.groups import in_order, whole_groups
from unskew.columns.values import shown_value
from unskew.formats.arrow.buffers import wrapped
from unskew.formats.arrow.schemas import conformed, plain_schema
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.tables.arrays import validity_of
from unskew.operators.tables.grouped import ShortGroups
from unskew.shuffle.keys import encode, stable_hash
from unskew.shuffle.tables.spools import block_table, evened, table_block

# Spark's batches have 10,000 rows, and a column of one holds at most 2 GB.
_PARCEL_BYTES = 1 << 16

Batches = Iterator[pa.RecordBatch]


def positional_names(count: int) -> list[str]:
    """They cannot clash with a helper column's, and need no quoting."""
    return [f"c{number}" for number in range(count)]


@dataclass(frozen=True)
class Tasks:
    step: MapGroups
    # Of the result, with the types that Spark expects.
    schema: pa.Schema
    addresses: list[int]
    zone: str  # the session's

    def reduce_whole(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        with closing(Caller(self.step, self.zone)) as caller:
            for table, bounds in self._groups(batches):
                for results in caller.on_groups(ShortGroups(self._named(table), bounds)):
                    yield from self._batches(results)

    def reduce_sliced(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        """A row ends with its slice's number, and a result with a parcel and an address."""
        slice_place = len(self.step.input_schemas[0])
        with closing(Caller(self.step, self.zone)) as caller:
            for table, bounds in self._groups(batches, (slice_place, False)):
                rows, numbers, first = self._named(table), table.column(slice_place), 0
                for is_whole, alike in groupby(~validity_of(numbers)[bounds[:-1]]):
                    last = first + len(list(alike))
                    own, first = bounds[first : last + 1], last
                    if is_whole:
                        yield from self._kept_here(caller, rows, own)
                        continue
                    for start, stop in pairwise(own):
                        yield from self._sliced(caller, rows[start:stop], numbers[start:stop])

    def merge(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        parcels = defaultdict(list)
        for batch in batches:
            *columns, cells = batch.columns
            for parcel in cells.drop_null().to_pylist():
                key, *contents = pickle.loads(parcel)
                parcels[key].append(contents)
            results = pa.Table.from_arrays(columns, self.schema.names)
            yield from self._batches(results.filter(cells.is_null()))
        with closing(Caller(self.step, self.zone)) as caller:
            while parcels:
                _, key_rows, blocks = zip(*sorted(parcels.popitem()[1]), strict=True)
                pieces = list(map(block_table, blocks))
                for results in caller.on_results(block_table(key_rows[0]), pieces):
                    yield from self._batches(results)

    def _groups(
        self, batches: Iterable[pa.RecordBatch], *first_by: tuple[int, bool]
    ) -> Iterator[ShortGroups]:
        place_of = self.step.input_schemas[0].names.index
        order = [*first_by, *((place_of(name), descends) for name, descends in self.step.order_by)]
        for groups in whole_groups(batches, list(map(place_of, self.step.by))):
            yield in_order(groups, order) if order else groups

    def _named(self, table: pa.Table) -> pa.Table:
        names = self.step.input_schemas[0].names
        rows = pa.Table.from_arrays(table.columns[: len(names)], names)
        return conformed(rows, plain_schema(rows.schema))

    def _kept_here(self, caller: Caller, rows: pa.Table, bounds: list[int]) -> Batches:
        task = TaskContext.get()
        assert task is not None
        groups = ShortGroups(rows[bounds[0] : bounds[-1]], [bound - bounds[0] for bound in bounds])
        for results in caller.on_groups(groups):
            yield from self._sent(results, pa.nulls(len(results), pa.binary()), task.partitionId())

    def _sliced(self, caller: Caller, rows: pa.Table, numbers: pa.ChunkedArray) -> Batches:
        """One key's slices on this partition, which need not be neighbours."""
        found, starts = np.unique(numbers.to_numpy(), return_index=True)
        for number, (start, stop) in zip(found, pairwise([*starts, len(rows)]), strict=True):
            yield from self._parcels(caller, rows[start:stop], int(number))

    def _parcels(self, caller: Caller, rows: pa.Table, number: int) -> Batches:
        results, key_row = caller.on_slice(rows), caller.key_row(rows)
        key = encode(tuple(shown_value(column[0]) for column in key_row.columns))
        blank = pa.table({self.schema.names[0]: pa.nulls(1)})
        # Results with no rows still call for a merge.
        pieces = evened(results, _PARCEL_BYTES) if any(map(len, results)) else results[:1]
        for serial, piece in enumerate(pieces):
            parcel = pickle.dumps((key, (number, serial), table_block(key_row), table_block(piece)))
            yield from self._sent(blank, pa.array([parcel]), stable_hash(key) % len(self.addresses))

    def _sent(self, results: pa.Table, parcels: pa.Array, partition: int) -> Batches:
        addresses = wrapped(np.full(len(results), self.addresses[partition], np.int32))
        return self._batches(results, parcels, addresses)

    def _batches(self, results: pa.Table, *helpers: pa.Array) -> Batches:
        columns = [*conformed(results, self.schema).columns, *helpers]
        table = pa.Table.from_arrays(columns, positional_names(len(columns)))
        return filter(len, table.combine_chunks().to_batches())
