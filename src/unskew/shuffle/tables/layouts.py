"""Arrow's arrays as the kernels read and build them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.shuffle.tables.cells import Builder, Columns, Kind

_KINDS = [
    (types.is_null, Kind.NULLS),
    (types.is_boolean, Kind.BITS),
    (types.is_signed_integer, Kind.SIGNED),
    (types.is_unsigned_integer, Kind.UNSIGNED),
    (types.is_floating, Kind.REAL),
    (types.is_interval, Kind.OPAQUE),
    (types.is_temporal, Kind.SCALED),
    (types.is_decimal, Kind.SCALED),
    (types.is_fixed_size_binary, Kind.OPAQUE),
    (types.is_fixed_size_list, Kind.SIZED_LIST),
    (types.is_struct, Kind.STRUCT),
]
_OFFSETS = [
    (types.is_string, Kind.TEXT, 4),
    (types.is_large_string, Kind.TEXT, 8),
    (types.is_binary, Kind.BINARY, 4),
    (types.is_large_binary, Kind.BINARY, 8),
    (types.is_list, Kind.LIST, 4),
    (types.is_map, Kind.LIST, 4),
    (types.is_large_list, Kind.LIST, 8),
]


def stored_type(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def layout_of(kind: pa.DataType) -> tuple[Kind, int]:
    """How the type's values lie in memory, and their width."""
    kind = stored_type(kind)
    for is_such, layout in _KINDS:
        if is_such(kind):
            if layout == Kind.SIZED_LIST:
                return layout, kind.list_size
            return layout, kind.byte_width if Kind.SIGNED <= layout <= Kind.OPAQUE else 0
    for is_such, layout, width in _OFFSETS:
        if is_such(kind):
            return layout, width
    raise RecordError(f"a column of the type {kind} cannot be shuffled; drop it with `select`")


def columns_of(
    arrays: Sequence[pa.Array],
    length: int,
    descending: Sequence[bool] = (),
    encoded: Sequence[int] = (),
) -> Columns:
    """`encoded` has the indexes of the arrays whose values are keys that are encoded already."""
    layouts: list[tuple[int, ...]] = []
    for index, array in enumerate(arrays):
        nested = _layouts(array, bool(descending and descending[index]))
        layouts += [(Kind.ENCODED, *nested[0][1:])] if index in encoded else nested
    return Columns(layouts, length, arrays)


def _layouts(array: pa.Array, descending: bool) -> list[tuple[int, ...]]:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    kind, width = layout_of(array.type)
    children = []
    if kind == Kind.STRUCT:
        children = [array.field(index) for index in range(array.type.num_fields)]
    elif kind >= Kind.LIST:
        children = [array.values]
    below = [layout for child in children for layout in _layouts(child, False)]
    validity, *rest = (buffer.address if buffer is not None else 0 for buffer in array.buffers())
    offsets, data, *_ = [*rest, 0, 0] if Kind.TEXT <= kind <= Kind.LIST else [0, *rest, 0]
    validity = validity if array.null_count else 0
    return [
        (kind, descending, width, array.offset, 1 + len(below), validity, offsets, data),
        *below,
    ]


def batches_of(table: pa.Table) -> Iterator[pa.RecordBatch]:
    return (batch for batch in table.to_batches() if batch.num_rows)


class RowBuilder:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._types = schema, schema.types
        children = list(map(_builder, self._types))
        self.rows = Builder(Kind.STRUCT, 0, children, sum(map(_null_size, self._types)))

    def finish(self) -> pa.Table:
        """The rows that were added since the last time."""
        arrays = list(map(_array, self._types, self.rows.finish()[-1]))
        return pa.Table.from_arrays(arrays, schema=self._schema)


def _child_types(kind: pa.DataType) -> list[pa.DataType]:
    kind = stored_type(kind)
    return [kind.field(index).type for index in range(kind.num_fields)]


def _builder(kind: pa.DataType) -> Builder:
    return Builder(*layout_of(kind), list(map(_builder, _child_types(kind))))


def _null_size(kind: pa.DataType) -> int:
    layout, width = layout_of(kind)
    below = sum(map(_null_size, _child_types(kind)))
    return {Kind.STRUCT: below, Kind.SIZED_LIST: below * width}.get(layout, width)


def _array(kind: pa.DataType, built: Any) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _array(kind.storage_type, built))
    length, nulls, validity, offsets, data, below = built
    if types.is_null(kind):
        return pa.nulls(length)
    held = [validity, data] if offsets is None else [validity, offsets, data]
    buffers = [None if raw is None else pa.py_buffer(raw) for raw in held[: kind.num_buffers]]
    children = list(map(_array, _child_types(kind), below))
    return pa.Array.from_buffers(kind, length, buffers, nulls, children=children or None)
