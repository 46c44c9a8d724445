"""A categorical column's codes: the index of each value among its categories."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import Dtype
from unskew.columns.lazy_imports import pc
from unskew.columns.values import shown_value
from unskew.errors import RecordError


def codes_of(column: Any, dtype: Dtype, name: str) -> pa.Array:
    """Null for a null. A value that is not among the categories is an error."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    codes = _codes(column, dtype)
    if codes.null_count > column.null_count:
        stray = column.filter(codes.is_null()).drop_null()[0]
        raise RecordError(
            f"the column {name!r} has the value {shown_value(stray)!r:.80}, which is not one of "
            "its categories; add it to them, or give the column a plain type"
        )
    return codes


def has_only_categories(column: Any, dtype: Dtype) -> bool:
    return bool(_codes(column, dtype).null_count == column.null_count)


def _codes(column: Any, dtype: Dtype) -> pa.Array:
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.int32())
    values = getattr(column, "storage", column)
    categories = dtype.categories_as(values.type)
    if types.is_struct(values.type):  # intervals, which Arrow cannot look up whole
        values, categories = (
            _numbered(intervals, categories) for intervals in (values, categories)
        )
    return pc.index_in(values, categories)


def _numbered(intervals: pa.StructArray, categories: pa.StructArray) -> pa.Array:
    ends = zip(intervals.flatten(), categories.flatten(), strict=True)
    left, right = (pc.index_in(end, known).cast(pa.int64()) for end, known in ends)
    return pc.add(pc.multiply(left, len(categories)), right)


def as_dictionary(column: Any, dtype: Dtype, kind: pa.DictionaryType, name: str) -> pa.Array:
    codes, categories = codes_of(column, dtype, name), dtype.categories_as(kind.value_type)
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)


def joined_categories(lists: Sequence[pa.Array], is_ordered: bool) -> pa.Array | None:
    """Those of several chunks or files, or None if they are ordered and disagree on the order."""
    if all(categories.equals(lists[0]) for categories in lists):
        return lists[0]
    if is_ordered:
        # A file that lacks some of the categories must not decide where those go.
        joined = max(lists, key=len)
        codes = (pc.index_in(categories, joined) for categories in lists)
        agree = all(not indexes.null_count and indexes.equals(indexes.sort()) for indexes in codes)
        return joined if agree else None
    return pc.unique(pa.concat_arrays(list(lists)))
