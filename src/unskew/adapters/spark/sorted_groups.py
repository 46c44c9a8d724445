"""Finds the groups in a stream of batches that is sorted by key, and sorts each group's rows.

Spark could sort by `order_by` too, but with a second column it cannot use its radix sort, and takes
about ten times as long as the sort here.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.formats.arrow.buffers import Numbers, wrapped
from unskew.operators.tables.arrays import flags_of, validity_of
from unskew.operators.tables.grouped import ShortGroups


def whole_groups(batches: Iterable[pa.RecordBatch], keys: Sequence[int]) -> Iterator[ShortGroups]:
    """Yields tables of complete groups. `keys` are the indexes of the key's columns.

    Spark's keys have types that Arrow's kernels can compare, which is several times as fast as
    numbering them, as `consecutive_groups` does for any key.
    """
    held: list[pa.RecordBatch] = []  # the last group, which the next batch may continue
    for batch in filter(len, batches):
        before = held[-1] if held else batch[:1]
        is_start = np.zeros(len(batch), bool)
        for key in keys:
            is_start |= _changes(pa.concat_arrays([before.column(key)[-1:], batch.column(key)]))
        if len(starts := np.flatnonzero(is_start)):
            table = pa.Table.from_batches([*held, batch[: starts[-1]]])
            yield ShortGroups(table, [0, *(starts + (len(table) - starts[-1])).tolist()])
            held, batch = [], batch[starts[-1] :]
        held.append(batch)
    if held:
        table = pa.Table.from_batches(held)
        yield ShortGroups(table, [0, len(table)])


def _changes(column: pa.Array) -> Numbers:
    """Whether each later value differs from the one before. Nulls are equal, as are NaNs."""
    if column.null_count == len(column):
        return np.zeros(len(column) - 1, bool)
    differs = pc.not_equal(column[1:], column[:-1])
    if pa.types.is_floating(column.type):
        is_nan = pc.is_nan(column)
        differs = pc.and_not(differs, pc.and_(is_nan[1:], is_nan[:-1]))
    changes = flags_of(differs.buffers()[1], differs)
    if not column.null_count:
        return changes
    is_valid = validity_of(column)
    return np.where(is_valid[1:] & is_valid[:-1], changes, is_valid[1:] != is_valid[:-1])


def sort_within_groups(groups: ShortGroups, order: Sequence[tuple[int, bool]]) -> ShortGroups:
    """`order` holds each sort column's index and whether it descends. Nulls come last."""
    table, bounds = groups
    keys = [(wrapped(np.arange(len(bounds) - 1).repeat(np.diff(bounds))), "ascending")]
    for index, descending in order:
        if (column := table.column(index)).null_count == len(column):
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
