"""A column's values as Python's, with pandas' periods and intervals and with unpickled objects."""

import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.errors import RecordError

_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"
_EXTENSION_KEY = b"ARROW:extension:name"


def is_period(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ExtensionType) and kind.extension_name == _PERIOD


def is_interval(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ExtensionType) and kind.extension_name == _INTERVAL


def is_from_pandas(kind: pa.DataType) -> bool:
    return is_period(kind) or is_interval(kind)


def contains_type(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Whether it, or any type nested in it, passes the test."""
    return test(kind) or any(
        contains_type(kind.field(i).type, test) for i in range(kind.num_fields)
    )


def has_pandas_type(kind: pa.DataType) -> bool:
    return contains_type(kind, is_from_pandas)


def with_float_ends(kind: pa.ExtensionType) -> pa.ExtensionType:
    """pandas makes garbage of a null among intervals of integers."""
    return type(kind)(pa.float64(), kind.closed) if pa.types.is_integer(kind.subtype) else kind


def register_pandas_types(schema: pa.Schema) -> bool:
    """Arrow reads a period as a bare count until then. Returns whether to read the schema again."""
    names = ((field.metadata or {}).get(_EXTENSION_KEY, b"").decode() for field in schema)
    if not any(name in (_PERIOD, _INTERVAL) for name in names) or find_spec("pandas") is None:
        return False
    import_module("pandas.core.arrays.arrow.extension_types")
    return True


def python_values(column: Any, field: pa.Field) -> list[Any]:
    try:
        values = _listed(column, kind_of(field) == DtypeKind.DICTS)
    except (ValueError, OverflowError) as error:
        raise RecordError(
            f"the column {field.name!r} has a {column.type} that Python's values cannot hold: "
            f"{error}"
        ) from None
    return _unpickled(values, field.name) if kind_of(field) == DtypeKind.OBJECT else values


def _listed(column: Any, has_dicts: bool) -> list[Any]:
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict" if has_dicts else None)
    if has_pandas_type(column.type):
        return [_with_pandas_values(value, column.type) for value in values]
    return values


def _with_pandas_values(value: Any, kind: pa.DataType) -> Any:
    if value is None or not has_pandas_type(kind):
        return value
    if is_from_pandas(kind):
        return from_storage(value, kind)
    if pa.types.is_struct(kind):
        return {field.name: _with_pandas_values(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        kinds = kind.key_type, kind.item_type
        return [tuple(map(_with_pandas_values, pair, kinds)) for pair in value]
    return [_with_pandas_values(item, kind.value_type) for item in value]


def from_storage(value: Any, kind: pa.ExtensionType) -> Any:
    """A period from its count, or an interval from its ends."""
    pandas = sys.modules["pandas"]  # which defines the type
    if is_period(kind):
        return pandas.Period(ordinal=value, freq=kind.freq)
    ends = value["left"], value["right"]
    if pa.types.is_temporal(kind.subtype):
        ends = tuple(pandas.array(ends))
    return pandas.Interval(*ends, kind.closed)


def _unpickled(pickles: list[bytes | None], name: str) -> list[Any]:
    try:
        return [None if pickled is None else pickle.loads(pickled) for pickled in pickles]
    except Exception as error:
        raise RecordError(
            f"the column {name!r} has a value that cannot be unpickled: "
            f"{type(error).__name__}: {error}"
        ) from None


def shown_value(scalar: pa.Scalar) -> Any:
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # a time that Python's cannot hold
        return scalar.value if hasattr(scalar, "value") else scalar.as_buffer().to_pybytes()
    is_stored = value is not None and is_from_pandas(scalar.type)
    return from_storage(value, scalar.type) if is_stored else value


def longest_in(texts: pa.Array) -> int:
    """The bytes of its longest text or binary value."""
    if not len(texts):
        return 0
    is_large = types.is_large_string(texts.type) or types.is_large_binary(texts.type)
    offsets = np.frombuffer(texts.buffers()[1], np.int64 if is_large else np.int32)
    return int(np.diff(offsets[texts.offset :][: len(texts) + 1]).max())
