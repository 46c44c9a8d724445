"""The aggregate functions: the type of each one's result, the folds it needs, and its last step.

A *fold* turns a group's values into one, and can be applied again to its own results. A mean is not
a fold, so it travels as a sum and a count, which are divided only at the end.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.formats.arrow.buffers import Numbers, numbers_of, wrapped
from unskew.operators.tables.arrays import taken, taken_sparsely, validity_of
from unskew.operators.tables.base import require_comparable
from unskew.shuffle.tables.folds import add_exactly, add_reals, first_rows, least_rows, least_words
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.layouts import batch_of, columns_of

# The folds that each function needs.
FOLDS = {
    "count": ["count"],
    "sum": ["sum"],
    "mean": ["sum", "count"],
    "min": ["min"],
    "max": ["max"],
    "first": ["first"],
    "last": ["last"],
    "var": ["moments"],
    "std": ["moments"],
}
FUNCTIONS = tuple(FOLDS)
_EXACT_FLOATS = 2**52
# A count, a mean and the sum of the squared distances from it, as three floats. Sums of squares
# would fold more simply, but cancel if the mean is large.
_MOMENTS, _MOMENTS_DTYPE = pa.binary(24), np.dtype((np.float64, 3))


class Aggregation(NamedTuple):
    name: str
    column: str | None  # None counts rows
    function: str


def result_field(aggregation: Aggregation, schema: pa.Schema) -> pa.Field:
    name, column, function = aggregation
    if function in ("min", "max"):
        require_comparable(schema.field(column), function)
    elif function not in ("first", "last"):
        return pa.field(name, _result_type(aggregation, schema))
    return schema.field(column).with_name(name).with_nullable(True)


def _result_type(aggregation: Aggregation, schema: pa.Schema) -> pa.DataType:
    _, column, function = aggregation
    if column is None or function == "count":
        return pa.int64()
    kind = schema.field(column).type
    is_whole = types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind)
    if types.is_duration(kind) and function not in ("var", "std"):
        return kind
    if not (is_whole or types.is_floating(kind) or types.is_decimal(kind)):
        raise RecordError(
            f"the column {column!r} is {kind}, which has no {function}; if a text file gave it, "
            "name its type with `types`, and what stands for a null with `nulls`"
        )
    if function != "sum" or types.is_floating(kind):
        return pa.float64()
    if is_whole:
        return pa.uint64() if kind == pa.uint64() else pa.int64()
    return pa.decimal256(76, kind.scale) if kind.precision > 38 else pa.decimal128(38, kind.scale)


class GroupedFolds:
    """Folds columns by group. `groups` has each row's group, numbered from 0 up to `count`."""

    def __init__(self, groups: Numbers, count: int) -> None:
        self._groups, self._count = groups, count
        self._firsts = np.zeros(count, np.int64)
        first_rows(groups, self._firsts)

    def firsts(self, column: pa.ChunkedArray) -> Any:
        return taken_sparsely(column, self._firsts)

    def folded(self, column: pa.ChunkedArray, fold: str, field: pa.Field) -> Any:
        name = field.name
        if fold == "sum":
            return self._sums(column, name)
        if fold == "moments":
            return self._moments(column.combine_chunks())
        if not len(column):
            return pa.nulls(self._count, column.type)
        if fold in ("first", "last"):
            return self._ends(column, fold == "first")
        order = KeyColumns.in_order([field], [fold == "max"])
        if not order.is_one_word:
            whole, rows = pa.record_batch([column.combine_chunks()], [name]), self._firsts.copy()
            least_rows(order.view(whole), self._groups, rows)
            return taken(whole[0], rows)
        ranks, rows, start = np.full(self._count, 2**64 - 1, np.uint64), np.full(self._count, -1), 0
        for chunk in column.chunks:
            keys = order.view(pa.record_batch([chunk], [name]))
            least_words(keys, self._groups[start:], ranks, rows, start)
            start += len(chunk)
        return taken_sparsely(column, np.where(rows < 0, self._firsts, rows))

    def _ends(self, column: pa.ChunkedArray, is_first: bool) -> Any:
        """A group of only nulls gets its first row."""
        rows = np.flatnonzero(validity_of(column))[:: 1 if is_first else -1]
        places = np.full(self._count, len(rows))
        first_rows(self._groups[rows], places)
        found = np.append(rows, 0)[places]
        return taken_sparsely(column, np.where(places < len(rows), found, self._firsts))

    def _moments(self, array: pa.Array) -> pa.Array:
        def summed(values: Numbers) -> Numbers:
            return np.bincount(self._groups, values, self._count)

        if array.type == _MOMENTS:
            counts, means, squares = numbers_of(array, _MOMENTS_DTYPE).T
        else:
            counts, means, squares = validity_of(array), floats_of(array), np.zeros(len(array))
        with np.errstate(all="ignore"):
            divisors = np.maximum(1, count := summed(counts))
            mean = summed(counts * means) / divisors
            # A second pass takes out the rounding, so that equal values have no variance.
            mean += summed(counts * (means - mean[self._groups])) / divisors
            distances = np.where(counts, means - mean[self._groups], 0)
            square = summed(squares + counts * distances**2)
        return wrapped(np.stack([count, mean, square], axis=1).astype(np.float64), _MOMENTS)

    def _sums(self, column: pa.ChunkedArray, name: str) -> pa.Array:
        """Only floats are inexact, so no order of adding can overflow where another would not."""
        is_float = types.is_floating(column.type)
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        sums = np.zeros(self._count) if is_float else np.zeros((self._count, 4), np.uint64)
        has_any, start = np.full(self._count, len(column) > 0 and not column.null_count), 0
        add = add_reals if is_float else add_exactly
        for chunk in column.chunks:
            groups = self._groups[start : (start := start + len(chunk))]
            if add(columns_of(batch_of([chunk])), groups, sums):
                raise RecordError(f"the sum of {name!r} has over 76 digits")
            if column.null_count:
                has_any[groups[validity_of(chunk)]] = True
        scale = column.type.scale if types.is_decimal(column.type) else 0
        return wrapped(sums, pa.float64() if is_float else pa.decimal256(76, scale), has_any)


def floats_of(array: pa.Array) -> Numbers:
    """A column of numbers as floats, with zeros for its nulls."""
    if array.null_count == len(array):
        return np.zeros(len(array))
    floats = numbers_of(array.cast(pa.float64(), safe=False), np.float64)
    return np.where(validity_of(array), floats, 0) if array.null_count else floats


def _spread(function: str, moments: pa.Array) -> pa.Array:
    counts, _, squares = numbers_of(moments, _MOMENTS_DTYPE).T
    variances = squares / np.maximum(1, counts - 1)
    return wrapped(np.sqrt(variances) if function == "std" else variances, valid=counts > 1)


def _sum(kind: pa.DataType, sums: pa.Array) -> pa.Array:
    if sums.type == kind:  # no cast would count the digits
        sums.validate(full=True)
    return sums.cast(pa.int64()).view(kind) if types.is_duration(kind) else sums.cast(kind)


def _mean(kind: pa.DataType, sums: pa.Array, counts: pa.Array) -> pa.Array:
    divisors = np.maximum(1, numbers_of(counts, np.int64))
    means = numbers_of(sums.cast(pa.float64()), np.float64) / divisors
    valid = validity_of(sums)
    if not types.is_duration(kind):
        return wrapped(means, kind, valid)
    is_rough = valid & (np.abs(means) * divisors >= _EXACT_FLOATS)
    units = np.where(valid & ~is_rough, means, 0).round().astype(np.int64)
    for row in np.flatnonzero(is_rough).tolist():
        units[row] = round(Fraction(int(sums[row].as_py()), int(divisors[row])))
    return wrapped(units, kind, valid)


def finished_column(function: str, kind: pa.DataType, folds: Sequence[pa.Array]) -> pa.Array:
    """Makes a function's result, of the type `kind`, from the results of its `FOLDS`."""
    if function == "sum":
        return _sum(kind, *folds)
    if function in ("var", "std"):
        return _spread(function, *folds)
    return _mean(kind, *folds) if function == "mean" else folds[0]
