"""`join_asof`. Both tables' rows travel in one shuffle, sorted by `on` within each key:

    keys | on | is left | the left table's other columns | the right table's

A left row's match is then the right row before it or after it. A slice of a long group needs only
the nearest right row on each side of it, which a first pass collects.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from unskew.columns.dtypes import without_dtypes
from unskew.formats.arrow.buffers import Numbers, numbers_of, wrapped
from unskew.formats.arrow.schemas import converted
from unskew.frozen import frozen
from unskew.operators.base import RequiredColumns
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text
from unskew.operators.join.tables import joined_fields, with_namesakes
from unskew.operators.shuffle_operator import SortBuffers
from unskew.operators.shuffle_spec import REDUCE_PARTS, SUMMARISE_PARTS, HotKeys, KeyPass
from unskew.operators.tables.arrays import next_rows, previous_rows, taken, validity_of
from unskew.operators.tables.base import Ordering, open_if_any
from unskew.operators.tables.distances import are_beyond, distances, in_units, times_of
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.key_types import common_key_field
from unskew.operators.tables.multi_pass import (
    KERNEL_ROWS,
    MultiPassShuffle,
    even_bounds,
    kernel_slice,
)
from unskew.operators.tables.shuffling import TableShuffleSpec, ordered_by
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.spools import block_table, table_block

DIRECTIONS = ("backward", "forward", "nearest")
_IS_LEFT = "is left"


@frozen(eq=False)
class JoinAsOf(TableShuffleSpec):
    name = "join_asof"
    hot_keys = HotKeys("by time, and each slice gets the right rows next to it")
    is_divisible = True
    on: str
    by: tuple[str, ...]
    direction: str
    tolerance: float | timedelta | None
    suffix: str | None

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        return SUMMARISE_PARTS, REDUCE_PARTS

    @property
    def left(self) -> int:
        """Which input is the left table. Rows at the same time come in the order of the inputs."""
        return 0 if self.direction == "forward" else 1

    def describe(self) -> str:
        by = columns_text(self.by) if self.by else ""
        return call_text(self.name, columns_text([self.on]), by=by, direction=repr(self.direction))

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, self.on]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return super().required_columns(with_namesakes(required, self.suffix), side)

    def matched_by(self, side: int) -> tuple[str, ...]:
        """The keys and then `on`, as an input spells them."""
        return self._keys(self.named_columns(side), side)

    def common_fields(self) -> list[pa.Field]:
        left, right = (
            map(self.input_schemas[side].field, self.matched_by(side))
            for side in (self.left, 1 - self.left)
        )
        return [common_key_field(*pair, self.name) for pair in zip(left, right, strict=True)]

    def reach(self) -> float | None:
        """The tolerance in the units of `on`. Only that and `nearest` need to measure distances."""
        on = self.common_fields()[-1]
        if self.tolerance is not None:
            return in_units(self.tolerance, on, "tolerance", "the column `on`")
        if self.direction == "nearest":
            nothing = timedelta(0) if pa.types.is_temporal(on.type) else 0
            in_units(nothing, on, "direction='nearest'", "the column `on`")
        return None

    def _resolved(self) -> Self:
        self.reach()
        left, right = self.input_schemas[self.left], self.input_schemas[1 - self.left]
        added = (f for f in right if f.name not in self.matched_by(1 - self.left))
        fields = joined_fields(left, [field.with_nullable(True) for field in added], self.suffix)
        return replace(self, output_schema=open_if_any(pa.schema(fields), left, right))

    def build(self, context: TaskContext, side: int = 0) -> "_AsOfShuffle":
        return _AsOfShuffle(self, side, context)


class _AsOfShuffle(MultiPassShuffle):
    """The columns that travel are numbered, so that no name can clash."""

    longest_short = KERNEL_ROWS
    earlier_passes = 1

    def __init__(self, spec: JoinAsOf, side: int, context: TaskContext) -> None:
        self._spec, self._side, self._reach = spec, side, spec.reach()
        fields = spec.common_fields()
        keys = [str(number) for number in range(len(fields))]
        # For each input, the column of it that fills each travelling one.
        self._sources = [dict(zip(keys, spec.matched_by(each), strict=True)) for each in (0, 1)]
        # The travelling columns that the output has from the left table, and from the right.
        self._left, self._right = list[str](), list[str]()
        for each, names in (spec.left, self._left), (1 - spec.left, self._right):
            shared = {name: key for key, name in self._sources[each].items()}
            for field in spec.input_schemas[each]:
                key = shared.get(field.name)
                if key is not None and each != spec.left:
                    continue
                if key is None or field.type != fields[int(key)].type:
                    self._sources[each][key := str(len(fields))] = field.name
                    fields.append(field)
                names.append(key)
        numbered = (f.with_name(str(n)).with_nullable(True) for n, f in enumerate(fields))
        schema = pa.schema([*numbered, pa.field(_IS_LEFT, pa.int8())])
        super().__init__(schema, KeyColumns.of(schema, keys[:-1]), context)
        self._on, self.order = keys[-1], ordered_by(schema, [Ordering(keys[-1])])

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        super().fill(map(self._widened, records), buffers)

    def _widened(self, table: pa.Table) -> pa.Table:
        sources, is_left = self._sources[self._side], self._side == self._spec.left
        if not is_left and not (has_time := self._has_time(table[sources[self._on]])).all():
            table = taken(table, np.flatnonzero(has_time))
        columns = [
            converted(table[sources[field.name]], field.type, sources[field.name])
            if field.name in sources
            else _filler(len(table), field.type)
            for field in list(self.schema)[:-1]
        ]
        marks = wrapped(np.full(len(table), is_left, np.int8))
        return pa.Table.from_arrays([*columns, marks], schema=self.schema)

    @staticmethod
    def _has_time(column: pa.ChunkedArray) -> Numbers:
        return times_of(column)[1] if pa.types.is_floating(column.type) else validity_of(column)

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        table, bounds, direction = read.table, np.array(read.bounds), self._spec.direction
        is_right = _are_right(table)
        if not len(lefts := np.flatnonzero(~is_right)):
            return
        lengths, has_time = np.diff(bounds), self._has_time(table[self._on])[lefts]
        rows, is_found = lefts, np.zeros(len(lefts), bool)
        if direction != "forward":
            rows = previous_rows(is_right)[lefts]
            is_found = rows >= bounds[:-1].repeat(lengths)[lefts]
        is_measured = direction == "nearest" or self._reach is not None
        times = times_of(table[self._on])[0] if is_measured else lefts[:0]
        if direction != "backward":
            later = next_rows(is_right)[lefts]
            is_better = later < bounds[1:].repeat(lengths)[lefts]
            if direction == "nearest":
                here, after = times[lefts], times.take(later, mode="clip")
                is_better &= ~is_found | (distances(here, after) < distances(here, times[rows]))
            rows, is_found = np.where(is_better, later, rows), is_found | is_better
        if self._reach is not None:
            is_found &= ~are_beyond(distances(times[lefts], times[rows]), self._reach)
        left = taken(table.select(self._left), lefts)
        right = (taken(table[name], rows, is_found & has_time) for name in self._right)
        yield pa.Table.from_arrays([*left.columns, *right], schema=self._spec.output_schema)

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> "_Slices":
        return _Slices(rows, self, earlier)


def _filler(rows: int, kind: pa.DataType) -> pa.Array:
    """For the other table's columns. Zeros travel faster than nulls, which need a bitmap."""
    if pa.types.is_primitive(kind) and not pa.types.is_null(kind):
        return wrapped(np.zeros(rows, f"V{max(1, kind.bit_width // 8)}"), kind)
    return pa.nulls(rows, kind)


def _are_right(table: pa.Table) -> Numbers:
    return np.equal(numbers_of(table[_IS_LEFT].combine_chunks(), np.int8), 0)


class _Slices:
    """A `KeyReducer` of one long group. Its first pass gives each slice's edges, or None."""

    drops_key = False

    def __init__(
        self, rows: GroupRows, join: _AsOfShuffle, earlier: Sequence[Sequence[Any]]
    ) -> None:
        self._rows, self._join, self._earlier = rows, join, earlier
        self._step = kernel_slice(rows)

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, self._step, len(self._rows))

    def reduce(self, bounds: Sequence[int]) -> Iterator[Any]:
        for start, stop in pairwise(bounds):
            table = self._rows.table(start, stop)
            if self._earlier:
                table = self._with_neighbours(table, start // self._step)
                yield from self._join.reduce_short(ShortGroups(table, [0, len(table)]))
            elif len(rights := np.flatnonzero(_are_right(table))):
                yield table_block(without_dtypes(taken(table, rights[[0, -1]])))
            else:
                yield None

    @cached_property
    def _with_edges(self) -> list[int]:
        return [number for number, edges in enumerate(self._earlier[0]) if edges is not None]

    def _with_neighbours(self, table: pa.Table, number: int) -> pa.Table:
        def edges(others: Sequence[int]) -> Iterator[pa.Table]:
            tables = (block_table(self._earlier[0][other]) for other in others)
            return (pa.Table.from_arrays(each.columns, schema=table.schema) for each in tables)

        numbers = self._with_edges
        before, after = bisect_left(numbers, number), bisect_right(numbers, number)
        earlier, later = numbers[max(0, before - 1) : before], numbers[after : after + 1]
        return pa.concat_tables([*edges(earlier), table, *edges(later)])
