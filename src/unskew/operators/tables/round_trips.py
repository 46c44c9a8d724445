"""A column that keeps its name gets back what its trip through a function's format lost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.categories import has_only_categories
from unskew.columns.dtypes import (
    BLANK,
    EXACT_IN_FLOAT,
    Dtype,
    DtypeKind,
    dtype_of,
    field_of,
    kind_of,
)
from unskew.columns.values import is_from_pandas
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import converted, is_bytes, is_list, is_text
from unskew.operators.column_traits import ColumnTrait, ColumnTraits
from unskew.operators.tables.frames import Column


class RoundTrip(NamedTuple):
    """What happened to the columns on their way through a function."""

    format: str
    # False if the results go to a `merge`, whose types must not depend on other keys' values.
    is_last: bool
    # The traits of the function's input, which tell which integers it got as floats or nullable.
    traits: ColumnTraits


def restored(column: Column, old: pa.Field, trip: RoundTrip, states_dtype: bool) -> Column:
    """Gives `column` the type and the dtype of `old`, its namesake in the input, where it can.

    `states_dtype` is true of a pandas column, whose dtype was the function's choice.
    """
    field, values = column
    if types.is_null(field.type) or kind_of(field) == DtypeKind.BLANK:
        if kind_of(old) == DtypeKind.OBJECT or not trip.is_last:
            return column
        return Column(field_of(old.name, old.type, BLANK), pa.nulls(len(values), old.type))
    if field.type != old.type and trip.format != "arrow":
        values = _in_old_type(values, old, trip.format, trip.is_last)
    dtype, old_dtype = dtype_of(field), dtype_of(old)
    had_nulls = old_dtype is None and ColumnTrait(old.name, is_large=False) in trip.traits
    if types.is_floating(field.type) and types.is_integer(values.type):
        dtype = None if had_nulls else Dtype(DtypeKind.FLOAT)
    elif values.type != old.type or (dtype is not None and dtype.is_categorical):
        pass
    elif states_dtype:
        dtype = None if had_nulls and ColumnTrait(old.name, is_large=True) in trip.traits else dtype
    elif old_dtype is not None and suits(old_dtype, values):
        dtype = old_dtype
    elif old_dtype is None and trip.format != "pandas" and kind_of(field) == DtypeKind.PYTHON:
        dtype = None  # the format made them lists, not the function
    return Column(field_of(field.name, values.type, dtype), values)


def suits(dtype: Dtype, values: pa.Array) -> bool:
    if dtype.is_categorical:
        return has_only_categories(values, dtype)
    return dtype.kind not in (DtypeKind.BLANK, DtypeKind.OBJECT, DtypeKind.FLOAT)


def with_whole_floats(cells: Sequence[Any]) -> Sequence[Any]:
    """Makes whole floats integers, if they would otherwise turn a large integer into a float."""
    if not any(
        isinstance(cell, int | np.integer) and abs(int(cell)) > EXACT_IN_FLOAT for cell in cells
    ):
        return cells
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]


def _in_old_type(values: pa.Array, old: pa.Field, format: str, is_last: bool) -> pa.Array:
    """Casts the values to the input's type, unless that would change any of them."""
    kind, new = old.type, values.type
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if format == "numpy" and all(map(types.is_timestamp, (kind, new))) and not new.tz:
        return converted(values, pa.timestamp(new.unit, kind.tz), old.name)
    if isinstance(kind, pa.FixedShapeTensorType) and format == "numpy":
        return _as_tensors(values, kind)
    if types.is_integer(kind) and types.is_floating(new):
        is_candidate = format == "pandas" and is_last and _are_small(values)
    elif isinstance(kind, pa.BaseExtensionType):
        # Where a function gets periods or UUIDs, the numbers or bytes that it gives are its own.
        got_values = is_from_pandas(kind) or (kind == pa.uuid() and format == "numpy")
        got_storage = format == "polars" or not got_values
        is_candidate = got_storage and _is_other_form(kind.storage_type, new, is_inner=True)
    else:
        is_candidate = _is_other_form(kind, new, is_inner=False)
    try:
        cast = converted(values, kind, old.name) if is_candidate else values
        # A narrower float rounds without an error.
        is_same = not types.is_nested(new) or converted(cast, new, old.name).equals(values)
    except RecordError:
        return values
    return cast if is_same else values


def _as_tensors(values: pa.Array, kind: pa.FixedShapeTensorType) -> pa.Array:
    items, shape = values, list[int]()
    while types.is_fixed_size_list(items.type) and not items.null_count:
        items, shape = items.flatten(), [*shape, items.type.list_size]
    is_permuted = kind.permutation and kind.permutation != sorted(kind.permutation)
    if is_permuted or shape != kind.shape or items.type != kind.value_type:
        return values
    return kind.wrap_array(pa.FixedSizeListArray.from_arrays(items, type=kind.storage_type))


def _are_small(floats: pa.Array) -> bool:
    return not (np.abs(floats.to_numpy(zero_copy_only=False)) > EXACT_IN_FLOAT).any()


def _is_other_form(old: pa.DataType, new: pa.DataType, is_inner: bool) -> bool:
    """Python's numbers inside lists and dicts have no width, so they may take the old one."""
    if is_list(old) and is_list(new):
        return _is_other_form(old.value_type, new.value_type, True)
    if types.is_struct(old) and types.is_struct(new):
        pairs = zip(old, new, strict=True)
        return old.names == new.names and all(
            _is_other_form(o.type, n.type, True) for o, n in pairs
        )
    if old == new or types.is_null(new):
        return True
    if is_bytes(new):
        return is_bytes(old) and (is_inner or not types.is_fixed_size_binary(old))
    families = [is_text, types.is_decimal]
    families += [types.is_integer, types.is_floating] if is_inner else []
    return any(is_such(old) and is_such(new) for is_such in families)
