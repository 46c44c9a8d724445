"""Times as `applyInPandas` has them: naive, on the clocks of the session's zone.

When clocks go back, an hour's times come twice, and Spark takes both for the later one. Here a time
that the function was given keeps its instant.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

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


def _is_zoned(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) and kind.tz is not None)


def _naive(kind: pa.DataType) -> pa.DataType:
    return _with_leaves(kind, lambda leaf: pa.timestamp(leaf.unit) if _is_zoned(leaf) else leaf)


def _mapped(array: Any, like: pa.DataType, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """With a `change` to the values at the places where `like` has a zoned time."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    kind = array.type
    if _is_zoned(like):
        return change(array)
    if _naive(like) == like or not kind.num_fields:
        return array
    array, mask = pa.concat_arrays([array]), array.is_null()  # a copy starts at its first item
    if types.is_struct(kind) and types.is_struct(like):
        likes = (like.field(own.name).type if own.name in like.names else pa.null() for own in kind)
        fields = [_mapped(*pair, change) for pair in zip(array.flatten(), likes, strict=True)]
        return pa.StructArray.from_arrays(fields, kind.names, mask=mask)
    if types.is_map(kind) and types.is_map(like):
        pairs = (array.keys, like.key_type), (array.items, like.item_type)
        keys, items = (_mapped(*pair, change) for pair in pairs)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=mask)
    if types.is_list(kind) and types.is_list(like):
        items = _mapped(array.values, like.value_type, change)
        return pa.ListArray.from_arrays(array.offsets, items, mask=mask)
    return array


class LocalTimes:
    def __init__(self, zone: str) -> None:
        self._zone = zone
        # For each column that was last given, the instants of each time that comes twice.
        self._instants: dict[str, dict[int, list[int]]] = {}

    def presented(self, table: pa.Table) -> pa.Table:
        """Its maps are dicts, too."""
        for place, field in enumerate(table.schema):
            column = _mapped(table.column(place), field.type, self._on_clocks)
            if _has_unit(column.type):
                column = column if (fine := _in_nanoseconds(column)) is None else fine
            elif not column.type.num_fields:
                continue
            own = field.with_type(column.type)
            if has_map(field.type):
                own = field_of(field.name, column.type, Dtype(DtypeKind.DICTS))
            table = table.set_column(place, own, column)
        return table

    def has_rare_times(self, table: pa.Table) -> bool:
        """Such as come twice, or are too far for nanoseconds. They must not affect other groups."""
        if any(_has_unit(own.type) and _in_nanoseconds(own) is None for own in table.columns):
            return True
        return any(pc.any(self._comes_twice(own)).as_py() for own in _zoned(table).values())

    def remember(self, table: pa.Table) -> None:
        """These rows are about to be given to a function."""
        self._instants = {}
        for name, column in _zoned(table).items():
            twice, instants = column.filter(self._comes_twice(column)), defaultdict(list)
            for clock, instant in zip(_counts(self._on_clocks(twice)), _counts(twice), strict=True):
                instants[clock].append(instant)
            self._instants[name] = instants

    def localisers(self, schema: pa.Schema) -> dict[str, Localiser]:
        """For the columns that have zoned times."""
        return {
            field.name: Localiser(
                _naive(field.type) if has_map(field.type) else None, self._localiser(field)
            )
            for field in schema
            if _naive(field.type) != field.type
        }

    def _localiser(self, field: pa.Field) -> Callable[[pa.Array], pa.Array]:
        return lambda array: _mapped(
            array, field.type, lambda own: self._instants_of(own, field.name)
        )

    def _on_clocks(self, instants: Any) -> Any:
        return pc.local_timestamp(instants.cast(pa.timestamp(instants.type.unit, self._zone)))

    def _comes_twice(self, instants: Any) -> Any:
        clocks = self._on_clocks(instants)
        both = (pc.assume_timezone(clocks, self._zone, ambiguous=a) for a in ("earliest", "latest"))
        return pc.not_equal(*both)

    def _instants_of(self, times: pa.Array, name: str) -> pa.Array:
        if not (types.is_timestamp(times.type) or types.is_date(times.type)) or _is_zoned(
            times.type
        ):
            return times
        times = converted(times, pa.timestamp("us"), name)
        try:
            instants = pc.assume_timezone(times, self._zone, ambiguous="latest")
        except pa.ArrowInvalid as error:
            raise RecordError(f"the column {name!r} has a time that clocks skip: {error}") from None
        # A column with a new name may have the times of any other.
        sources = [self._instants[name]] if name in self._instants else self._instants.values()
        given = {clock: list(own) for source in sources for clock, own in source.items()}
        if not given:
            return instants
        counts = _counts(instants)
        for row, clock in enumerate(_counts(times)):
            if own := given.get(clock):
                counts[row] = own.pop(0) if len(own) > 1 else own[0]
        return pa.array(counts, instants.type)


def _has_unit(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_duration(kind))


def _in_nanoseconds(times: Any) -> Any:
    """Spark gives pandas those. None for times such as the year 9999, on which Spark fails."""
    try:
        return times.cast((pa.duration if types.is_duration(times.type) else pa.timestamp)("ns"))
    except pa.ArrowInvalid:
        return None


def _zoned(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {field.name: table[field.name] for field in table.schema if _is_zoned(field.type)}


def _counts(times: Any) -> list[int]:
    counts: list[int] = times.cast(pa.int64()).to_pylist()
    return counts
