"""Gives a pandas function its times as `applyInPandas` does: naive, in the session's time zone.

When the clocks go back, the local times of one hour are ambiguous, and Spark reads each as the
later of its two instants. Here, a time that the function received and returns keeps its instant.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from unskew.adapters.spark.zones import SessionZone
from unskew.columns.dtypes import Dtype, DtypeKind, field_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import converted, has_map
from unskew.operators.tables.expectation import Localiser


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct([(field.name, _with_leaves(field.type, change)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_with_leaves(kind.key_type, change), _with_leaves(kind.item_type, change))
    return pa.list_(_with_leaves(kind.value_type, change)) if types.is_list(kind) else change(kind)


def is_zoned(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) and kind.tz is not None)


def _naive(kind: pa.DataType) -> pa.DataType:
    return _with_leaves(kind, lambda leaf: pa.timestamp(leaf.unit) if is_zoned(leaf) else leaf)


def _map_zoned_times(
    array: Any, like: pa.DataType, change: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Applies `change` to each part of `array` for which the type `like` has a zoned timestamp."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    kind = array.type
    if is_zoned(like):
        return change(array)
    if _naive(like) == like or not kind.num_fields:
        return array
    # The copy has no offset, which the `from_arrays` calls below rely on.
    array, mask = pa.concat_arrays([array]), array.is_null()
    if types.is_struct(kind) and types.is_struct(like):
        likes = (
            like.field(field.name).type if field.name in like.names else pa.null() for field in kind
        )
        fields = [
            _map_zoned_times(*pair, change) for pair in zip(array.flatten(), likes, strict=True)
        ]
        return pa.StructArray.from_arrays(fields, kind.names, mask=mask)
    if types.is_map(kind) and types.is_map(like):
        pairs = (array.keys, like.key_type), (array.items, like.item_type)
        keys, items = (_map_zoned_times(*pair, change) for pair in pairs)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=mask)
    if types.is_list(kind) and types.is_list(like):
        items = _map_zoned_times(array.values, like.value_type, change)
        return pa.ListArray.from_arrays(array.offsets, items, mask=mask)
    return array


class LocalTimes:
    def __init__(self, zone: str) -> None:
        self._zone = SessionZone(zone)
        # For each column of the rows that the function last received, this maps each ambiguous
        # local time to its instants.
        self._instants: dict[str, dict[int, list[int]]] = {}

    def presented(self, table: pa.Table) -> pa.Table:
        """Makes zoned times local, and marks maps to become dicts, as `applyInPandas` does."""
        for index, field in enumerate(table.schema):
            column = _map_zoned_times(table.column(index), field.type, self.to_local)
            if _has_unit(column.type):
                column = column if (fine := _in_nanoseconds(column)) is None else fine
            elif not column.type.num_fields:
                continue
            new_field = field.with_type(column.type)
            if has_map(field.type):
                new_field = field_of(field.name, column.type, Dtype(DtypeKind.DICTS))
            table = table.set_column(index, new_field, column)
        return table

    def has_rare_times(self, table: pa.Table) -> bool:
        """Whether any time is ambiguous or out of range for nanoseconds.

        A group that has one is converted alone, so that it affects no other.
        """
        if any(
            _has_unit(column.type) and _in_nanoseconds(column) is None for column in table.columns
        ):
            return True
        return any(
            pc.any(self._is_ambiguous(column)).as_py() for column in _zoned_columns(table).values()
        )

    def remember(self, table: pa.Table) -> None:
        """Records the instants of the ambiguous times in rows that a function is about to get."""
        self._instants = {}
        for name, column in _zoned_columns(table).items():
            ambiguous, instants = column.filter(self._is_ambiguous(column)), defaultdict(list)
            for local, instant in zip(
                _as_integers(self.to_local(ambiguous)), _as_integers(ambiguous), strict=True
            ):
                instants[local].append(instant)
            self._instants[name] = instants

    def localisers(self, schema: pa.Schema) -> dict[str, Localiser]:
        """For each column that has zoned times, how to turn local times back into instants."""
        return {
            field.name: Localiser(
                _naive(field.type) if has_map(field.type) else None, self._localiser(field)
            )
            for field in schema
            if _naive(field.type) != field.type
        }

    def _localiser(self, field: pa.Field) -> Callable[[pa.Array], pa.Array]:
        return lambda array: _map_zoned_times(
            array, field.type, lambda times: self._to_instants(times, field.name)
        )

    def to_local(self, instants: Any) -> Any:
        return self._zone.to_local(instants)

    def _is_ambiguous(self, instants: Any) -> Any:
        local = self.to_local(instants)
        to_instants = self._zone.to_instants
        return pc.not_equal(to_instants(local, "earliest"), to_instants(local, "latest"))

    def _to_instants(self, times: pa.Array, name: str) -> pa.Array:
        if not (types.is_timestamp(times.type) or types.is_date(times.type)) or is_zoned(
            times.type
        ):
            return times
        times = converted(times, pa.timestamp("us"), name)
        try:
            instants = self._zone.to_instants(times, "latest")
        except pa.ArrowInvalid as error:
            raise RecordError(
                f"the column {name!r} has a local time that does not exist: {error}"
            ) from None
        # A column with a new name may have the times of any other.
        sources = [self._instants[name]] if name in self._instants else self._instants.values()
        given = {local: list(known) for source in sources for local, known in source.items()}
        if not given:
            return instants
        values = _as_integers(instants)
        for row, local in enumerate(_as_integers(times)):
            if known := given.get(local):
                values[row] = known.pop(0) if len(known) > 1 else known[0]
        return pa.array(values, instants.type)


def _has_unit(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_duration(kind))


def _in_nanoseconds(times: Any) -> Any:
    """Spark gives pandas nanoseconds. Returns None if a time, such as the year 9999, overflows."""
    try:
        return times.cast((pa.duration if types.is_duration(times.type) else pa.timestamp)("ns"))
    except pa.ArrowInvalid:
        return None


def _zoned_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {field.name: table[field.name] for field in table.schema if is_zoned(field.type)}


def _as_integers(times: Any) -> list[int]:
    counts: list[int] = times.cast(pa.int64()).to_pylist()
    return counts
