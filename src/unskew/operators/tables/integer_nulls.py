"""Which columns of integers and bools have nulls, since NumPy's types cannot hold those."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import EXACT_IN_FLOAT
from unskew.formats.arrow.buffers import Numbers, numbers_of
from unskew.operators.column_traits import ColumnTrait
from unskew.operators.tables.arrays import validity_of


def has_no_null_in_numpy(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_boolean(kind))


def traits_of(table: pa.Table) -> Iterator[ColumnTrait]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if has_no_null_in_numpy(column.type):
            if column.null_count:
                yield ColumnTrait(name, is_large=False)
            if any(are_large(chunk).any() for chunk in column.chunks):
                yield ColumnTrait(name, is_large=True)


def are_large(array: pa.Array) -> Numbers:
    if array.type.bit_width < 64 or not len(array):
        return np.zeros(len(array), bool)
    numbers = numbers_of(array, np.int64 if types.is_signed_integer(array.type) else np.uint64)
    is_large: Numbers = (numbers > EXACT_IN_FLOAT) | (numbers < -EXACT_IN_FLOAT)
    return is_large & validity_of(array) if array.null_count else is_large
