"""Finds the groups in a stream of batches that is sorted by key, and sorts each group's rows.

Spark could sort by `order_by` too, but a second column takes it off its radix sort, and costs it
about ten times what the same order costs here.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.formats.arrow.buffers import wrapped
from unskew.operators.tables.grouped import LongGroup, ShortGroups, consecutive_groups


def whole_groups(batches: Iterable[pa.RecordBatch], keys: Sequence[int]) -> Iterator[ShortGroups]:
    """`keys` are the numbers of columns. Only the last group so far is held back."""
    tables = map(pa.table, batches)
    if (first := next(tables, None)) is None:
        return
    names = [first.column_names[key] for key in keys]
    for read in consecutive_groups(chain([first], tables), names):
        if isinstance(read, LongGroup):
            rows = pa.concat_tables([read.first, *read.rest])
            read = ShortGroups(rows, [0, len(rows)])
        yield read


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
