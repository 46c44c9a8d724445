"""Rows that are grouped already, so that an operation on their groups needs no shuffle."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unskew.formats.arrow.buffers import Numbers
from unskew.formats.arrow.schemas import conformed
from unskew.operators.waiting_groups import WaitingGroups
from unskew.shuffle.tables.folds import mark_changes
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.numbering import KeyNumbers


class ShortGroups(NamedTuple):
    """Several whole groups in one batch."""

    table: pa.Table
    # Where each group starts, and then where the last one stops.
    bounds: list[int]
    # If a cut may still take some. Each is then claimed just before its call.
    waiting: WaitingGroups | None = None


class LongGroup(NamedTuple):
    """A group that may be large or divided. Its further batches are claimed as they are read."""

    first: pa.Table
    rest: Iterator[pa.Table]


def numbered_keys(table: pa.Table, keys: KeyColumns) -> tuple[KeyNumbers, Numbers]:
    """The table's keys, numbered from 0 as they first appear, and each row's number."""
    numbering, numbers, start = KeyNumbers(), np.zeros(len(table), np.int64), 0
    for batch in table.to_batches() if keys.names else ():
        if (coded := keys.coded_view(batch)) is None:
            numbering.number(keys.view(batch), numbers[start:], adds=True)
        else:
            numbering.number_coded(coded.keys, coded.codes, numbers[start:])
        start += len(batch)
    return numbering, numbers


def first_difference(table: pa.Table, keys: pa.Table) -> int | None:
    """The first row of the table whose key is not that in the same row of `keys`."""
    given = table.select(keys.column_names)
    if given.equals(keys):  # which is quick, but takes NaNs for different
        return None
    both = pa.concat_tables([given, conformed(keys, given.schema)])
    _, numbers = numbered_keys(both, KeyColumns.of(both.schema, both.column_names))
    differing = np.flatnonzero(numbers[: len(keys)] != numbers[len(keys) :])
    return int(differing[0]) if len(differing) else None


def group_starts(keys: pa.Table, before: pa.Table | None = None) -> Numbers:
    """The rows whose key is not that of the row before. The first row follows `before`, if any."""
    if not keys.num_columns:
        return np.zeros(0, np.int64)
    before = keys[:1] if before is None else before[-1:]
    [batch] = pa.concat_tables([before, keys]).combine_chunks().to_batches()
    changes = np.zeros(len(batch), np.uint8)
    mark_changes(KeyColumns.of(batch.schema, batch.schema.names).view(batch), changes)
    return np.flatnonzero(changes[1:])


def consecutive_groups(
    tables: Iterable[pa.Table], names: Sequence[str]
) -> Iterator[ShortGroups | LongGroup]:
    """Each batch's last group is long, since the next batch may have more of it."""
    batches = filter(len, tables)
    table = next(batches, None)

    def starts_in(rows: pa.Table, before: pa.Table | None = None) -> list[int]:
        return list(group_starts(rows.select(names), before and before.select(names)).tolist())

    starts = [] if table is None else [0, *starts_in(table)]

    def rest_after(last_row: pa.Table) -> Iterator[pa.Table]:
        nonlocal table, starts
        for batch in batches:
            later = starts_in(batch, last_row)
            stop = later[0] if later else len(batch)
            if stop:
                yield batch[:stop]
            if later:
                table, starts = batch[stop:], [start - later[0] for start in later]
                return

    while table is not None:
        if len(starts) > 1:
            yield ShortGroups(table[: starts[-1]], starts)
        last, table = LongGroup(table[starts[-1] :], rest_after(table[-1:])), None
        yield last
        deque(last.rest, maxlen=0)
