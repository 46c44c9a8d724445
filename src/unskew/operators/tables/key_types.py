"""The types of key columns that two tables are matched by."""

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import common_dtype, dtype_of, field_of
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import common_type


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def common_key_field(left: pa.Field, right: pa.Field, operation: str) -> pa.Field:
    """Returns a field that can hold either side's keys. Refuses types that are never equal."""
    kinds = left.type, right.type
    if (kind := common_type(*kinds)) is None:
        if not all(is_plain_number(kind) or types.is_decimal(kind) for kind in kinds):
            raise RecordError(
                f"{operation} cannot match {left.name!r}, which is {left.type}, to "
                f"{right.name!r}, which is {right.type}; give them one type"
            )
        kind = _common_number(*kinds)
    return field_of(left.name, kind, common_dtype(dtype_of(left), dtype_of(right)))


def _common_number(*kinds: pa.DataType) -> pa.DataType:
    if any(map(types.is_floating, kinds)):
        return pa.float64()
    if not any(map(types.is_decimal, kinds)):
        return pa.int64()
    return common_type(*(k if types.is_decimal(k) else pa.decimal128(20, 0) for k in kinds))
