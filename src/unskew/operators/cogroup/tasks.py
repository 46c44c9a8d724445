"""The tasks' side of `cogroup`.

The rows of both tables travel in one shuffle, each with nulls in the other table's columns:

    keys | is right | the left table's columns | the right table's columns

So a key's rows meet in one group, which is split again for the function.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unskew.formats.arrow.buffers import numbers_of, wrapped
from unskew.formats.arrow.schemas import converted
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.context import TaskContext
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.map_groups.tasks import Grouping
from unskew.operators.shuffle_operator import SortBuffers
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.base import Ordering
from unskew.operators.tables.key_argument import named
from unskew.operators.tables.shuffling import ordered_by
from unskew.operators.tables.views import View, key_tuples, view_of
from unskew.shuffle.tables.row_format import RowFormat

# The name of the column that tells the side. It starts the carried columns' names too, so that
# none is a key's.
_MARK = "\0"


class Side(NamedTuple):
    """One of the two tables, with the key and order columns as it spells them."""

    schema: pa.Schema
    by: tuple[str, ...]
    order_by: tuple[Ordering, ...]


def both_sides(keys: Sequence[pa.Field], sides: Sequence[Side]) -> pa.Schema:
    """Returns the keys, and the other columns whose types a result should get back.

    A column that both tables have, but with different types, is left out.
    """
    fields = {field.name: field for field in keys}
    left, right = ({f.name: f for f in side.schema if f.name not in side.by} for side in sides)
    for name, field in (left | right).items():
        if field.equals(left.get(name, field), check_metadata=True):
            fields.setdefault(name, field)
    return pa.schema(fields.values())


class CoGrouping(Grouping):
    """Shuffles the widened rows, and overrides the hooks so that `fn` gets two tables."""

    function_role = "the function of cogroup"
    tables_per_call = 2

    def __init__(
        self, spec: MapGroups, sides: Sequence[Side], side: int, context: TaskContext
    ) -> None:
        super().__init__(spec, context)
        self._sides, self._side = sides, side
        self._key_fields = [self.schema.field(name) for name in spec.by]
        carried = (
            field.with_name(_carried_name(number, field.name)).with_nullable(True)
            for number, each in enumerate(sides)
            for field in each.schema
        )
        self.schema = pa.schema([*self._key_fields, pa.field(_MARK, pa.int8()), *carried])
        order = [Ordering(_carried_name(side, name), d) for name, d in sides[side].order_by]
        # The two sides' orders interleave, but each side's rows keep theirs.
        self.order = ordered_by(self.schema, order) if order else None
        self.row_format = RowFormat(self.schema, self.keys, self.order, is_one_word=False)

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        super().fill(map(self._widened, records), buffers)

    def _widened(self, table: pa.Table) -> pa.Table:
        """Lays out a batch of this task's side as the module's docstring shows."""
        names = dict.fromkeys(self._sides[self._side].by)
        columns = [
            converted(table[name], field.type, name)
            for name, field in zip(names, self._key_fields, strict=True)
        ]
        columns.append(wrapped(np.full(len(table), self._side, np.int8)))
        for number, side in enumerate(self._sides):
            nulls: Iterable[pa.Array] = (pa.nulls(len(table), kind) for kind in side.schema.types)
            columns += table.columns if number == self._side else nulls
        return pa.Table.from_arrays(columns, schema=self.schema)

    def size_remedies(self) -> str:
        return "`select` fewer columns"

    def make_view(self, table: pa.Table, traits: ColumnTraits | None = None) -> View:
        """The view gives a pair: the left rows and the right rows."""
        marks, parted = numbers_of(table[_MARK].combine_chunks(), np.int8), []
        for number, side in enumerate(self._sides):
            carried = table.select([_carried_name(number, name) for name in side.schema.names])
            rows = taken(carried, np.flatnonzero(marks == number))
            rows = pa.Table.from_arrays(rows.columns, schema=side.schema)
            rows_before = np.append(0, np.cumsum(marks == number)).tolist()
            parted.append((view_of(rows, self.spec.format, side.by), rows_before))
        return lambda start, stop: [view(before[start], before[stop]) for view, before in parted]

    def bind_key(
        self, index: int, keys: pa.Table, group: Callable[[], int]
    ) -> Callable[[Any], Any]:
        function, has_key = self.user_function(index)
        is_named = self.spec.format == "pandas"
        tuples = key_tuples(keys, self.spec.format) if has_key or is_named else []

        def call(sides: list[Any]) -> Any:
            key = tuples[group()] if tuples else ()
            sides = [named(rows, key) for rows in sides] if is_named else sides
            return function(key, *sides) if has_key else function(*sides)

        return call


def _carried_name(side: int, name: str) -> str:
    return f"{_MARK}{side}{name}"
