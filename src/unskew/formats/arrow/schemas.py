"""Column types: how they are made plain, unified and enforced."""

from collections.abc import Iterable, Sequence, Set
from datetime import date, datetime, time, timedelta
from typing import Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import DtypeKind, common_dtype, dtype_of, field_of, kind_of
from unskew.columns.lazy_imports import pc
from unskew.columns.values import (
    contains_type,
    has_pandas_type,
    is_from_pandas,
    is_interval,
    python_values,
)
from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.cast_losses import cast_loss

PATH_COLUMN = "path"
_UNITS = ("s", "ms", "us", "ns")
MOST_FIELDS = 2000
_PYTHON_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    bytes: pa.binary(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}


def as_type(given: Any, named_by: str) -> pa.DataType:
    """From an Arrow type, its name, or a Python or NumPy type."""
    known = _PYTHON_TYPES | {python.__name__: arrow for python, arrow in _PYTHON_TYPES.items()}
    try:
        if isinstance(given, pa.DataType):
            return plain_type(given)
        if given in known:
            return known[given]
        if isinstance(given, str):
            return plain_type(pa.type_for_alias(given))
        if given is not None:
            return pa.from_numpy_dtype(given)
    except (TypeError, ValueError, NotImplementedError):
        pass
    raise ConfigError(
        f"{named_by} has the type {given!r:.80}; use an Arrow type such as pyarrow.int32(), "
        "or str, int, float, bool, bytes, date or datetime"
    )


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def leaf_count(kind: pa.DataType) -> int:
    return max(1, sum(leaf_count(kind.field(at).type) for at in range(kind.num_fields)))


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    is_sized = types.is_fixed_size_binary(kind) and not types.is_decimal(kind)
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or is_sized)


def has_map(kind: pa.DataType) -> bool:
    return contains_type(kind, types.is_map)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries and views, whose layout would depend on the rows of a batch."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.ExtensionType) and not _is_importable(type(kind)):
        return plain_type(kind.storage_type)  # as Arrow reads a type that it does not know
    if types.is_string_view(kind):
        return pa.string()
    if types.is_binary_view(kind):
        return pa.binary()
    if types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type), kind.list_size)
    if types.is_list(kind) or types.is_list_view(kind):
        return pa.list_(plain_type(kind.value_type))
    if types.is_large_list(kind) or types.is_large_list_view(kind):
        return pa.large_list(plain_type(kind.value_type))
    return kind


def _is_importable(cls: type) -> bool:
    return cls.__module__ != "__main__" and "<locals>" not in cls.__qualname__


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Plain types, all nullable, and no metadata."""
    return pa.schema([(field.name, plain_type(field.type)) for field in schema])


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Null goes with anything, integers go with floats, and each kind with its wider forms."""
    pair = first, second
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if all(map(types.is_integer, pair)):
        if types.is_signed_integer(first) == types.is_signed_integer(second):
            return max(pair, key=lambda kind: kind.bit_width)
        return pa.int64()
    if all(types.is_integer(kind) or types.is_floating(kind) for kind in pair):
        return pa.float64()
    if all(map(types.is_decimal, pair)):
        scale = max(kind.scale for kind in pair)
        digits = min(76, scale + max(kind.precision - kind.scale for kind in pair))
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if all(map(is_text, pair)):
        return pa.large_string()
    if all(map(is_bytes, pair)):
        return pa.large_binary()
    if all(map(types.is_date, pair)):
        return pa.date32()
    if all(map(types.is_timestamp, pair)) and (first.tz is None) == (second.tz is None):
        unit = max(first.unit, second.unit, key=_UNITS.index)
        return pa.timestamp(unit, first.tz if first.tz == second.tz else "UTC")
    if all(map(types.is_duration, pair)) or all(map(types.is_time, pair)):
        return max(pair, key=lambda kind: _UNITS.index(kind.unit))
    if all(map(is_interval, pair)) and first.closed == second.closed:
        ends = common_type(first.subtype, second.subtype)
        return None if ends is None else type(first)(ends, first.closed)
    return _common_nested_type(first, second)


def _common_nested_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if is_list(first) and is_list(second):
        item = common_type(first.value_type, second.value_type)
        is_large = types.is_large_list(first) or types.is_large_list(second)
        return None if item is None else (pa.large_list if is_large else pa.list_)(item)
    if types.is_map(first) and types.is_map(second):
        key = common_type(first.key_type, second.key_type)
        item = common_type(first.item_type, second.item_type)
        return None if key is None or item is None else pa.map_(key, item)
    if types.is_struct(first) and types.is_struct(second):
        fields = {field.name: field.type for field in first}
        if is_map_like([fields.keys(), set(second.names)]):
            raise map_like_error("a column")
        for field in second:
            fields[field.name] = common_type(fields.get(field.name, field.type), field.type)
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    return None


def is_map_like(key_sets: Sequence[Set[Any]]) -> bool:
    """Whether a struct of all these keys would be too wide, and mostly null."""
    differ = any(keys != key_sets[0] for keys in key_sets)
    return differ and len(set[Any]().union(*key_sets)) > MOST_FIELDS


def map_like_error(column: str) -> RecordError:
    return RecordError(
        f"{column} holds dicts with over {MOST_FIELDS:,} different keys, which are too many for a "
        "struct; make it a map in `schema`, as with pyarrow.map_(pyarrow.string(), "
        "pyarrow.int64()), or write the records as they are with write_jsonl"
    )


def require_common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if (common := common_type(first, second)) is None:
        raise RecordError(
            f"the column {name!r} is {first} in some rows and {second} in others; give it one type"
        )
    return common


def common_field(first: pa.Field, second: pa.Field) -> pa.Field:
    """With the first one's name. A column of nothing but nulls has no say."""
    if first.equals(second, check_metadata=True) or types.is_null(second.type):
        return first
    name, kinds = first.name, (kind_of(first), kind_of(second))
    if types.is_null(first.type) or (kinds[0] == DtypeKind.BLANK != kinds[1]):
        return second.with_name(name)
    if kinds[1] == DtypeKind.BLANK:
        return first
    if kinds.count(DtypeKind.OBJECT) == 1:
        raise RecordError(
            f"the column {name!r} is object in some rows and not in others; give it one type"
        )
    kind = require_common_type(name, first.type, second.type)
    return field_of(name, kind, common_dtype(dtype_of(first), dtype_of(second)))


def unified(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """By name, in the order in which the columns first appear."""
    fields: dict[str, pa.Field] = {}
    last = None
    for schema in schemas:
        if last is None or not schema.equals(last, check_metadata=True):
            for field in schema:
                fields[field.name] = common_field(fields.get(field.name, field), field)
        last = schema
    return pa.schema(fields.values())


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns, null where the table lacks one. No value is changed by its cast."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    held = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        converted(held[name], kind, name) if name in held else pa.nulls(len(table), kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema) if columns else table.select([])


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(types.is_list_view(kind) or types.is_large_list_view(kind))


def converted(column: Any, kind: pa.DataType, name: str) -> Any:
    """An array or a chunked array, as that type."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    try:
        if contains_type(column.type, _is_list_view):  # which Arrow's cast gives wrong offsets
            return pa.array(column.to_pylist(), kind)
        if types.is_run_end_encoded(column.type):
            column = pc.run_end_decode(column)
        if types.is_dictionary(column.type):
            column = _decoded(column)
        if is_interval(column.type) and is_interval(kind):
            column = column.cast(column.type.storage_type)
        elif is_from_pandas(column.type) and is_text(kind):
            values = python_values(column, pa.field(name, column.type))
            return pa.array([None if value is None else str(value) for value in values], kind)
        elif column.type != kind and _loses_pandas_type(column.type, kind):
            raise pa.ArrowInvalid("convert it in pandas, as with `dt.to_timestamp` or `astype`")
        cast = column.cast(kind)
        if (cause := cast_loss(column, cast)) is None:
            return cast
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        cause = str(error)
    raise RecordError(f"the column {name!r} is {column.type} and cannot become {kind}: {cause}")


def _loses_pandas_type(old: pa.DataType, new: pa.DataType) -> bool:
    """Arrow would cast the count that stands for a period."""
    return has_pandas_type(old) and (is_from_pandas(old) or not has_pandas_type(new))


def _decoded(column: Any) -> Any:
    """Arrow's cast cannot decode a dictionary of views, or of an extension type."""
    kind = plain_type(column.type)
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_decoded, column.chunks), kind)
    return column.dictionary.cast(kind).take(column.indices)


def settled_schema(schemas: Iterable[tuple[pa.Schema, bool]]) -> pa.Schema | None:
    """A batch with no rows has a say in the types only if no batch has any."""
    seen = list(schemas)
    filled = [schema for schema, has_rows in seen if has_rows]
    return unified(filled or [seen[0][0]]) if seen else None
