"""Some columns of a table as its key."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from unskew.columns.categories import codes_of
from unskew.columns.dtypes import Dtype, DtypeKind, dtype_of
from unskew.columns.values import from_storage, is_interval, is_period, shown_value
from unskew.errors import RecordError
from unskew.shuffle.keys import KeyTag, encode
from unskew.shuffle.tables.cells import Columns, Kind
from unskew.shuffle.tables.layouts import columns_of, layout_of, stored_type

_INVERTED = bytes(range(255, -1, -1))
_SIGN = 1 << 63


def require_key_type(name: str, kind: pa.DataType, named_by: str) -> None:
    if (types.is_nested(stored_type(kind)) and not is_interval(kind)) or types.is_interval(kind):
        raise RecordError(
            f"{named_by} cannot compare the column {name!r}, which is {kind}; "
            "use columns of numbers, text, bytes, dates or times"
        )


class KeyColumns:
    """Each is compared as one of `as_types`, where None is by the exact value of any number.

    A column in `ranked` is compared by its rank among those categories, and an interval by its
    two ends.
    """

    def __init__(
        self,
        names: Sequence[str],
        as_types: Sequence[pa.DataType | None],
        descending: Sequence[bool] = (),
        ranked: Mapping[str, Dtype] | None = None,
    ) -> None:
        self.names, self._ranked = list(names), ranked or {}
        self._types = [pa.float32() if kind == pa.float16() else kind for kind in as_types]
        self._descending = list(descending) or [False] * len(names)

    @classmethod
    def of(cls, schema: pa.Schema, names: Sequence[str]) -> "KeyColumns":
        return cls(names, [schema.field(name).type for name in names])

    @classmethod
    def in_order(cls, fields: Sequence[pa.Field], descending: Sequence[bool]) -> "KeyColumns":
        """For a sort, in which ordered categories keep their order."""
        found = ((field.name, dtype_of(field)) for field in fields)
        ranked = {name: dtype for name, dtype in found if dtype and dtype.kind == DtypeKind.ORDERED}
        return cls([f.name for f in fields], [f.type for f in fields], descending, ranked)

    def view(self, batch: pa.RecordBatch) -> Columns:
        arrays, directions, encoded = list[pa.Array](), list[bool](), list[int]()
        for name, kind, descending in zip(self.names, self._types, self._descending, strict=True):
            encoded += [len(arrays)] if kind is None else []
            if name in self._ranked:
                compared = [codes_of(batch.column(name), self._ranked[name], name)]
            else:
                array = _compared(batch.column(name), kind, name)
                compared = array.storage.flatten() if is_interval(array.type) else [array]
            arrays += compared
            directions += [descending] * len(compared)
        return columns_of(arrays, batch.num_rows, directions, encoded)

    def decode(self, encoded: bytes) -> Any:
        """As a message or a partition function sees it: one value, or a tuple of several."""

        def take(kind: pa.DataType | None, descending: bool) -> Any:
            nonlocal encoded
            if encoded[0] == KeyTag.NONE:
                value, size = None, 1
            else:
                upright = encoded[:1] + encoded[1:].translate(_INVERTED if descending else None)
                value, size = _decoded(upright, kind)
            encoded = encoded[size:]
            return value

        values = []
        for name, kind, descending in zip(self.names, self._types, self._descending, strict=True):
            if name in self._ranked:
                code, categories = take(pa.int32(), descending), self._ranked[name].categories_as
                values.append(None if code is None else shown_value(categories(kind)[code]))
            elif kind is not None and is_interval(kind):
                ends = {end: take(kind.subtype, descending) for end in ("left", "right")}
                values.append(None if ends["left"] is None else from_storage(ends, kind))
            elif (value := take(kind, descending)) is not None and is_period(kind):
                values.append(from_storage(value, kind))
            else:
                values.append(value)
        return values[0] if len(values) == 1 else tuple(values)


def _compared(array: pa.Array, kind: pa.DataType | None, name: str) -> pa.Array:
    if kind is None:
        keys = (None if key is None else encode(key) for key in array.to_pylist())
        return pa.array(keys, pa.large_binary())
    try:
        if is_interval(array.type) and array.type != kind:
            array = array.storage
        return array if array.type == kind else array.cast(kind)
    except pa.ArrowInvalid as error:
        raise RecordError(f"the column {name!r} cannot be compared as {kind}: {error}") from None


def _decoded(encoded: bytes, kind: pa.DataType | None) -> tuple[Any, int]:
    """The first value, and the size of its encoding."""
    layout, width = (Kind.REAL, 8) if kind is None else layout_of(kind)
    if encoded[0] != KeyTag.NUMBER:
        text = (
            encoded[1 : (end := encoded.index(0))].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
        )
        if kind == pa.uuid():
            return UUID(bytes=text), end + 1
        return text.decode("utf-8", "replace") if layout == Kind.TEXT else text, end + 1
    if layout == Kind.SCALED:
        count = bytes([*encoded[width:1:-1], encoded[1] ^ 128])
        scalar = pa.Array.from_buffers(stored_type(kind), 1, [None, pa.py_buffer(count)])[0]
        return shown_value(scalar), 1 + width
    bits = int.from_bytes(encoded[1:9])
    [real] = struct.unpack(">d", (bits ^ (_SIGN if bits & _SIGN else 2 * _SIGN - 1)).to_bytes(8))
    end = encoded.index(0, 9)
    if layout == Kind.REAL:
        return real, end + 1
    whole = int(real) + ((encoded[9] - 64) * 64 + encoded[10] - 64 if end > 9 else 0)
    return bool(whole) if layout == Kind.BITS else whole, end + 1
