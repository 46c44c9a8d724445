"""Finds the groups in a stream of batches that is sorted by key, and sorts each group's rows.

Spark could sort by `order_by` too, but a second column takes it off its radix sort, and costs it
about ten times what the same order costs here.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.formats.arrow.buffers import Numbers, wrapped
from unskew.operators.tables.arrays import validity_of
from unskew.operators.tables.shuffling import ShortGroups


def whole_groups(batches: Iterable[pa.RecordBatch], keys: Sequence[int]) -> Iterator[ShortGroups]:
    """`keys` are places of columns. Only the last group so far is held back."""
    held: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        # The last row before this batch shows whether its first row starts a group.
        overlapping = pa.Table.from_batches([(held[-1][-1:] if held else batch[:1]), batch])
        is_start = np.zeros(len(batch), bool)
        for place in keys:
            is_start |= _changes(overlapping.column(place).combine_chunks())
        if len(starts := np.flatnonzero(is_start)):
            table = pa.Table.from_batches([*held, batch[: starts[-1]]])
            yield ShortGroups(table, [0, *(starts + len(table) - starts[-1]).tolist()])
            held, batch = [], batch[starts[-1] :]
        held.append(batch)
    if held:
        table = pa.Table.from_batches(held)
        yield ShortGroups(table, [0, len(table)])


def in_order(groups: ShortGroups, order: Sequence[tuple[int, bool]]) -> ShortGroups:
    """By the columns at these places, each with whether it descends. Nulls come last."""
    table, bounds = groups
    keys = [(wrapped(np.arange(len(bounds) - 1).repeat(np.diff(bounds))), "ascending")]
    for place, descending in order:
        if (column := table.column(place)).null_count == len(column):
            continue
        if descending and pa.types.is_floating(column.type):
            # NaN is the greatest number, but Arrow puts it after the others in either direction.
            keys.append((pc.is_nan(column), "descending"))
        keys.append((column, "descending" if descending else "ascending"))
    if len(keys) == 1:
        return groups
    columns = pa.table({str(number): column for number, (column, _) in enumerate(keys)})
    directions = [(str(number), direction) for number, (_, direction) in enumerate(keys)]
    return ShortGroups(table.take(pc.sort_indices(columns.combine_chunks(), directions)), bounds)


def _changes(column: pa.Array) -> Numbers:
    """Whether each value differs from the one before. Nulls are equal, and so are NaNs."""
    is_valid = validity_of(column)
    changes: Numbers = is_valid[1:] != is_valid[:-1]
    if column.null_count < len(column):
        differs = pc.not_equal(column[1:], column[:-1])
        if pa.types.is_floating(column.type):
            is_nan = pc.is_nan(column)
            differs = pc.and_not(differs, pc.and_(is_nan[1:], is_nan[:-1]))
        changes |= differs.fill_null(False).to_numpy(zero_copy_only=False)
    return changes
