"""The `schema` that a user declares for a function's results or for an output."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import OBJECT, Dtype, DtypeKind, dtype_of, field_of, object_field
from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.column_names import repeated_name
from unskew.formats.arrow.schemas import as_type
from unskew.lazy import LazyModule
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.frames import column_of, copy_of

if TYPE_CHECKING:
    import pandas
else:
    pandas = LazyModule("pandas")

# Arrow's type says that there is an order, but not which.
_UNKNOWN_ORDER = Dtype(DtypeKind.ORDERED)


def as_schema(given: Any) -> pa.Schema:
    """Accepts an Arrow schema, or names with their types."""
    try:
        if hasattr(given, "__arrow_c_schema__"):
            given = list(given if isinstance(given, pa.Schema) else pa.schema(given))
        is_mapping = isinstance(given, Mapping) or is_of(given, "pandas", "Series")
        items = given.items() if is_mapping else given
        fields = [
            _of_field(item) if isinstance(item, pa.Field) else _field(*item) for item in items
        ]
    except ConfigError:
        raise
    except (TypeError, ValueError):
        fields = []
    if not fields:
        raise ConfigError(f"schema is {given!r:.80}; give a pyarrow.Schema, or a dict of types")
    if (repeated := repeated_name(field.name for field in fields)) is not None:
        raise ConfigError(f"schema has the column {repeated!r} twice")
    return pa.schema(fields)


def _of_field(given: pa.Field) -> pa.Field:
    """A data set's own `schema` has the categories of an ordered column, and marks objects."""
    field, dtype = _field(given.name, given.type), dtype_of(given)
    is_known = dtype is not None and dtype.kind == DtypeKind.ORDERED
    if dtype == OBJECT:
        return object_field(field.name)
    return field_of(field.name, field.type, dtype) if is_known else field


def _field(name: str, given: Any) -> pa.Field:
    if given is object or (isinstance(given, str) and given == "object"):
        return object_field(name)
    if is_of(given, "pandas.api.extensions", "ExtensionDtype"):
        return _of_pandas(name, given)
    is_ordered = isinstance(given, pa.DataType) and types.is_dictionary(given) and given.ordered
    kind = as_type(given, f"the column {name!r}")
    return field_of(name, kind, _UNKNOWN_ORDER if is_ordered else None)


def _of_pandas(name: str, dtype: Any) -> pa.Field:
    try:
        field = column_of(copy_of(pandas.array([], dtype)), name, None, True).field
    except RecordError as error:
        raise ConfigError(f"schema: {error}") from None
    if types.is_null(field.type):
        raise ConfigError(f"schema: the column {name!r} is {dtype}; give its categories too")
    return field


def with_orders(schema: pa.Schema, given: pa.Schema | None = None) -> pa.Schema:
    """An ordered dictionary gets the categories of its namesake among the `given` columns."""
    known = {field.name: dtype_of(field) for field in given or ()}
    for index, field in enumerate(schema):
        if dtype_of(field) == _UNKNOWN_ORDER:
            if (dtype := known.get(field.name)) is None or dtype.kind != DtypeKind.ORDERED:
                raise ConfigError(
                    f"schema says that the column {field.name!r} is ordered, but not how; declare "
                    "it as pandas.CategoricalDtype([...], ordered=True), or as a plain type"
                )
            schema = schema.set(index, field_of(field.name, field.type, dtype))
    return schema
