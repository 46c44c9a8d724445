"""Some columns of a table as its key."""

import struct
from collections.abc import Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.shuffle.keys import KeyTag, encode
from unskew.shuffle.tables.cells import Columns, Kind
from unskew.shuffle.tables.layouts import columns_of, layout_of, stored_type

_INVERTED = bytes(range(255, -1, -1))
_SIGN = 1 << 63


def require_key_type(name: str, kind: pa.DataType, user: str) -> None:
    if types.is_nested(stored_type(kind)) or types.is_interval(kind):
        raise RecordError(
            f"{user} cannot compare the column {name!r}, which is {kind}; "
            "use columns of numbers, text, bytes, dates or times"
        )


def python_values(column: Any, name: str) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
    except (ValueError, OverflowError) as error:
        raise RecordError(
            f"the column {name!r} has a {column.type} that Python's values cannot hold: {error}"
        ) from None
    return values


def shown_value(scalar: pa.Scalar) -> Any:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):  # a time that Python's cannot hold
        return scalar.value if hasattr(scalar, "value") else scalar.as_buffer().to_pybytes()


class KeyColumns:
    """Each is compared as one of `as_types`, where None is by the exact value of any number."""

    def __init__(
        self,
        names: Sequence[str],
        as_types: Sequence[pa.DataType | None],
        descending: Sequence[bool] = (),
    ) -> None:
        self.names = list(names)
        self._types = [pa.float32() if kind == pa.float16() else kind for kind in as_types]
        self._descending = list(descending) or [False] * len(names)

    @classmethod
    def of(
        cls, schema: pa.Schema, names: Sequence[str], descending: Sequence[bool] = ()
    ) -> "KeyColumns":
        return cls(names, [schema.field(name).type for name in names], descending)

    def view(self, batch: pa.RecordBatch) -> Columns:
        pairs = zip(self.names, self._types, strict=True)
        arrays = [_compared(batch.column(name), kind, name) for name, kind in pairs]
        encoded = [place for place, kind in enumerate(self._types) if kind is None]
        return columns_of(arrays, batch.num_rows, self._descending, encoded)

    def decode(self, encoded: bytes) -> Any:
        """As a message or a partition function sees it: one value, or a tuple of several."""
        values = []
        for kind, descending in zip(self._types, self._descending, strict=True):
            if encoded[0] == KeyTag.NONE:
                value, size = None, 1
            else:
                upright = encoded[:1] + encoded[1:].translate(_INVERTED if descending else None)
                value, size = _decoded(upright, kind)
            values.append(value)
            encoded = encoded[size:]
        return values[0] if len(values) == 1 else tuple(values)


def _compared(array: pa.Array, kind: pa.DataType | None, name: str) -> pa.Array:
    if kind is None:
        keys = (None if key is None else encode(key) for key in array.to_pylist())
        return pa.array(keys, pa.large_binary())
    try:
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
