"""A piece of a table in the format of a user's function. Types never depend on its rows."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.formats.tables.buffers import Numbers, numbers_of
from unskew.operators.tables.arrays import flags_of, validity_of
from unskew.shuffle.tables.keys import python_values

# Gives the rows from a start up to a stop. What the function does to them reaches no other rows.
View = Callable[[int, int], Any]


def view_of(table: pa.Table, format: str, keys: Collection[str] = ()) -> View:
    """If there are `keys`, each stretch that is asked for lies in one group."""
    if format == "numpy":
        return _numpy_view(table, keys)
    if format == "pandas":
        frame = _frame(table, format, _pandas_frame)
        return lambda start, stop: frame.iloc[start:stop].reset_index(drop=True)
    if format == "polars":
        rows = _frame(table, format, _polars_frame)
        return lambda start, stop: rows.slice(start, stop - start)
    table = table.combine_chunks()
    return lambda start, stop: table.slice(start, stop - start)


def whole_view(table: pa.Table, format: str, keys: Collection[str] = ()) -> Any:
    return view_of(table, format, keys)(0, len(table))


def _frame(table: pa.Table, format: str, make: Callable[[pa.Table], Any]) -> Any:
    try:
        return make(table)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        if table.num_columns > 1:
            for name in table.column_names:
                _frame(table.select([name]), format, make)
            raise
        raise RecordError(
            f"the column {table.field(0).name!r} is {table.field(0).type}, which {format} cannot "
            f"hold ({error}); use the format 'arrow', or drop it with `select`"
        ) from None


def _pandas_frame(table: pa.Table) -> Any:
    return table.to_pandas(types_mapper=_pandas_type, use_threads=False)


def _polars_frame(table: pa.Table) -> Any:
    import polars

    try:
        return polars.DataFrame(table)
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
        raise ValueError(error) from None


def _pandas_type(kind: pa.DataType) -> Any:
    import pandas

    if types.is_integer(kind):
        sign = "Int" if types.is_signed_integer(kind) else "UInt"
        return pandas.api.types.pandas_dtype(f"{sign}{kind.bit_width}")
    if types.is_boolean(kind):
        return pandas.BooleanDtype()
    # pandas would turn the integers inside these into floats.
    return pandas.ArrowDtype(kind) if types.is_nested(kind) else None


def _numpy_view(table: pa.Table, keys: Collection[str]) -> View:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    arrays = [(name, _numpy_array(column, name)) for name, column in columns.items()]
    nulls = {
        name: ~validity_of(column)
        for name, column in columns.items()
        if column.null_count
        and (name in keys or types.is_integer(column.type) or types.is_boolean(column.type))
    }

    def plain(start: int, stop: int) -> dict[str, Numbers]:
        return {name: array[start:stop] for name, array in arrays}

    def checked(start: int, stop: int) -> dict[str, Numbers]:
        group = plain(start, stop)
        for name, is_null in nulls.items():
            if name in keys:
                if start < stop and is_null[start]:
                    group[name] = np.full(stop - start, None)
            elif is_null[start:stop].any():
                raise RecordError(
                    f"the column {name!r} is {columns[name].type} and has a null, which NumPy's "
                    "arrays cannot hold; use the format 'arrow', 'pandas' or 'polars', or leave "
                    "the column out with `select`"
                )
        return group

    return checked if nulls else plain


def _numpy_array(column: pa.ChunkedArray, name: str) -> Numbers:
    dtype = _numpy_type(column.type)
    values = np.empty(len(column), dtype)
    start = 0
    for chunk in filter(len, column.chunks):
        own = values[start : (start := start + len(chunk))]
        if dtype.kind == "O":
            own[:] = np.fromiter(python_values(chunk, name), object, len(chunk))
        elif dtype.kind == "b":
            own[:] = flags_of(chunk.buffers()[1], chunk)
        elif types.is_date(chunk.type):
            is_days = types.is_date32(chunk.type)
            own[:] = numbers_of(chunk, "i4" if is_days else "M8[ms]").astype(dtype)
        else:
            own[:] = numbers_of(chunk, dtype)
        if chunk.null_count and dtype.kind in "fmM":
            own[~validity_of(chunk)] = np.nan if dtype.kind == "f" else "NaT"
    return values


def _numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    if types.is_integer(kind):
        return np.dtype(f"{'i' if types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
    if types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if types.is_timestamp(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]")
    return np.dtype(bool if types.is_boolean(kind) else object)
