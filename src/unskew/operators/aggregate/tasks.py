"""The tasks' side of `aggregate`.

A map task folds its rows into *partials*, one row for each key, so a hot key reaches no reducer
whole. A reduce task folds each key's partials into one, and makes the results from that.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unskew.errors import RecordError
from unskew.formats.arrow.buffers import numbers_of, wrapped
from unskew.formats.arrow.schemas import converted
from unskew.operators.aggregate.functions import FOLDS, Aggregation, GroupedFolds, finished_column
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import SortBuffers
from unskew.operators.slices import Slices
from unskew.operators.tables.arrays import empty_table, validity_of
from unskew.operators.tables.grouped import LongGroup, ShortGroups, numbered_keys
from unskew.operators.tables.shuffling import (
    GroupReader,
    TableShuffle,
    add_batches,
)
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.keys import KeyColumns

# Folding takes about this many bytes for each row, besides the row.
_ROW_OVERHEAD = 64
_LARGEST_FOLD = 64 << 20
_HEAVY_KEYS = 32


class _State(NamedTuple):
    """A column of the partials: one fold of one input column."""

    column: str | None
    fold: str


class Aggregator(TableShuffle):
    def __init__(
        self,
        input_schema: pa.Schema,
        output_schema: pa.Schema,
        by: Sequence[str],
        aggregations: Sequence[Aggregation],
        context: TaskContext,
    ) -> None:
        self._input, self._output = input_schema, output_schema
        self._by, self._aggregations = by, aggregations
        input_keys = KeyColumns.of(input_schema, by)
        states = (
            _State(column, fold) for _, column, function in aggregations for fold in FOLDS[function]
        )
        self._states = list(dict.fromkeys(states))
        # The partials' columns are numbered, so that no name can clash.
        self._names = [str(index) for index in range(len(by) + len(self._states))]
        partials = self._partials(empty_table(self._input), input_keys)[0].schema
        super().__init__(partials, KeyColumns.of(partials, self._names[: len(by)]), context)
        self.input_keys = input_keys

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        def partials() -> Iterator[pa.Table]:
            for rows in self._gathered(records):
                folded, heavy_keys = self._partials(rows, self.input_keys)
                buffers.count_combined(len(rows), heavy_keys)
                yield folded

        add_batches(buffers, partials(), self.row_format)

    def _gathered(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Joins batches, since the more rows are folded at a time, the fewer partials there are.

        It yields at least one table, even for no rows.
        """
        held, size, folds = [empty_table(self._input)], 0, self.context.conditions.folds
        if self.context.is_replay:
            # A replay's batches end elsewhere, since their sizes depend on the task's pace.
            yield from _regrouped(batches, folds, held[0])
            return
        # Folding text makes several copies of it.
        most = min(_LARGEST_FOLD, self.context.merge_memory // 4)
        for batch in chain(batches, [None]):
            if size >= most or batch is None:
                folds.append(sum(map(len, held)))
                yield _joined(held)
                held, size = held[:1], 0
            if batch is not None:
                held.append(batch)
                size += batch.nbytes + _ROW_OVERHEAD * len(batch)

    def _partials(
        self, table: pa.Table, key_columns: KeyColumns
    ) -> tuple[pa.Table, dict[bytes, int]]:
        """Returns the table's partials, and the row counts of its heaviest keys.

        An aggregate with no keys has its one partial even if there are no rows.
        """
        keys, groups = numbered_keys(table, key_columns)
        count = keys.count if self._by else 1
        sizes = np.bincount(groups, minlength=count)
        grouped = GroupedFolds(groups, count)
        columns = [
            converted(grouped.firsts(table[name]), self._input.field(name).type, name)
            for name in self._by
        ]
        for column, fold in self._states:
            if fold != "count":
                columns.append(grouped.folded(table[column], fold, self._input.field(column)))
            elif column is None or not table[column].null_count:
                columns.append(wrapped(sizes))
            else:
                valid = validity_of(table[column])
                columns.append(wrapped(np.bincount(groups[valid], minlength=count)))
        heaviest = np.argpartition(-sizes, min(_HEAVY_KEYS, count - 1)) if keys.count else sizes[:0]
        heavy_keys = {keys.key(group): int(sizes[group]) for group in heaviest[:_HEAVY_KEYS]}
        return pa.Table.from_arrays(columns, self._names), heavy_keys

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        for read in GroupReader(groups, self.row_format, self.context).read(sys.maxsize):
            if isinstance(read, ShortGroups):
                yield self._finished(self._merged(read.table, read.bounds))
            else:
                yield self._finished(self._merged_into_one(chain([read.first], read.rest)))

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, ShortGroups):
                yield self._finished(self._partials(read.table, self.input_keys)[0])
            else:
                partials = (
                    self._partials(rows, self.input_keys)[0]
                    for rows in chain([read.first], read.rest)
                )
                yield self._finished(self._merged_into_one(partials))

    def _merged_into_one(self, batches: Iterable[pa.Table]) -> pa.Table:
        merged = empty_table(self.schema)
        for partials in batches:
            both = pa.concat_tables([merged, partials])
            merged = self._merged(both, [0, len(both)])
        return merged

    def _merged(self, partials: pa.Table, bounds: Sequence[int]) -> pa.Table:
        """Folds the partials between each two `bounds`, which are one key's, into one."""
        count, keys = len(bounds) - 1, len(self._by)
        if count == len(partials):
            return partials
        grouped = GroupedFolds(np.arange(count).repeat(np.diff(bounds)), count)
        columns = list(map(grouped.firsts, partials.columns[:keys]))
        for (name, fold), column in zip(self._states, partials.columns[keys:], strict=True):
            if fold == "count":
                counts = numbers_of(column.combine_chunks(), np.int64)
                columns.append(wrapped(np.add.reduceat(counts, bounds[:-1])))
            else:
                columns.append(grouped.folded(column, fold, self._input.field(name)))
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _finished(self, partials: pa.Table) -> pa.Table:
        self.context.location = lambda: None
        keys, output = len(self._by), self._output
        states = dict(zip(self._states, partials.columns[keys:], strict=True))
        columns = partials.columns[:keys]
        for (_, column, function), kind in zip(
            self._aggregations, output.types[keys:], strict=True
        ):
            folds = [states[_State(column, fold)].combine_chunks() for fold in FOLDS[function]]
            try:
                columns.append(finished_column(function, kind, folds))
            except pa.ArrowInvalid:
                raise RecordError(
                    f"the {function} of {column!r} is too large for {kind}; "
                    "make the column a wider decimal or a float first"
                ) from None
        return pa.Table.from_arrays(columns, schema=output)


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """If the key of any is a dictionary, it becomes one in all."""
    types = (table.schema.types for table in tables)
    coded = {at for kinds in types for at, kind in enumerate(kinds) if pa.types.is_dictionary(kind)}
    for at in coded:
        name = tables[0].column_names[at]
        tables = [table.set_column(at, name, table[at].dictionary_encode()) for table in tables]
    return pa.concat_tables(tables)


def _regrouped(
    batches: Iterator[pa.Table], counts: Sequence[int], empty: pa.Table
) -> Iterator[pa.Table]:
    """Yields tables with these numbers of rows.

    Any further rows follow, so that a replay that has too many is found out.
    """
    rest = empty
    for count in counts:
        while len(rest) < count and (batch := next(batches, None)) is not None:
            rest = _joined([rest, batch])
        yield rest[:count]
        rest = rest[count:]
    yield from filter(len, chain([rest], batches))
