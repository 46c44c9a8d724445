"""The functions that run on Spark's executors. If keys are sliced, Spark runs two stages:

    sorted rows -> reduce_sliced -> the results of whole keys -> shuffle -> passed on
                                '-> the results of slices     -> shuffle -> merged by key

If the two kinds of result were two DataFrames, Spark would run `reduce_sliced` twice, so they share
one. A slice's results may have any columns, so they travel pickled, in one binary column.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from unskew.adapters.spark.grouping import SparkGrouping
from unskew.adapters.spark.slice_edges import grouping_of
from unskew.adapters.spark.sorted_groups import sort_within_groups, whole_groups
from unskew.columns.values import shown_value
from unskew.formats.arrow.buffers import wrapped
from unskew.formats.arrow.schemas import conformed, plain_schema
from unskew.frozen import frozen
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.tables.arrays import validity_of
from unskew.operators.tables.grouped import ShortGroups
from unskew.shuffle.keys import encode, stable_hash
from unskew.shuffle.tables.spools import block_table, evened, table_block

# Spark's batches have 10,000 rows, and a column of one holds at most 2 GB.
_SLICE_RESULT_BYTES = 1 << 16

Batches = Iterator[pa.RecordBatch]


def positional_names(count: int) -> list[str]:
    """Column names that need no quoting, and cannot clash with those that this package adds."""
    return [f"c{number}" for number in range(count)]


@frozen()
class ExecutorTasks:
    operator: MapGroups
    # The schema of the result, with the types that Spark expects.
    schema: pa.Schema
    addresses: list[int]
    zone: str  # the session's time zone

    def reduce_whole(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        with closing(grouping_of(self.operator, self.zone)) as grouping:
            for table, bounds, _ in self._groups(batches):
                for results in grouping.map_whole_groups(ShortGroups(self._named(table), bounds)):
                    yield from self._batches(results)

    def reduce_sliced(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        """Calls `fn` on whole keys and on slices.

        The last input column is the row's slice number. The last two output columns are a slice's
        pickled results, which are null for a whole key, and the address to shuffle the row to.
        """
        slice_column = len(self.operator.input_schemas[0])
        with closing(grouping_of(self.operator, self.zone)) as grouping:
            for table, bounds, _ in self._groups(batches, (slice_column, False)):
                rows, numbers, first = self._named(table), table.column(slice_column), 0
                for is_whole, alike in groupby(~validity_of(numbers)[bounds[:-1]]):
                    last = first + len(list(alike))
                    run_bounds, first = bounds[first : last + 1], last
                    if is_whole:
                        yield from self._whole_results(grouping, rows, run_bounds)
                        continue
                    for start, stop in pairwise(run_bounds):
                        yield from self._results_of_slices(
                            grouping, rows[start:stop], numbers[start:stop]
                        )

    def merge(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        slices_by_key = defaultdict(list)
        for batch in batches:
            *columns, cells = batch.columns
            for pickled in cells.drop_null().to_pylist():
                key, *contents = pickle.loads(pickled)
                slices_by_key[key].append(contents)
            results = pa.Table.from_arrays(columns, self.schema.names)
            yield from self._batches(results.filter(cells.is_null()))
        with closing(grouping_of(self.operator, self.zone)) as grouping:
            while slices_by_key:
                _, key_rows, blocks = zip(*sorted(slices_by_key.popitem()[1]), strict=True)
                tables = list(map(block_table, blocks))
                for results in grouping.merge_results(block_table(key_rows[0]), tables):
                    yield from self._batches(results)

    def _groups(
        self, batches: Iterable[pa.RecordBatch], *first_by: tuple[int, bool]
    ) -> Iterator[ShortGroups]:
        index_of = self.operator.input_schemas[0].names.index
        order = [
            *first_by,
            *((index_of(name), descends) for name, descends in self.operator.order_by),
        ]
        for groups in whole_groups(batches, list(map(index_of, self.operator.by))):
            yield sort_within_groups(groups, order) if order else groups

    def _named(self, table: pa.Table) -> pa.Table:
        names = self.operator.input_schemas[0].names
        rows = pa.Table.from_arrays(table.columns[: len(names)], names)
        return conformed(rows, plain_schema(rows.schema))

    def _whole_results(self, grouping: SparkGrouping, rows: pa.Table, bounds: list[int]) -> Batches:
        groups = ShortGroups(rows[bounds[0] : bounds[-1]], [bound - bounds[0] for bound in bounds])
        return self._staying(grouping.map_whole_groups(groups))

    def _staying(self, tables: Iterable[pa.Table]) -> Batches:
        """These results are final, so they are addressed to the partition that they are in."""
        task = TaskContext.get()
        assert task is not None
        for results in tables:
            yield from self._addressed(
                results, pa.nulls(len(results), pa.binary()), task.partitionId()
            )

    def _results_of_slices(
        self, grouping: SparkGrouping, rows: pa.Table, numbers: pa.ChunkedArray
    ) -> Batches:
        """Calls `fn` on each slice of one key that this partition has. They may not be adjacent."""
        found, starts = np.unique(numbers.to_numpy(), return_index=True)
        for number, (start, stop) in zip(found, pairwise([*starts, len(rows)]), strict=True):
            yield from self._slice_results(grouping, rows[start:stop], int(number))

    def _slice_results(self, grouping: SparkGrouping, rows: pa.Table, number: int) -> Batches:
        (final, results), key_row = grouping.map_slice(rows), grouping.key_row(rows)
        yield from self._staying(final)
        key = encode(tuple(shown_value(column[0]) for column in key_row.columns))
        partition = stable_hash(key) % len(self.addresses)
        blank = pa.table({self.schema.names[0]: pa.nulls(1)})
        # Even a slice with no results sends one table, so that its key is merged.
        tables = evened(results, _SLICE_RESULT_BYTES) if any(map(len, results)) else results[:1]
        for serial, table in enumerate(tables):
            result = key, (number, serial), table_block(key_row), table_block(table)
            yield from self._addressed(blank, pa.array([pickle.dumps(result)]), partition)

    def _addressed(self, results: pa.Table, slice_results: pa.Array, partition: int) -> Batches:
        addresses = wrapped(np.full(len(results), self.addresses[partition], np.int32))
        return self._batches(results, slice_results, addresses)

    def _batches(self, results: pa.Table, *extra_columns: pa.Array) -> Batches:
        columns = [*conformed(results, self.schema).columns, *extra_columns]
        table = pa.Table.from_arrays(columns, positional_names(len(columns)))
        return filter(len, table.combine_chunks().to_batches())
