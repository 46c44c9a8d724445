"""What pandas knows of a column and a plain Arrow type does not say.

The values of every column are plain, so kernels and writers need know nothing of this. The dtype
is in the metadata of the column's field:

    unskew.dtype        a `DtypeKind`
    unskew.categories   of a categorical column, its categories in their order, as Arrow IPC
    unskew.base64       the same in base64, in a table for other tools
"""

import json
import sys
from base64 import b64decode, b64encode
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

_KIND_KEY, _CATEGORIES_KEY, _BASE64_KEY = b"unskew.dtype", b"unskew.categories", b"unskew.base64"
# Past this, a float stands for several integers.
EXACT_IN_FLOAT = 2**53
_NULLABLE_NAMES = ("Int", "UInt", "Float", "boolean", "string")


class DtypeKind(bytes, Enum):
    NULLABLE = b"nullable"  # Int64, boolean, string and the like
    ARROW = b"arrow"  # an ArrowDtype
    PYTHON = b"python"  # text, lists or dicts that were Python's own objects
    DICTS = b"dicts"  # the same, with maps as dicts and not as lists of pairs
    ARRAYS = b"arrays"  # lists that were NumPy's arrays
    # Integers that a function gave as floats. The next function gets floats, which cannot overflow.
    FLOAT = b"float"
    CATEGORY = b"category"
    ORDERED = b"ordered"
    OBJECT = b"object"  # pickles
    # Only nulls, so it goes with any type. pandas makes such a column floats.
    BLANK = b"blank"


class Dtype(NamedTuple):
    kind: DtypeKind
    categories: bytes = b""

    @property
    def is_categorical(self) -> bool:
        return self.kind in (DtypeKind.CATEGORY, DtypeKind.ORDERED)

    @classmethod
    def categorical(cls, categories: pa.Array, is_ordered: bool) -> "Dtype":
        values = getattr(categories, "storage", categories)
        if types.is_string(values.type) or types.is_string_view(values.type):
            values = values.cast(pa.large_string())
        batch, sink = pa.record_batch([values], ["categories"]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return cls(
            DtypeKind.ORDERED if is_ordered else DtypeKind.CATEGORY, sink.getvalue().to_pybytes()
        )

    def categories_as(self, kind: pa.DataType | None = None) -> pa.Array:
        values = _unpacked(self.categories)
        return values if kind is None or values.type == kind else values.cast(kind)


OBJECT, BLANK = Dtype(DtypeKind.OBJECT), Dtype(DtypeKind.BLANK)


@lru_cache(16)
def _unpacked(categories: bytes) -> pa.Array:
    values = pa.ipc.open_stream(categories).read_next_batch().column(0)
    values.validate(full=True)  # they may come from a file
    return values


def dtype_of(field: pa.Field) -> Dtype | None:
    if not (metadata := field.metadata) or _KIND_KEY not in metadata:
        return None
    categories = metadata.get(_CATEGORIES_KEY) or b64decode(metadata.get(_BASE64_KEY, b""))
    return Dtype(DtypeKind(metadata[_KIND_KEY]), categories)


def kind_of(field: pa.Field) -> DtypeKind | None:
    return None if (dtype := dtype_of(field)) is None else dtype.kind


def field_of(name: str, kind: pa.DataType, dtype: Dtype | None = None) -> pa.Field:
    if dtype is None:
        return pa.field(name, kind)
    categories = {_CATEGORIES_KEY: dtype.categories} if dtype.categories else {}
    return pa.field(name, kind, metadata={_KIND_KEY: dtype.kind.value, **categories})


def with_text_metadata(field: pa.Field) -> pa.Field:
    """Polars and the other tools in Rust fail on metadata that is not UTF-8."""
    if (dtype := dtype_of(field)) is None or not dtype.categories:
        return field
    return field.with_metadata(
        {_KIND_KEY: dtype.kind.value, _BASE64_KEY: b64encode(dtype.categories)}
    )


def object_field(name: str) -> pa.Field:
    return field_of(name, pa.large_binary(), OBJECT)


def without_dtypes(table: pa.Table) -> pa.Table:
    if not any(field.metadata for field in table.schema):
        return table
    return pa.Table.from_arrays(table.columns, table.column_names)


def common_dtype(first: Dtype | None, second: Dtype | None) -> Dtype | None:
    """As in `pandas.concat`, categories are kept only if they are the same."""
    if first == second:
        return first
    kinds = [None if dtype is None else dtype.kind for dtype in (first, second)]
    if first and second and first.is_categorical and first.kind == second.kind:
        return first if first.categories_as().equals(second.categories_as()) else None
    for wider in DtypeKind.NULLABLE, DtypeKind.FLOAT:
        if set(kinds) == {wider, None}:
            return Dtype(wider)
    return None


def kind_in_pandas(dtype: Any) -> DtypeKind | None:
    """Of one of pandas' extension dtypes."""
    pandas = sys.modules["pandas"]
    if isinstance(dtype, pandas.CategoricalDtype):
        return DtypeKind.ORDERED if dtype.ordered else DtypeKind.CATEGORY
    if isinstance(dtype, pandas.ArrowDtype):
        return DtypeKind.ARROW
    return DtypeKind.NULLABLE if dtype.na_value is pandas.NA else None


def pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """What pandas left in a table or a Parquet file, if anything."""
    try:
        found = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def stored_kinds(schema: pa.Schema) -> dict[str, DtypeKind]:
    """Of the columns of another tool's table. A dictionary is otherwise only an encoding."""
    kinds: dict[str, DtypeKind] = {}
    for column in pandas_metadata(schema).get("columns") or ():
        name, dtype = column.get("field_name", column.get("name")), str(column.get("numpy_type"))
        if column.get("pandas_type") == "categorical":
            kinds[name] = DtypeKind.CATEGORY
        elif dtype.startswith(_NULLABLE_NAMES):
            kinds[name] = DtypeKind.NULLABLE
        elif dtype.endswith("[pyarrow]"):
            kinds[name] = DtypeKind.ARROW
    for field in schema:
        if types.is_dictionary(field.type) and field.type.ordered:
            kinds[field.name] = DtypeKind.ORDERED
        elif types.is_dictionary(field.type) != (kinds.get(field.name) == DtypeKind.CATEGORY):
            kinds.pop(field.name, None)
    return kinds


def nullable_name(kind: pa.DataType) -> str | None:
    """That of the nullable dtype which pandas has for this type."""
    if types.is_integer(kind):
        return f"{'Int' if types.is_signed_integer(kind) else 'UInt'}{kind.bit_width}"
    if types.is_floating(kind) and kind.bit_width > 16:
        return f"Float{kind.bit_width}"
    if types.is_boolean(kind):
        return "boolean"
    return "string" if types.is_string(kind) or types.is_large_string(kind) else None
