"""Makes a column of Python's values, or a table of a frame. No value is silently changed."""

import pickle
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.formats.tables.schemas import (
    conformed,
    converted,
    plain_schema,
    plain_type,
    repeated_name,
    require_common_type,
)
from unskew.operators.tables.arrays import from_numpy, taken

_NONE = type(None)
_NUMPY_NUMBERS = {kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biufmM"}
# Values of these types are one cell each, and cannot change after they were given.
SCALARS = frozenset(
    {_NONE, bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, np.str_}
    | _NUMPY_NUMBERS
)
_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}
_BAD_VALUES = (pa.ArrowException, OverflowError, TypeError, ValueError)


def snapshot(value: Any) -> Any:
    if type(value) in SCALARS or isinstance(value, pa.Scalar):
        return value
    try:
        return pickle.loads(pickle.dumps(value, 5))
    except Exception:
        raise RecordError(f"a table cannot hold the {type(value).__name__} {value!r:.80}") from None


def column_of(values: Sequence[Any], name: str, wanted: pa.DataType | None) -> pa.Array:
    """The type is the same however the values are divided among calls and then unified."""
    try:
        if wanted is not None and (types.is_nested(wanted) or wanted == pa.uint64()):
            return _typed(values, name, wanted)
        column = _inferred(values, name, wanted)
    except _BAD_VALUES as error:
        hint = "; name its type in `schema`" if wanted is None else f" as {wanted}"
        raise RecordError(f"the column {name!r} cannot hold its values ({error}){hint}") from None
    return column if wanted is None else converted(column, wanted, name)


def _typed(values: Sequence[Any], name: str, wanted: pa.DataType) -> pa.Array:
    """A cast checks more than a typed `pa.array`, but maps and the largest numbers have none."""
    try:
        inferred = _inferred(values, name, None)
        inferred[:0].cast(wanted)
    except (*_BAD_VALUES, RecordError):
        return pa.array(values, wanted)
    return converted(inferred, wanted, name)


def _inferred(values: Sequence[Any], name: str, wanted: pa.DataType | None) -> pa.Array:
    kinds = set(map(type, values))
    if len(kinds) == 1 and (kinds <= _NUMPY_NUMBERS or kinds <= _DTYPES.keys()):
        return from_numpy(np.array(values, _DTYPES.get(kinds.pop())))
    if kinds <= {_NONE}:
        return pa.nulls(len(values))
    if len(kinds - {_NONE}) == 1 and kinds <= {_NONE, bool, int, float, str, bytes, date}:
        return pa.array(values)
    # Left to itself, Arrow would take a datetime for a date, text for bytes and so on.
    rows_by_kind: dict[Any, list[int]] = {}
    for row, value in enumerate(values):
        rows_by_kind.setdefault(_kind_of(value), []).append(row)
    arrays = [_alike([values[row] for row in rows], name) for rows in rows_by_kind.values()]
    common = wanted
    if common is None:
        common = pa.null()
        for array in arrays:
            common = require_common_type(name, common, array.type)
    column = pa.concat_arrays([converted(array, common, name) for array in arrays])
    if len(arrays) == 1:
        return column
    return taken(column, np.argsort(np.concatenate(list(rows_by_kind.values()))))


def _kind_of(value: Any) -> Any:
    if isinstance(value, datetime | time):
        return type(value), repr(value.tzinfo)  # some libraries' zones have no hash
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape[1:]
    return value.type if isinstance(value, pa.Scalar) else type(value)


def _alike(values: list[Any], name: str) -> pa.Array:
    first = values[0]
    pandas = sys.modules.get("pandas")
    if first is None or (pandas and (first is pandas.NA or first is pandas.NaT)):
        return pa.nulls(len(values))
    if type(first) in _NUMPY_NUMBERS or type(first) in _DTYPES:
        return _inferred(values, name, None)
    if isinstance(first, time) and first.tzinfo is not None:
        raise ValueError("Arrow has no time of day with a zone")
    if pandas and isinstance(first, pandas.Timestamp | pandas.Timedelta):
        return pa.array(pandas.Series(values))  # which keeps nanoseconds
    if isinstance(first, dict):
        names = list(dict.fromkeys(key for value in values for key in value))
        fields = [_inferred([v.get(key) for v in values], f"{name}.{key}", None) for key in names]
        return pa.StructArray.from_arrays(fields, names) if names else pa.array(values)
    if isinstance(first, list | tuple | np.ndarray):
        if isinstance(first, np.ndarray) and first.dtype != object:
            joined = np.ma.concatenate if np.ma.isMaskedArray(first) else np.concatenate
            items = from_numpy(joined(values))
        else:
            items = _inferred([item for value in values for item in value], name, None)
        ends = np.cumsum([0, *map(len, values)]).astype(np.int32)
        return pa.ListArray.from_arrays(from_numpy(ends), items)
    array = pa.array(values)
    if isinstance(first, Decimal) and array.type.precision < 38:
        return array.cast(pa.decimal128(38, array.type.scale))  # not by the largest value here
    return converted(array, plain_type(array.type), name)


def is_column(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    is_listed = isinstance(value, list | tuple | range | pa.Array | pa.ChunkedArray)
    return is_listed or _is_pandas_column(value) or _is_of(value, "polars", "Series")


def _is_pandas_column(value: Any) -> bool:
    is_array = _is_of(value, "pandas.api.extensions", "ExtensionArray")
    return is_array or _is_of(value, "pandas", "Series", "Index")


def array_of(column: Any, name: str, wanted: pa.DataType | None) -> Any:
    """An array or a chunked array that later changes to the column do not reach."""
    if isinstance(column, list | tuple | range):
        return column_of(column, name, wanted)
    if isinstance(column, np.ndarray) and column.dtype.kind == "O" and column.ndim == 1:
        return column_of(column.tolist(), name, wanted)
    try:
        if isinstance(column, np.ndarray):
            array = from_numpy(column.copy())
        elif _is_of(column, "polars", "Series"):
            _require_no_objects({name: column.dtype})
            array = column.to_arrow()
        elif not _is_pandas_column(column):
            array = column
        elif column.dtype == object:
            return column_of(column.to_numpy(object, na_value=None).tolist(), name, wanted)
        else:
            array = pa.array(column.copy(), from_pandas=True)
    except _BAD_VALUES as error:
        raise RecordError(f"the column {name!r} cannot become part of a table: {error}") from None
    return converted(array, plain_type(array.type) if wanted is None else wanted, name)


def frame_columns(frame: Any) -> dict[str, Any] | None:
    """Those of a pandas frame, after any named levels of its index."""
    if not _is_of(frame, "pandas", "DataFrame"):
        return None
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(str(name), frame.index.get_level_values(name)) for name in named]
    columns += [(str(name), column) for name, column in frame.items()]
    _require_distinct([name for name, _ in columns])
    return dict(columns)


def table_of(given: Any) -> pa.Table | None:
    """With a plain schema, if it is a table, a frame or anything else with Arrow's interface."""
    if (columns := frame_columns(given)) is not None:
        arrays = [array_of(column, name, None) for name, column in columns.items()]
        return pa.Table.from_arrays(arrays, list(columns))
    if _is_of(given, "polars", "DataFrame"):
        _require_no_objects(given.schema)
        try:
            given = given.to_arrow()
        except pa.ArrowInvalid as error:
            raise RecordError(f"a frame has a type that Arrow lacks ({error}); cast it") from None
    elif isinstance(given, pa.RecordBatch):
        given = pa.Table.from_batches([given])
    elif not isinstance(given, pa.Table):
        if is_column(given) or not hasattr(given, "__arrow_c_stream__"):
            return None
        given = pa.RecordBatchReader.from_stream(given).read_all()
    _require_distinct(given.column_names)
    return conformed(given, plain_schema(given.schema)).replace_schema_metadata()


def _require_no_objects(kinds: Mapping[str, Any]) -> None:
    """Polars would hand over their addresses in memory."""
    for name, kind in kinds.items():
        if kind == sys.modules["polars"].Object:
            raise RecordError(f"the column {name!r} has Python objects; give it a type of Polars")


def _require_distinct(names: Sequence[str]) -> None:
    if (name := repeated_name(names)) is not None:
        raise RecordError(f"a table has the column {name!r} twice; rename one")


def _is_of(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))
