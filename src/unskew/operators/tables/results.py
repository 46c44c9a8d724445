"""Takes whatever a function gives, as a row or as columns. `docs/reference.md` has the rules."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import object_field
from unskew.columns.values import python_values
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import is_bytes
from unskew.operators.tables import labels
from unskew.operators.tables.cells import (
    SCALARS,
    are_scalars,
    is_of,
    is_scalar,
    named_fields,
    pickled,
    snapshot,
)
from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.frames import (
    Column,
    column_of,
    copy_of,
    is_column,
    plain_columns,
    table_of,
)
from unskew.operators.tables.labels import INDEX, VALUE, Labelled
from unskew.operators.tables.result_buckets import Bucket, Buckets, PolarsBucket, TableBucket
from unskew.shuffle.lazy_results import UNRUN_TYPES, unrun_error

# Starts the shape of a row that was a Series, whose key columns are not its own.
_SERIES = object()
# What Arrow's sums, means and counts give cannot change either.
_CELLS = SCALARS | {pa.Int64Scalar, pa.UInt64Scalar, pa.DoubleScalar, pa.BooleanScalar}
_are_cells = _CELLS.issuperset
_are_texts, _are_plain = {str}.issuperset, (SCALARS | {np.ndarray}).issuperset


class Results(Buckets):
    """Sorts a function's results into buckets.

    With `by_type`, values of different types go to different buckets, so that the types of one
    group's results do not depend on the other groups.
    """

    def __init__(self, expected: Expectation, by_type: bool = False) -> None:
        super().__init__(expected)
        self._by_type, self._objects = by_type, expected.objects
        self._is_pandas = expected.format == "pandas"

    def add(self, result: Any, group: int = 0) -> Iterator[Any] | None:
        """Adds one result. An iterator is returned instead, for the caller to add what it yields.

        The caller can then empty the buckets between two of those items.
        """
        kind = type(result)
        if kind is dict and _are_cells(map(type, values := tuple(result.values()))):
            # The commonest result. Buckets that go by type have other shapes.
            if (bucket := self._buckets.get(tuple(result))) is not None and not self._objects:
                self._append(bucket, values, group, 1)
            else:
                self._add_row(result, self._cells(result) if self._objects else values, group)
        elif result is None:
            pass
        elif kind in _CELLS and not self._objects:
            self._add_row({self._unnamed(): result}, (result,), group)
        elif kind is dict:
            self._add_dict(result, group)
        elif is_of(result, "pandas", "Series") and not self._objects:
            self._add_series(result, group)
        elif isinstance(result, Mapping):
            self._add_dict(result, group)
        elif kind is list and result and type(result[0]) is dict:
            self._add_list(result, group)
        elif isinstance(result, Iterator) and not hasattr(result, "__arrow_c_stream__"):
            return result
        else:
            self._add_other(result, group)
        return None

    def add_yielded(self, result: Any, group: int = 0) -> None:
        for inner in self.add(result, group) or ():
            self.add_yielded(inner, group)

    def add_record(self, record: Any, group: int = 0) -> None:
        if not isinstance(record, Mapping) or not record:
            if is_of(record, "pandas", "DataFrame") or is_of(record, "pandas", "Series"):
                raise RecordError(
                    f"a table's records are dicts, but one is a {type(record).__name__}; return it "
                    "from map_groups or map_batches, or give the result of collect to pandas.concat"
                )
            raise RecordError(
                f"{self._expected.role} needs a table, whose records are dicts with at least one "
                f"column, but got the {type(record).__name__} {record!r:.80}"
            )
        values = tuple(record.values())
        is_plain = not self._objects and are_scalars(map(type, values))
        self._add_row(record, values if is_plain else self._cells(record), group)

    def _add_other(self, result: Any, group: int) -> None:
        if is_of(result, "pandas", "DataFrame"):
            return self._add_frame(result, group)
        if is_of(result, "polars", "DataFrame") and self._add_flat_polars(result, group):
            return None
        if (table := table_of(result)) is not None:
            return self._add_table(table, group)
        is_list = isinstance(result, list)
        has_records = is_list and (not result or isinstance(result[0], Mapping))
        if is_scalar(result) or (VALUE in self._objects and not has_records):
            return self._add_row(row := {self._unnamed(): result}, self._cells(row), group)
        if is_of(result, "pandas", "Series"):
            return self._add_series(result, group)
        if (fields := named_fields(result)) is not None:
            return self.add_record(fields, group)
        if is_list and not any(map(is_scalar, result[:1])):
            return self._add_list(result, group)
        if isinstance(result, tuple) or not (is_column(result) or isinstance(result, np.ndarray)):
            raise self._refusal(result)
        is_named = is_of(result, "polars", "Series") and result.name
        return self._add_dict({result.name if is_named else self._unnamed(): result}, group)

    def _add_list(self, items: list[Any], group: int) -> None:
        for item in items:
            if isinstance(item, Mapping):
                self.add_record(item, group)
            elif is_scalar(item) or (is_column(item) and not is_of(item, "pandas", "Series")):
                raise self._refusal(items)
            else:
                self._add_other(item, group)

    def _unnamed(self) -> str:
        if VALUE in self._expected.keys:
            raise RecordError(
                f"{self._expected.role} gave a result with no name, whose column {VALUE!r} would "
                "replace the key; name it, as in {'total': result}"
            )
        return VALUE

    def _refusal(self, result: Any) -> RecordError:
        role = self._expected.role
        if isinstance(result, UNRUN_TYPES):
            return unrun_error(f"{role} gave", result)
        return RecordError(
            f"{role} gave the {type(result).__name__} {result!r:.80}; it must give a table, a "
            "frame, a Series, a scalar, a list of scalars or of dicts, a dict of columns, or None. "
            "For several values, give a dict that names them. For any other object, give "
            "{'model': it} with schema={'model': object}"
        )

    def _add_table(self, table: pa.Table, group: int) -> None:
        # As bytes, since an extension type of the user's has no hash.
        shape = pa.Table, table.schema.serialize().to_pybytes(), not len(table)
        if (bucket := self._buckets.get(shape)) is None:
            names = table.column_names
            # Each table's categories are its own.
            if self._objects or not names or any(map(types.is_dictionary, table.schema.types)):
                columns = {column.field.name: column for column in plain_columns(table)}
                return self._add_columns(columns, group, False)
            self._expected.require_names(names)
            bucket = self._buckets[shape] = TableBucket(names)
        return self._append(bucket, table, group, len(table))

    def _add_flat_polars(self, frame: Any, group: int) -> bool:
        """Keeps a frame unconverted if its types allow that, and returns whether they do."""
        names, kinds = frame.columns, frame.dtypes
        shape = PolarsBucket, *names, *kinds, not frame.height
        if (bucket := self._buckets.get(shape)) is None:
            if self._objects or not names or not all(map(_is_flat_in_polars, kinds)):
                return False
            self._expected.require_names(names)
            bucket = self._buckets[shape] = PolarsBucket(names)
        self._append(bucket, frame.clone(), group, frame.height)
        return True

    def _add_frame(self, frame: Any, group: int) -> None:
        declared = self._expected.declared if self._expected.is_last else None
        names = [] if declared is None else declared.names
        is_numbered = len(names) == len(frame.columns) and frame.columns.inferred_type == "integer"
        if is_numbered and not set(map(str, frame.columns)) & set(names):
            frame = frame.set_axis(names, axis="columns")  # by position, as in Spark
        self._add_labelled(labels.of_frame(frame), group)

    def _add_series(self, series: Any, group: int) -> None:
        if not labels.is_row(series):
            labelled = labels.of_series(series, self._expected.keys)
            if series.name is None and VALUE in labelled.columns:
                self._unnamed()
            is_nothing = not len(series) and series.name is None
            return None if is_nothing else self._add_labelled(labelled, group)
        names, dtype = labels.labels_of(series.index), series.dtype
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        cells = series.to_numpy() if is_plain else series.array  # which keeps a number's width
        if is_plain and not self._objects and _are_texts(map(type, names)):
            # The labels of a bucket have been checked, and numbers need no copy.
            bucket = self._buckets.get((_SERIES, *names))
            if bucket is not None and not bucket.key_labels:
                return self._append(bucket, tuple(cells), group, 1)
        row = labels.text_labels(zip(names, cells, strict=True))
        key_labels = [name for name in self._expected.keys if name in row]
        row |= dict.fromkeys(key_labels)
        values = self._cells(row, True)
        shape = (_SERIES, *row, *(map(type, values) if self._by_type else ()))
        if (bucket := self._buckets.get(shape)) is None:
            bucket = self._new_bucket(shape, row, [False] * len(row), True, key_labels)
        return self._append(bucket, values, group, 1)

    def _add_labelled(self, labelled: Labelled, group: int) -> None:
        """A `schema` may leave out the labels, but a misspelt name must not lose them."""
        expected, (named, unnamed, columns) = self._expected, labelled
        if expected.schema is not None and (named or unnamed):
            declared, given = expected.types.keys(), labelled.all_columns().keys()
            unnamed = {name: level for name, level in unnamed.items() if name in declared}
            if declared <= given | set(expected.keys):
                named = {name: level for name, level in named.items() if name in declared}
        if INDEX in unnamed and INDEX in expected.keys:
            unnamed = {"level_0": unnamed[INDEX]}
        self._add_columns(named | unnamed | columns, group, True)

    def _add_dict(self, given: Mapping[Any, Any], group: int) -> None:
        columns = given if _are_texts(map(type, given)) else labels.text_labels(given.items())
        if not self._objects and _are_plain(map(type, columns.values())):
            return self._add_columns(columns, group, self._is_pandas)
        series = {
            name: value for name, value in columns.items() if is_of(value, "pandas", "Series")
        }
        if self._objects and self._has_only_cells(columns):
            return self._add_row(columns, self._cells(columns), group)
        if series:
            return self._add_labelled(labels.of_dict(dict(columns), series), group)
        return self._add_columns(columns, group, self._is_pandas)

    def _has_only_cells(self, columns: Mapping[str, Any]) -> bool:
        """An object may be iterable, so alone it is a column only if one was passed on."""

        def is_passed_on(name: str, value: Any) -> bool:
            if self._was_pickled(name):
                return all(map(_may_be_pickle, value))
            return name in self._expected.given_objects and _is_of_objects(value)

        return not any(
            is_column(value) and (name not in self._objects or is_passed_on(name, value))
            for name, value in columns.items()
        )

    def _add_columns(self, columns: Mapping[str, Any], group: int, nan_is_null: bool) -> None:
        values: list[Any] = []
        kinds: list[Any] = []
        lengths: dict[str, int] = {}
        series = getattr(sys.modules.get("pandas"), "Series", False)
        for name, value in columns.items():
            kind = None if name in self._objects else type(value)
            if kind is series and isinstance(dtype := value.dtype, np.dtype) and dtype.kind != "O":
                kind, value = np.ndarray, value.to_numpy()
            if kind is np.ndarray and value.ndim == 1 and value.dtype.kind in "biufmM":
                values.append(value.copy())
                kinds.append(value.dtype)
                lengths[name] = len(value)
            elif kind not in SCALARS and (isinstance(value, Column) or is_column(value)):
                values.append(self._held(name, value, nan_is_null))
                kinds.append(_kind_of_column(values[-1]))
                lengths[name] = len(value.values if isinstance(value, Column) else value)
            else:
                values.append(value if kind in SCALARS else self._cell(name, value, nan_is_null))
                kinds.append(type(values[-1]).__name__ if self._by_type else None)
        if not lengths:
            return self._add_row(columns, tuple(values), group)
        if len(counts := set(lengths.values())) > 1:
            raise RecordError(
                f"{self._expected.role} gave columns of different lengths: {lengths!r:.200}"
            )
        rows = counts.pop()
        shape = tuple(columns), tuple(lengths), tuple(kinds), nan_is_null, not rows
        if (bucket := self._buckets.get(shape)) is None:
            are_columns = [name in lengths for name in columns]
            bucket = self._new_bucket(shape, columns, are_columns, nan_is_null)
        return self._append(bucket, tuple(values), group, rows)

    def _held(self, name: str, column: Any, nan_is_null: bool) -> Any:
        """Copies a column, and converts it now only if a bucket could not join it to others."""
        required = self._expected.types.get(name)
        if name in self._objects:
            return self._pickles(name, column, nan_is_null)
        if isinstance(column, Column):
            return column.as_type(required)
        copied = copy_of(column)
        is_arrow = isinstance(copied, pa.Array | pa.ChunkedArray) or is_of(
            copied, "polars", "Series"
        )
        if is_arrow or (self._by_type and isinstance(copied, list)):
            return column_of(copied, name, required, nan_is_null)
        return copied

    def _pickles(self, name: str, column: Any, nan_is_null: bool) -> Any:
        if isinstance(column, pa.Array | pa.ChunkedArray) or is_of(column, "polars", "Series"):
            column = column_of(column, name, None, False)
        if isinstance(column, Column):
            if is_bytes(column.field.type) and self._was_pickled(name):
                return Column(object_field(name), column.as_type(pa.large_binary()).values)
            column = python_values(column.values, column.field)
        return [self._cell(name, value, nan_is_null) for value in column]

    def _was_pickled(self, name: str) -> bool:
        """Arrow and Polars give a function the pickles of its input's objects."""
        return self._expected.format in ("arrow", "polars") and name in self._expected.given_objects

    def _cells(self, row: Mapping[Any, Any], nan_is_null: bool = False) -> tuple[Any, ...]:
        nan_is_null = nan_is_null or self._is_pandas
        return tuple(self._cell(name, value, nan_is_null) for name, value in row.items())

    def _cell(self, name: str, value: Any, nan_is_null: bool) -> Any:
        if name not in self._objects:
            return snapshot(value[()] if isinstance(value, np.ndarray) else value)
        if self._was_pickled(name) and _may_be_pickle(value):
            return value.as_py() if isinstance(value, pa.Scalar) else value
        return pickled(value, nan_is_null)

    def _add_row(self, row: Mapping[Any, Any], values: tuple[Any, ...], group: int) -> None:
        shape = (*row, *map(type, values)) if self._by_type else tuple(row)
        if (bucket := self._buckets.get(shape)) is None:
            if not row:
                return
            if not _are_texts(map(type, row)):
                # 1, 1.0 and True are one key of a dict, but three labels.
                return self._add_row(labels.text_labels(row.items()), values, group)
            bucket = self._new_bucket(shape, row, [False] * len(row), self._is_pandas)
        self._append(bucket, values, group, 1)

    def _new_bucket(
        self,
        shape: Any,
        names: Iterable[str],
        are_columns: Sequence[bool],
        nan_is_null: bool,
        key_labels: Sequence[str] = (),
    ) -> Bucket:
        bucket = self._buckets[shape] = Bucket(list(names), are_columns, nan_is_null, key_labels)
        self._expected.require_names(bucket.names)
        return bucket


def _is_flat_in_polars(kind: Any) -> bool:
    polars = sys.modules["polars"]
    others = polars.String, polars.Boolean, polars.Binary
    return bool(kind.is_numeric() or kind.is_temporal() or kind in others)


def _may_be_pickle(value: Any) -> bool:
    return value is None or isinstance(value, bytes | pa.BinaryScalar)


def _is_of_objects(column: Any) -> bool:
    return getattr(column, "ndim", 0) == 1 and column.dtype == object


def _kind_of_column(column: Any) -> Any:
    """Columns of one kind can be joined."""
    if isinstance(column, Column):
        # As bytes, since an extension type of the user's has no hash.
        return pa.schema([column.field]).serialize().to_pybytes()
    if isinstance(column, np.ndarray):
        return type(column), column.dtype if column.dtype.kind != "U" else "U", column.shape[1:]
    return type(column), getattr(column, "dtype", None)
