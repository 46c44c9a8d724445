"""What the plan knows of `cogroup`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import find_column
from unskew.frozen import frozen
from unskew.operators.cogroup.tasks import CoGrouping, Side, both_sides
from unskew.operators.context import TaskContext
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import HotKeys
from unskew.operators.tables.base import Ordering
from unskew.operators.tables.key_types import common_key_field


@frozen(eq=False)
class CoGroup(MapGroups):
    """It is `map_groups` on one table that has the rows of both, side by side."""

    name = "cogroup"
    hot_keys = HotKeys()
    sides: tuple[Side, ...] = ()  # empty until `bound` is called

    def without_shuffle(self, input_keys: tuple[str, ...]) -> None:
        return None

    def empty_schema(self) -> pa.Schema:
        return self._on_both_sides().empty_schema()

    def _resolved(self) -> Self:
        sides = tuple(
            Side(schema, self._keys(self.by, side), tuple(self._order_in(schema, side)))
            for side, schema in enumerate(self.input_schemas)
        )
        if len({len(set(side.by)) for side in sides}) > 1:
            raise ConfigError(
                f"cogroup is by {list(self.by)}, which names a column twice in only one table; "
                "spell the keys alike in both"
            )
        bound = replace(self, sides=sides)
        return replace(bound, output_schema=bound._on_both_sides().output_schema)

    def _order_in(self, schema: pa.Schema, side: int) -> Iterable[Ordering]:
        for name, descending in self.order_by:
            name = find_column(name, schema.names, f"`order_by`, on the {('left', 'right')[side]},")
            yield Ordering(self._keys([name], side)[0], descending)

    def _on_both_sides(self) -> MapGroups:
        """Returns the `map_groups` that this would be on one table with the columns of both."""
        left, right = self.sides
        keys = [
            common_key_field(left.schema.field(a), right.schema.field(b), self.name)
            for a, b in zip(left.by, right.by, strict=True)
        ]
        arguments = self.by, (), self.format, False, self.schema, self.traits, self.must_keep_keys
        mapping = MapGroups(*arguments, functions=self.functions, step=self.step)
        return mapping.bound(both_sides(keys, self.sides))

    def coded_key(self, side: int) -> str | None:
        return None

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return CoGrouping(self._on_both_sides(), self.sides, side, context)
