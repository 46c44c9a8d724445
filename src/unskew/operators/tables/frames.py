"""Turns the columns and the tables of NumPy, pandas, Polars and Arrow into plain Arrow ones."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.categories import joined_categories
from unskew.columns.dtypes import BLANK, Dtype, DtypeKind, field_of, kind_in_pandas, stored_kinds
from unskew.errors import RecordError
from unskew.formats.arrow.column_names import repeated_name
from unskew.formats.arrow.schemas import converted, is_text, plain_type
from unskew.operators.tables.arrays import from_numpy
from unskew.operators.tables.cells import is_of, snapshots
from unskew.operators.tables.type_inference import BAD_VALUES, inferred_array


class Column(NamedTuple):
    field: pa.Field
    values: Any  # an array or a chunked array

    def as_type(self, required: pa.DataType | None) -> "Column":
        if required is None:
            return self
        return Column(
            self.field.with_type(required), converted(self.values, required, self.field.name)
        )


def table_from(columns: Iterable[Column]) -> pa.Table:
    fields, arrays = list[pa.Field](), []
    for field, values in columns:
        fields.append(field)
        arrays.append(values)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def is_column(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    if isinstance(value, list | tuple | range | pa.Array | pa.ChunkedArray):
        return not hasattr(value, "_fields")  # a named tuple is one cell
    return is_pandas_column(value) or is_of(value, "polars", "Series")


def is_pandas_column(value: Any) -> bool:
    is_array = is_of(value, "pandas.api.extensions", "ExtensionArray")
    return is_array or is_of(value, "pandas", "Series", "Index")


class PandasObjects(list[Any]):
    """The cells of a column whose dtype was `object`."""


def copy_of(column: Any) -> Any:
    """Returns a list or an array that later changes to the column do not reach."""
    if is_pandas_column(column):
        wraps_numpy = type(column) is sys.modules["pandas"].arrays.NumpyExtensionArray
        if not isinstance(column.dtype, np.dtype) and not wraps_numpy:
            return getattr(column, "array", column).copy()
        column = column.to_numpy()
        if column.dtype.kind == "O":
            return PandasObjects(snapshots(column.tolist()))
    if isinstance(column, np.ndarray):
        return snapshots(column.tolist()) if column.dtype.kind == "O" else column.copy()
    return snapshots(column) if isinstance(column, list | tuple | range) else column


def column_of(values: Any, name: str, required: pa.DataType | None, nan_is_null: bool) -> Column:
    """Converts what `copy_of` returns to Arrow, and to the `required` type if there is one."""
    if isinstance(values, list | tuple):
        return _of_cells(values, name, required, nan_is_null)
    try:
        if isinstance(values, np.ndarray):
            column = _plain(from_numpy(values, nan_is_null), name, nan_is_null)
        elif is_of(values, "polars", "Series"):
            _require_no_objects({name: values.dtype})
            column = _of_arrow(values.to_arrow(), name)
        elif is_pandas_column(values):
            column = _of_pandas(values, name)
        else:
            column = _of_arrow(values, name)
    except BAD_VALUES as error:
        raise RecordError(f"the column {name!r} cannot become part of a table: {error}") from None
    return column.as_type(required)


def _plain(array: pa.Array, name: str, nan_is_null: bool) -> Column:
    is_blank = nan_is_null and types.is_floating(array.type) and array.null_count == len(array)
    return Column(field_of(name, array.type, BLANK if is_blank else None), array)


def _of_cells(cells: Sequence[Any], name: str, required: Any, nan_is_null: bool) -> Column:
    array = inferred_array(cells, name, required, nan_is_null)
    if types.is_nested(array.type):
        has_arrays = any(isinstance(cell, np.ndarray) for cell in cells)
        kind = DtypeKind.ARRAYS if has_arrays else DtypeKind.PYTHON
        return Column(field_of(name, array.type, Dtype(kind)), array)
    if is_text(array.type) and isinstance(cells, PandasObjects):
        return Column(field_of(name, array.type, Dtype(DtypeKind.PYTHON)), array)
    return _plain(array, name, nan_is_null)


def _of_pandas(values: Any, name: str) -> Column:
    kind = kind_in_pandas(values.dtype)
    if kind not in (DtypeKind.CATEGORY, DtypeKind.ORDERED):
        return _of_arrow(pa.array(values, from_pandas=True), name, kind)
    categories = column_of(copy_of(values.categories), name, None, True).values
    if isinstance(categories, pa.ChunkedArray):
        categories = categories.combine_chunks()
    codes = from_numpy(np.ma.masked_less(values.codes, 0))
    dtype = Dtype.categorical(categories, values.ordered)
    return Column(field_of(name, categories.type, dtype), categories.take(codes))


def _of_arrow(array: Any, name: str, kind: DtypeKind | None = None) -> Column:
    plain, dtype = plain_type(array.type), None if kind is None else Dtype(kind)
    if types.is_dictionary(array.type):
        is_ordered, chunks = array.type.ordered, getattr(array, "chunks", [array])
        lists = [converted(chunk.dictionary, plain, name).drop_null() for chunk in chunks]
        dtype = None
        if lists and (is_ordered or kind == DtypeKind.CATEGORY):
            if (categories := joined_categories(lists, is_ordered)) is None:
                raise disordered_categories(name)
            dtype = Dtype.categorical(categories, is_ordered)
    return Column(field_of(name, plain, dtype), converted(array, plain, name))


def disordered_categories(name: str) -> RecordError:
    return RecordError(
        f"the chunks of the column {name!r} order their categories differently; "
        "give them one list of categories"
    )


def table_of(given: Any) -> pa.Table | None:
    """Converts a Polars frame, or any table with Arrow's interface. Otherwise returns None."""
    if isinstance(given, pa.Table):
        return given
    if is_of(given, "polars", "DataFrame"):
        _require_no_objects(given.schema)
        try:
            return given.to_arrow()
        except pa.ArrowInvalid as error:
            raise RecordError(f"a frame has a type that Arrow lacks ({error}); cast it") from None
    if isinstance(given, pa.RecordBatch):
        return pa.Table.from_batches([given])
    if is_column(given) or not hasattr(given, "__arrow_c_stream__"):
        return None
    return pa.RecordBatchReader.from_stream(given).read_all()


def plain_columns(table: pa.Table) -> list[Column]:
    require_distinct(names := table.column_names)
    kinds, pairs = stored_kinds(table.schema), zip(table.columns, names, strict=True)
    return [_of_arrow(column, name, kinds.get(name)) for column, name in pairs]


def _require_no_objects(kinds: Mapping[str, Any]) -> None:
    """Polars would hand over their addresses in memory."""
    for name, kind in kinds.items():
        if kind == sys.modules["polars"].Object:
            raise RecordError(f"the column {name!r} has Python objects; give it a type of Polars")


def require_distinct(names: Collection[str]) -> None:
    if len(set(names)) < len(names):
        raise RecordError(f"a table has the column {repeated_name(names)!r} twice; rename one")
