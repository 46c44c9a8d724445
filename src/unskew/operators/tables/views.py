"""A batch of a table in the format of a user's function."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, dtype_of, kind_of, without_dtypes
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import converted, is_text
from unskew.lazy import LazyModule
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.tables.numpy_view import numpy_view

if TYPE_CHECKING:
    import polars

    from unskew.operators.tables import pandas_view
else:
    polars = LazyModule("polars")
    pandas_view = LazyModule("unskew.operators.tables.pandas_view")

# Gives the rows from a start up to a stop. What the function does to them reaches no other rows.
View = Callable[[int, int], Any]


def view_of(
    table: pa.Table, format: str, keys: Collection[str] = (), traits: ColumnTraits | None = None
) -> View:
    """Converts a batch once. If there are `keys`, each range asked for must lie in one group."""
    for index, field in enumerate(table.schema):
        if kind_of(field) == DtypeKind.FLOAT and pa.types.is_integer(field.type):
            floats = converted(table.column(index), pa.float64(), field.name)
            table = table.set_column(index, field.name, floats)
    if format == "numpy":
        return numpy_view(table, keys)
    if format == "pandas":
        return _made(table, format, partial(pandas_view.pandas_view, keys=keys, traits=traits))
    if format == "polars":
        return _made(table, format, _polars_view)
    table = without_dtypes(table).replace_schema_metadata().combine_chunks()
    return lambda start, stop: table.slice(start, stop - start)


def whole_view(
    table: pa.Table, format: str, keys: Collection[str] = (), traits: ColumnTraits | None = None
) -> Any:
    return view_of(table, format, keys, traits)(0, len(table))


def key_tuples(keys: pa.Table, format: str) -> list[tuple[Any, ...]]:
    """Returns each row of `keys`, with the kind of value that a column of this format holds."""
    if format == "pandas":
        return pandas_view.key_values(keys)
    view = view_of(keys, format, keys.column_names)
    if format == "numpy":
        rows = (view(row, row + 1).values() for row in range(len(keys)))
        return [tuple(array[0] for array in arrays) for arrays in rows]
    rows = view(0, len(keys))
    return rows.rows() if format == "polars" else list(zip(*rows.columns, strict=True))


def _made(table: pa.Table, format: str, make: Callable[[pa.Table], View]) -> View:
    """Calls `make` and, if that fails, finds the column to blame."""
    try:
        return make(table)
    except RecordError:
        raise
    except (ValueError, pa.ArrowNotImplementedError) as error:
        if table.num_columns > 1:
            for name in table.column_names:
                _made(table.select([name]), format, make)
            raise
        raise RecordError(
            f"the column {table.field(0).name!r} is {table.field(0).type}, which {format} cannot "
            f"hold ({error}); use the format 'arrow', or drop it with `select`"
        ) from None


def _polars_view(table: pa.Table) -> View:
    enums = {
        field.name: polars.Enum(polars.Series(dtype.categories_as()))
        for field in table.schema
        if (dtype := dtype_of(field)) and dtype.kind == DtypeKind.ORDERED and is_text(field.type)
    }
    try:
        frame = polars.DataFrame(without_dtypes(table))
        frame = frame.cast(enums) if enums else frame
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
        raise ValueError(error) from None
    return lambda start, stop: frame.slice(start, stop - start)
