"""A batch of a table as pandas' frames, with the types that pandas would give their rows alone."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

from unskew.columns.categories import codes_of
from unskew.columns.dtypes import Dtype, DtypeKind, dtype_of, kind_of, nullable_name
from unskew.columns.values import (
    contains_type,
    is_from_pandas,
    is_interval,
    python_values,
    with_float_ends,
)
from unskew.formats.arrow.schemas import converted, has_map, is_bytes, is_list, is_text
from unskew.operators.column_traits import ColumnTrait, ColumnTraits
from unskew.operators.tables.arrays import validity_of
from unskew.operators.tables.integer_nulls import are_large, has_no_null_in_numpy

# The values of a column from a start up to a stop, or None if those of the whole batch will do.
Patch = Callable[[int, int], Any]
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def pandas_view(
    table: pa.Table, keys: Collection[str], traits: ColumnTraits | None
) -> Callable[[int, int], pd.DataFrame]:
    """If there are `traits`, they decide the types of integers and bools, not a frame's rows."""
    special: dict[str, Any] = {}
    patches: list[tuple[int, Patch]] = []
    for index, field in enumerate(table.schema):
        column = table.column(index)
        if (values := _as_stored(column, field)) is not None:
            special[field.name] = values
        elif has_no_null_in_numpy(field.type) and traits is not None and field.name not in keys:
            if ColumnTrait(field.name, is_large=False) in traits or column.null_count:
                special[field.name] = _with_nulls(column, ColumnTrait(field.name, True) in traits)
        elif has_no_null_in_numpy(field.type) and column.null_count:
            patches.append((index, _where_null(column.combine_chunks())))
            table = table.set_column(index, field, column.fill_null(pa.scalar(0).cast(field.type)))
        elif is_interval(field.type) and column.null_count:
            special[field.name] = converted(
                column, with_float_ends(field.type), field.name
            ).to_pandas()
        elif types.is_nested(field.type) and _has_inner_null(column.combine_chunks()):
            patches.append((index, _each_alone(column)))
    frame = _frame(table, special)

    def view(start: int, stop: int) -> pd.DataFrame:
        rows = _rows_of(frame, start, stop)
        for index, patch in patches:
            if (values := patch(start, stop)) is not None:
                rows.isetitem(index, values)
        return rows

    return view


def _rows_of(frame: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    """As `reset_index` gives them, which takes twice as long as the slicing does."""
    rows = frame.iloc[start:stop]
    if not _COPIES_ON_WRITE:
        return rows.reset_index(drop=True)
    rows.index = pd.RangeIndex.from_range(range(len(rows)))
    if rows.columns is frame.columns:  # a function may give them a name
        rows.columns = frame.columns.view()
    return rows


def key_values(keys: pa.Table) -> list[tuple[Any, ...]]:
    """Returns each row of `keys` with the values by which pandas would name its group."""
    columns = []
    for field, column in zip(keys.schema, keys.columns, strict=True):
        if has_no_null_in_numpy(field.type) and kind_of(field) is None:
            columns.append([np.nan if key is None else key for key in column.to_pylist()])
        else:
            frame = pandas_view(keys.select([field.name]), (), None)(0, len(keys))
            columns.append(frame[field.name].tolist())
    return list(zip(*columns, strict=True))


def _frame(table: pa.Table, special: dict[str, Any]) -> pd.DataFrame:
    usual = table.drop_columns(list(special))
    frame = usual.to_pandas(use_threads=False, integer_object_nulls=True, ignore_metadata=True)
    if not special:
        return frame
    others = pd.DataFrame({name: _series(values) for name, values in special.items()})
    return pd.concat([frame, others], axis="columns")[table.column_names]


def _series(values: Any) -> pd.Series:
    return pd.Series(values, dtype=values.dtype, copy=False)  # or objects would be taken for text


def _as_stored(column: pa.ChunkedArray, field: pa.Field) -> Any:
    """Converts a column to its stored pandas dtype. Returns None if Arrow's conversion is right."""
    kind, dtype = field.type, dtype_of(field)
    stored = None if dtype is None else dtype.kind
    if dtype is not None and dtype.is_categorical:
        return _categorical(column, field, dtype)
    if stored == DtypeKind.NULLABLE and (name := nullable_name(kind)) is not None:
        return pd.api.types.pandas_dtype(name).__from_arrow__(column)
    is_python = stored in (DtypeKind.OBJECT, DtypeKind.PYTHON, DtypeKind.DICTS)
    if stored == DtypeKind.ARROW or (has_map(kind) and not is_python):  # or it would not come back
        return pd.arrays.ArrowExtensionArray(column)
    is_changed = types.is_nested(kind) and contains_type(kind, _changes_if_nested)
    if is_python or is_changed:
        return np.fromiter(python_values(column, field), object, len(column))
    return None


def _categorical(column: pa.ChunkedArray, field: pa.Field, dtype: Dtype) -> pd.Categorical:
    if is_from_pandas(field.type):
        codes = codes_of(column, dtype, field.name).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, dtype=_categorical_dtype(dtype, field.type))
    known = _categorical_dtype(dtype, None)
    # Unlike Arrow's kernels, an index keeps its hash table from one batch to the next.
    distinct, values = pd.factorize(column.to_pandas(integer_object_nulls=True))
    positions = known.categories.get_indexer(values)
    if (positions < 0).any():
        if known.ordered:
            codes_of(column, dtype, field.name)  # which names the value
        known = pd.CategoricalDtype(known.categories.append(values[positions < 0]))
        positions = known.categories.get_indexer(values)
    return pd.Categorical.from_codes(np.append(positions, -1)[distinct], dtype=known)


@lru_cache(16)
def _categorical_dtype(dtype: Dtype, kind: pa.DataType | None) -> pd.CategoricalDtype:
    categories = pd.Index(dtype.categories_as(kind).to_pandas()).rename(None)
    return pd.CategoricalDtype(categories, dtype.kind == DtypeKind.ORDERED)


def _with_nulls(column: Any, is_large: bool) -> Any:
    if types.is_boolean(column.type):
        return column.to_numpy(zero_copy_only=False).astype(object)
    if is_large:
        return pd.api.types.pandas_dtype(nullable_name(column.type)).__from_arrow__(column)
    return np.array(column.cast(pa.float64(), safe=False))


def _where_null(array: pa.Array) -> Patch:
    nulls, large = (
        np.append(0, flags.cumsum()) for flags in (~validity_of(array), are_large(array))
    )
    usual = _with_nulls(array, is_large=False)

    def patch(start: int, stop: int) -> Any:
        if nulls[start] == nulls[stop]:
            return None
        if large[start] < large[stop]:
            return _with_nulls(array[start:stop], is_large=True).copy()
        return usual[start:stop].copy()

    return patch


def _each_alone(column: pa.ChunkedArray) -> Patch:
    return lambda start, stop: column[start:stop].to_pandas(integer_object_nulls=True)


def _has_inner_null(array: pa.Array) -> bool:
    """If so, Arrow changes the type of all the lists of integers, and not only of that one."""
    if types.is_struct(array.type):
        return any(map(_has_inner_null, array.flatten()))
    if not is_list(array.type):
        return False
    items = array.flatten()
    return bool(items.null_count and has_no_null_in_numpy(items.type)) or _has_inner_null(items)


def _changes_if_nested(kind: pa.DataType) -> bool:
    """Inside a list or a struct, Arrow's conversion drops zones, and makes some times numbers."""
    tests = (has_no_null_in_numpy, types.is_floating, types.is_decimal, types.is_null)
    return not any(test(kind) for test in (*tests, is_text, is_bytes, types.is_nested))
