"""What the plan knows of `map_groups`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from unskew.formats.arrow.column_names import caseless
from unskew.frozen import frozen
from unskew.operators.base import (
    GroupKeys,
    MapOperator,
    RequiredColumns,
    SchemaOrigin,
    WrittenColumns,
)
from unskew.operators.column_traits import ColumnTrait, ColumnTraits
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text, function_name, orderings_text
from unskew.operators.libraries import of_format
from unskew.operators.map_groups.tasks import Grouping
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import REDUCE_PARTS, HotKeys, KeyPass
from unskew.operators.tables.base import Ordering, all_written, open_schema
from unskew.operators.tables.declared_schemas import with_orders
from unskew.operators.tables.integer_nulls import traits_of
from unskew.operators.tables.shuffling import TableShuffleSpec, lone_text_key
from unskew.operators.without_shuffle import WithoutShuffle


@frozen(eq=False)
class MapGroups(TableShuffleSpec):
    """Its `functions` are the user's `fn` and, if there is one, `merge`."""

    name = "map_groups"
    by: tuple[str, ...]
    order_by: tuple[Ordering, ...]
    format: str
    in_batches: bool
    schema: pa.Schema | None
    # Which integer and bool columns have nulls anywhere in the input. Only pandas needs this.
    traits: ColumnTraits | None = None
    # Whether a later step has skipped its shuffle, so that a changed key must be refused.
    must_keep_keys: bool = False

    @property
    def has_merge(self) -> bool:
        return len(self.functions) > 1

    @property
    def is_divisible(self) -> bool:
        return self.has_merge

    @property
    def has_contract(self) -> bool:
        return self.has_merge

    @property
    def schema_origin(self) -> SchemaOrigin:
        return SchemaOrigin.DATA if self.schema is None else SchemaOrigin.DECLARATION

    @property
    def hot_keys(self) -> HotKeys:
        return HotKeys(remedy="give `lookback`, `gap` or a `merge`, whichever suits the function")

    @property
    def adds_keys(self) -> bool:
        """Whether `schema` leaves the keys to the engine. The tasks check any that `fn` gives."""
        return self.schema is not None and not caseless(self.by) & caseless(self.schema.names)

    @property
    def libraries(self) -> tuple[str, ...]:
        return of_format(self.format)

    def describe(self) -> str:
        fn, merge, *_ = *map(function_name, self.functions), ""
        order = orderings_text(self.order_by)
        return call_text(self.name, columns_text(self.by), fn, order_by=order, merge=merge)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return self.by if self.adds_keys else None

    def with_keys_kept(self) -> Self:
        return replace(self, must_keep_keys=True)

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        """The shuffle stays if it also sorts a group, divides it, or finds the types for pandas."""
        needs_shuffle = self.order_by or self.has_merge or self.format == "pandas"
        # The earlier step's calls would be made inside this one's, or between its threads'.
        would_nest = (self.step and self.in_batches) or self.concurrency
        is_grouped = input_keys == self.by and not (needs_shuffle or would_nest)
        return WithoutShuffle.of(self) if is_grouped else None

    def writes_keys(self, written: WrittenColumns) -> bool:
        return self.adds_keys and all_written(self.by, written)

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, *(ordering.name for ordering in self.order_by)]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def _resolved(self) -> Self:
        found = self._keys(self.by)
        by, output = tuple(dict.fromkeys(found)), None
        if (schema := self.schema) is not None:
            schema = with_orders(schema, self.input_schemas[0])
            # A key that `schema` spells as `by` does is still the key.
            for given, name in zip(self.by, found, strict=True):
                if name not in schema.names and (index := schema.get_field_index(given)) >= 0:
                    schema = schema.set(index, schema.field(index).with_name(name))
            absent = [name for name in by if name not in schema.names]
            output = pa.schema([*map(self.input_schemas[0].field, absent), *schema])
        return replace(self, by=by, order_by=self._orderings(self.order_by), output_schema=output)

    def empty_schema(self) -> pa.Schema:
        return open_schema(map(self.input_schemas[0].field, self.by))

    @property
    def needs_traits(self) -> bool:
        """Whether pandas may get a group in parts, which must then all have the same types."""
        return self.format == "pandas" and (self.has_merge or self.in_batches)

    def coded_key(self, side: int) -> str | None:
        return lone_text_key(self.input_schemas[0], self.by, self.order_by)

    def inspected(self, records: Iterator[Any], traits: set[ColumnTrait]) -> Iterator[Any]:
        for table in records:
            traits.update(traits_of(table) if self.format == "pandas" else ())
            yield table

    def with_traits(self, traits: ColumnTraits) -> Self:
        return replace(self, traits=traits)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return Grouping(self, context)


@frozen(eq=False)
class MapParts(MapGroups):
    """`fn` gets parts of a group, whose results need no `merge`. See `parts.py`."""

    is_divisible = True

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        return (REDUCE_PARTS,)

    @property
    def contract(self) -> dict[str, object]:
        """The arguments that say what the parts are."""
        raise NotImplementedError

    @property
    def needs_traits(self) -> bool:
        return self.format == "pandas"

    def describe(self) -> str:
        fn, order = function_name(self.functions[0]), orderings_text(self.order_by)
        contract = {name: str(value) for name, value in self.contract.items()}
        return call_text(self.name, columns_text(self.by), fn, order_by=order, **contract)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return None

    def without_shuffle(self, input_keys: tuple[str, ...]) -> None:
        return None
