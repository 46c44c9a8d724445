"""A column's values as text, for CSV, JSON and folders' names. Nulls stay null.

Arrow's kernels do the work. They are given Arrow scalars, as Python's would import pandas.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types

from unskew.columns.lazy_imports import pc
from unskew.columns.values import from_storage, is_from_pandas
from unskew.errors import RecordError
from unskew.formats.arrow.buffers import text_array
from unskew.formats.arrow.schemas import is_text

TEXT_BATCH_BYTES = 2 << 20
_USUAL_CELL_BYTES = 8


def has_text_form(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return needs_python_for_text(kind) or has_text_form(kind.storage_type)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    return is_time or is_literal(kind) or is_text(kind)


def as_text(values: pa.Array, column: str) -> pa.Array:
    """Exactly: the text parses back to the same value."""
    kind = values.type
    if _is_uuid(kind):
        return as_text_in_python(values.storage, lambda raw: str(UUID(bytes=raw)))
    if is_from_pandas(kind):
        return as_text_in_python(values.storage, lambda raw: str(from_storage(raw, kind)))
    if isinstance(kind, pa.BaseExtensionType):
        return as_text(values.storage, column)
    if types.is_timestamp(kind) and kind.tz is not None:
        # In UTC, since an offset cannot be written to the second, as old ones need.
        return joined(as_text(values.cast(pa.timestamp(kind.unit)), column), "Z")
    text = (values.cast(pa.float32()) if types.is_float16(kind) else values).cast(pa.string())
    if types.is_floating(kind):
        # Without a point, a column of whole floats would read back as integers.
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, joined(text, ".0"), text) if is_whole.true_count else text
    if types.is_decimal(kind):
        return rewritten_where(text, pc.match_substring(text, "E"), lambda one: f"{Decimal(one):f}")
    if types.is_temporal(kind) and (far := text.filter(pc.starts_with(text, "<"))):
        raise RecordError(f"the column {column!r} cannot be written as text: {far[0].as_py()}")
    return text


def joined(*parts: str | pa.Array) -> pa.Array:
    """Row by row. It is null where any part is."""
    arguments = [text_scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, text_scalar(""))


def filled(text: pa.Array, null: str) -> pa.Array:
    return pc.coalesce(text, text_scalar(null)) if text.null_count else text


def as_bytes(text: pa.Array) -> pa.Buffer:
    """All the values, one after another."""
    _, offsets, data = text.buffers()
    bounds = memoryview(offsets).cast("B")[: 4 * (text.offset + len(text) + 1)].cast("i")
    return data[bounds[text.offset] : bounds[-1]]


def replaced(text: pa.Array, old: str, new: str) -> pa.Array:
    # One search of the whole buffer is far quicker than one for each value, and it seldom finds.
    is_there = len(text) and old.encode() in as_bytes(text).to_pybytes()
    return pc.replace_substring(text, old, new) if is_there else text


def rewritten_where(text: pa.Array, is_wrong: pa.Array, mend: Callable[[str], str]) -> pa.Array:
    if not is_wrong.true_count:
        return text
    texts = text_array([mend(one) for one in text.filter(is_wrong).to_pylist()])
    return pc.replace_with_mask(text, is_wrong, texts)


def as_text_in_python(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    texts = text_array(["" if value is None else spell(value) for value in values.to_pylist()])
    return pc.if_else(values.is_valid(), texts, text_scalar(None))


def text_scalar(text: str | None) -> pa.Scalar:
    return (pa.nulls(1, pa.string()) if text is None else text_array([text]))[0]


def is_literal(kind: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def needs_python_for_text(kind: pa.DataType) -> bool:
    return _is_uuid(kind) or is_from_pandas(kind)


def _is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.uuid"


def text_batches(table: pa.Table) -> list[pa.RecordBatch]:
    """Sized for their text, which for nulls, booleans and long names is far more than they hold."""
    row_bytes = sum(len(name) + _USUAL_CELL_BYTES for name in table.column_names)
    rows = max(1, TEXT_BATCH_BYTES // max(1, row_bytes))
    return [batch for batch in table.combine_chunks().to_batches(rows) if len(batch)]
