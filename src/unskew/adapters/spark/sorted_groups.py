"""Finds the groups in a stream of batches that is sorted by key, and sorts each group's rows.

Spark could sort by `order_by` too, but with a second column it cannot use its radix sort, and takes
about ten times as long as the sort here.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.formats.arrow.buffers import wrapped
from unskew.operators.tables.grouped import LongGroup, ShortGroups, consecutive_groups


def whole_groups(batches: Iterable[pa.RecordBatch], keys: Sequence[int]) -> Iterator[ShortGroups]:
    """Yields tables of complete groups. `keys` are the indexes of the key's columns."""
    tables = map(pa.table, batches)
    if (first := next(tables, None)) is None:
        return
    names = [first.column_names[key] for key in keys]
    for read in consecutive_groups(chain([first], tables), names):
        if isinstance(read, LongGroup):
            rows = pa.concat_tables([read.first, *read.rest])
            read = ShortGroups(rows, [0, len(rows)])
        yield read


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
