"""The join of tables: its columns, its shuffle and its broadcast."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from unskew.columns.lazy_imports import pc
from unskew.errors import ConfigError
from unskew.formats.arrow.buffers import Numbers
from unskew.formats.arrow.column_names import caseless, repeated_name
from unskew.formats.arrow.schemas import common_type, conformed, converted
from unskew.frozen import frozen
from unskew.operators.base import (
    RequiredColumns,
    WrittenColumns,
)
from unskew.operators.claim_pacing import ClaimPacer
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text
from unskew.operators.join.spec import (
    KEPT_SIDES,
    LEFT,
    NULL_SALTS,
    RIGHT,
    BroadcastIndex,
    Join,
    JoinSpec,
)
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers
from unskew.operators.tables.arrays import empty_table, summed_sizes, taken, validity_of
from unskew.operators.tables.base import all_written, open_if_any
from unskew.operators.tables.key_types import common_key_field, is_plain_number
from unskew.operators.tables.shuffling import TableShuffleSpec, add_batches
from unskew.shuffle.joining import Joiner, MatchedRows
from unskew.shuffle.keys import KeyTag
from unskew.shuffle.spools import Spool
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.layouts import batches_of
from unskew.shuffle.tables.numbering import KeyNumbers
from unskew.shuffle.tables.row_format import RowFormat
from unskew.shuffle.tables.spools import spooled_tables

# The bytes that a match takes while it is being made, besides its rows.
_MATCH_SIZE = 48


@frozen(eq=False)
class JoinTables(TableShuffleSpec, JoinSpec):
    name = "join"
    # The key columns of each side.
    on: tuple[tuple[str, ...], tuple[str, ...]]
    how: str
    suffix: str | None
    null_salts: int = NULL_SALTS

    def describe(self) -> str:
        left, right = self.on
        on = columns_text(left) if left == right else repr(dict(zip(left, right, strict=True)))
        return call_text(self.name, on=on, how=repr(self.how))

    def writes_keys(self, written: WrittenColumns) -> bool:
        return self.how == "outer" and all_written(self.on[LEFT], written)

    def named_columns(self, side: int) -> Iterable[str]:
        return self.on[side]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        if self.only_filters and side == RIGHT:
            return caseless(self.on[side])
        return super().required_columns(with_namesakes(required, self.suffix), side)

    def _resolved(self) -> Self:
        bound = replace(self, on=(self._keys(self.on[LEFT]), self._keys(self.on[RIGHT], RIGHT)))
        bound.key_columns(LEFT)
        left, right = self.input_schemas
        if self.only_filters:
            return replace(bound, output_schema=left)
        for left_key, right_key in (
            zip(*bound.on, strict=True) if RIGHT in KEPT_SIDES[self.how] else ()
        ):
            merged = common_key_field(left.field(left_key), right.field(right_key), self.name)
            left = left.set(left.get_field_index(left_key), merged)
        added = [field for field in right if field.name not in bound.on[RIGHT]]
        schema = pa.schema(joined_fields(left, added, self.suffix))
        return replace(bound, output_schema=open_if_any(schema, *self.input_schemas))

    def key_columns(self, side: int) -> KeyColumns:
        """Returns a side's keys, with types that give equal keys of both sides the same bytes."""
        as_types = []
        for names in zip(*self.on, strict=True):
            left, right = (s.field(name) for s, name in zip(self.input_schemas, names, strict=True))
            common_key_field(left, right, self.name)
            kinds = left.type, right.type
            as_types.append(
                kinds[side] if all(map(is_plain_number, kinds)) else common_type(*kinds)
            )
        return KeyColumns(self.on[side], as_types)

    def carried(self, side: int) -> pa.Schema:
        """Returns the columns of a side that the output needs."""
        schema = self.input_schemas[side]
        if side == LEFT or RIGHT in KEPT_SIDES[self.how]:
            return schema
        return pa.schema(f for f in schema if not self.only_filters and f.name not in self.on[side])

    def row_format(self, side: int) -> RowFormat:
        return RowFormat(
            self.carried(side),
            self.key_columns(side),
            firsts_only=self.only_filters and side == RIGHT,
            side=side,
            salts=self.null_salts if side in KEPT_SIDES[self.how] else 0,
        )

    def assembled(self, left: pa.Table, right: pa.Table) -> pa.Table:
        """Makes output rows from the `carried` columns. A side is null where it has no match."""
        assert self.output_schema is not None
        columns = dict(zip(left.column_names, left.columns, strict=True))
        for left_key, right_key in (
            zip(*self.on, strict=True) if RIGHT in KEPT_SIDES[self.how] else ()
        ):
            kind = self.output_schema.field(left_key).type
            keys = (
                converted(columns[left_key], kind, left_key),
                converted(right[right_key], kind, right_key),
            )
            columns[left_key] = keys[RIGHT] if self.how == "right" else _coalesced(*keys)
        added = [right[name] for name in right.column_names if name not in self.on[RIGHT]]
        return pa.Table.from_arrays([*columns.values(), *added], schema=self.output_schema)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _TableJoin(self, side, context)

    def broadcast_index(self, spools: list[Spool], side: int) -> BroadcastIndex:
        return _TableIndex(self, spools, side)


def with_namesakes(required: RequiredColumns, suffix: str | None) -> RequiredColumns:
    """A column gets its suffix only if the other side still has its namesake."""
    if required is None or not suffix:
        return required
    ending = suffix.rstrip().casefold()
    return required | caseless(name.removesuffix(ending) for name in required)


def joined_fields(left: pa.Schema, added: list[pa.Field], suffix: str | None) -> list[pa.Field]:
    if suffix:
        added = [f.with_name(f.name + suffix) if f.name in left.names else f for f in added]
    if (name := repeated_name(field.name for field in [*left, *added])) is not None:
        raise ConfigError(
            f"the join would have the column {name!r} twice; give the right side's "
            f"{'another' if suffix else 'a'} `suffix`, such as '_right'"
        )
    return [*left, *added]


def _within(
    matches: Iterable[tuple[Numbers, Numbers]], sizes: Sequence[Numbers | None], memory: int
) -> Iterator[tuple[Numbers, Numbers]]:
    """Divides matches to fit `memory`, since the rows that match most may be far above average."""
    for pair in matches:
        weights = [size[rows] for size, rows in zip(sizes, pair, strict=True) if size is not None]
        if sum(weight.sum() for weight in weights) <= 2 * memory:
            yield pair
        else:
            cuts = np.flatnonzero(np.diff(np.sum(weights, axis=0).cumsum() // memory)) + 1
            yield from zip(np.split(pair[0], cuts), np.split(pair[1], cuts), strict=True)


def _coalesced(first: Any, second: Any) -> Any:
    if isinstance(first.type, pa.BaseExtensionType):
        stored = (column.cast(first.type.storage_type) for column in (first, second))
        return pc.coalesce(*stored).cast(first.type)
    return pc.coalesce(first, second)


class _TableIndex:
    """The rows of a broadcast side, by key."""

    def __init__(self, spec: JoinTables, spools: list[Spool], side: int) -> None:
        self._spec, self._side = spec, side
        schema, rule = spec.input_schemas[side], spec.match_rule(1 - side)
        batches = (conformed(table, schema) for spool in spools for table in spooled_tables(spool))
        table = pa.concat_tables([empty_table(schema), *batches]).combine_chunks()
        self._keys, numbers = KeyNumbers(), np.zeros(len(table), np.int64)
        for batch in batches_of(table):
            self._keys.number(spec.key_columns(side).view(batch), numbers, adds=True)
        self._rows = table.select(spec.carried(side).names)
        self._row_size = self._rows.nbytes // max(1, len(table))
        # Each has one more at its end, for the number -1.
        sizes = summed_sizes(column.combine_chunks() for column in self._rows.columns)
        self._sizes = None if sizes is None else np.append(sizes, 0)
        self._order = np.append(np.argsort(numbers, kind="stable"), -1)
        partners = np.bincount(numbers, minlength=self._keys.count + 1)
        self._starts = partners.cumsum() - partners
        self._counts = np.where(
            partners, np.minimum(partners, rule.most_partners), rule.keeps_streamed
        )

    def join(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        spec, side = self._spec, self._side
        keys, carried = spec.key_columns(1 - side), spec.carried(1 - side).names
        for batch in (batch for table in stream for batch in batches_of(table)):
            numbers = np.empty(len(batch), np.int64)
            self._keys.number(keys.view(batch), numbers, adds=False)
            rows, context.location_of_row = pa.table(batch.select(carried)), lambda row: None
            if spec.only_filters:
                yield taken(rows, np.flatnonzero(self._counts[numbers]))
                continue
            row_size = batch.nbytes // len(batch) + self._row_size + _MATCH_SIZE
            matches = self._matches(numbers, max(1, context.batch_memory // row_size))
            sizes = summed_sizes(batch.select(carried).columns), self._sizes
            for probing, partners in _within(matches, sizes, context.batch_memory):
                pair = [taken(rows, probing), taken(self._rows, partners, partners >= 0)]
                yield spec.assembled(*(pair if side == RIGHT else reversed(pair)))

    def _matches(self, numbers: Numbers, most: int) -> Iterator[tuple[Numbers, Numbers]]:
        """Yields the matches, up to `most` at a time, as two arrays.

        The first has indexes into `numbers`. The second has rows of this side, or -1 for no match.
        """
        counts = self._counts[numbers]
        ends = counts.cumsum()
        for start in range(0, int(ends[-1]), most):
            stop = min(start + most, int(ends[-1]))
            first, last = ends.searchsorted([start, stop - 1], side="right")
            probing = np.arange(first, last + 1)
            begins = ends[probing] - counts[probing]
            shares = np.minimum(ends[probing], stop) - np.maximum(begins, start)
            offsets = (self._starts[numbers[probing]] - begins).repeat(shares)
            yield probing.repeat(shares), self._order[offsets + np.arange(start, stop)]


class _TableJoin(Join):
    def __init__(self, spec: JoinTables, side: int, context: TaskContext) -> None:
        super().__init__(spec, side)
        self._spec, self._context, self._keys = spec, context, spec.key_columns(side)
        self.decode = lambda key: None if key[0] == KeyTag.NONE else self._keys.decode(key)

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        batches = records if self.is_kept else map(self._without_null_keys, records)
        add_batches(buffers, batches, self._spec.row_format(self.side))

    def _without_null_keys(self, table: pa.Table) -> pa.Table:
        valid = [validity_of(table[name]) for name in self._keys.names if table[name].null_count]
        return taken(table, np.flatnonzero(np.logical_and.reduce(valid))) if valid else table

    def join(self, joiner: Joiner) -> Iterator[Any]:
        formats = [self._spec.row_format(side) for side in (LEFT, RIGHT)]
        rows = [form.new_rows() for form in formats]
        out, pace = MatchedRows(rows[self.side], rows[1 - self.side]), ClaimPacer(self._context)
        out.most_rows, out.most_bytes = pace.most, self._context.batch_memory
        for _ in chain(self.matches(joiner, out), [None]):
            if len(rows[LEFT]):
                yield (table := self._spec.assembled(*map(RowFormat.table, formats, rows)))
                pace.note(*table.shape)
                out.most_rows = pace.most
