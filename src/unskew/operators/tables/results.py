"""Gathers what a function gives for many groups, and turns it into few tables.

A call to Arrow costs more than a tiny group does. So results of one shape wait in a *bucket*,
which is converted at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from unskew.errors import RecordError
from unskew.formats.tables.buffers import Numbers
from unskew.formats.tables.schemas import conformed, converted, is_bytes, is_text
from unskew.operators.tables.arrays import concatenated, taken
from unskew.operators.tables.inference import (
    SCALARS,
    array_of,
    column_of,
    frame_columns,
    is_column,
    snapshot,
    table_of,
)

_are_scalars = SCALARS.issuperset
# Results should be taken at this `load`, in which a row counts as one, and so do some bytes.
FULL_LOAD = 1 << 16
_BYTES_PER_LOAD = 64
# Measuring every result would slow tiny groups.
_MEASURED_EVERY = 13
# Each bucket costs a call to Arrow for each column of any.
_MOST_BUCKETS = 16


class Expectation(NamedTuple):
    """What is known of a function's results."""

    role: str
    schema: pa.Schema | None = None
    # The function's input and its format, which may have lost something of a type.
    given: pa.Schema | None = None
    format: str = "arrow"


class Bucket:
    def __init__(self, names: Sequence[Any], are_arrays: Sequence[bool] | None) -> None:
        self.names, self._are_arrays = names, are_arrays
        self.holds_rows = are_arrays is not None and not any(are_arrays)
        # Tuples of values, or without `are_arrays` tables.
        self.results: list[Any] = []
        self.serials: list[int] = []

    def table(self, lengths: Numbers, wanted: Mapping[str, pa.DataType]) -> pa.Table:
        if self._are_arrays is None:
            return pa.concat_tables(self.results)
        arrays, columns = [], zip(*self.results, strict=True)
        for name, is_array, values in zip(self.names, self._are_arrays, columns, strict=True):
            if is_array:
                arrays.append(array_of(np.concatenate(values), name, wanted.get(name)))
            else:
                arrays.append(column_of(values, name, wanted.get(name)))
                if any(self._are_arrays):
                    arrays[-1] = taken(arrays[-1], np.arange(len(values)).repeat(lengths))
        return pa.Table.from_arrays(arrays, list(self.names))


class Results:
    """With `by_type`, a bucket's types are those of each of its results, whatever the others."""

    def __init__(self, expected: Expectation, by_type: bool = False) -> None:
        self._expected, self._by_type = expected, by_type
        schema = pa.schema([]) if expected.schema is None else expected.schema
        self._wanted = dict(zip(schema.names, schema.types, strict=True))
        self._buckets: dict[Any, Bucket] = {}
        # For each result, the number of its group and its rows.
        self._groups: list[int] = []
        self._lengths: list[int] = []
        self.load = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, result: Any, group: int = 0) -> Iterator[Any] | None:
        """Returns an iterator as it is: the caller adds what it yields, and may empty this."""
        if type(result) is dict and _are_scalars(map(type, values := tuple(result.values()))):
            self._add_row(result, values, group)
        elif isinstance(result, Mapping):
            self._add_columns(result, group)
        elif isinstance(result, list):
            for item in result:
                if isinstance(item, Mapping):
                    self.add_record(item, group)
                else:
                    self._add_table(item, group)
        elif isinstance(result, Iterator) and not hasattr(result, "__arrow_c_stream__"):
            return result
        elif result is not None:
            self._add_table(result, group)
        return None

    def add_yielded(self, result: Any, group: int = 0) -> None:
        for inner in self.add(result, group) or ():
            self.add_yielded(inner, group)

    def add_record(self, record: Any, group: int = 0) -> None:
        if not isinstance(record, Mapping) or not record:
            raise RecordError(
                f"{self._expected.role} needs a table, whose records are dicts with at least one "
                f"column, but got the {type(record).__name__} {record!r:.80}"
            )
        values = tuple(record.values())
        if not _are_scalars(map(type, values)):
            values = tuple(map(snapshot, values))
        self._add_row(record, values, group)

    def _add_row(self, row: Mapping[Any, Any], values: tuple[Any, ...], group: int) -> None:
        shape = (*row, *map(type, values)) if self._by_type else tuple(row)
        if (bucket := self._buckets.get(shape)) is None:
            if not row:
                return
            bucket = self._new_bucket(shape, tuple(row), [False] * len(row))
        self._append(bucket, values, group, 1)

    def _add_columns(self, columns: Mapping[Any, Any], group: int) -> None:
        values, kinds, lengths = [], list[Any](), set()
        for value in columns.values():
            if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind != "O":
                values.append(value.copy())
                kinds.append(value.dtype if value.dtype.kind != "U" else np.dtype("U"))
                lengths.add(len(value))
            elif type(value) in SCALARS:
                values.append(value)
                kinds.append(type(value).__name__ if self._by_type else None)
            else:
                return self._add_mixed(columns, group)
        if len(lengths) != 1 or 0 in lengths:
            return self._add_mixed(columns, group)
        are_arrays = [isinstance(kind, np.dtype) for kind in kinds]
        shape = tuple(columns), tuple(are_arrays), tuple(kinds)
        bucket = self._buckets.get(shape) or self._new_bucket(shape, shape[0], are_arrays)
        return self._append(bucket, tuple(values), group, lengths.pop())

    def _add_mixed(self, columns: Mapping[Any, Any], group: int) -> None:
        lengths = {name: len(value) for name, value in columns.items() if is_column(value)}
        cells = {
            name: value[()] if isinstance(value, np.ndarray) else value
            for name, value in columns.items()
            if name not in lengths
        }
        if not lengths:
            return self.add_record(cells, group) if cells else None
        if len(set(lengths.values())) > 1:
            raise RecordError(
                f"{self._expected.role} gave columns of different lengths: {lengths!r:.200}"
            )
        self._require_names(list(columns))
        repeats, wanted = np.zeros(max(lengths.values()), np.int64), self._wanted.get
        arrays = [
            array_of(value, name, wanted(name))
            if name in lengths
            else taken(column_of([cells[name]], name, wanted(name)), repeats)
            for name, value in columns.items()
        ]
        return self._append_table(pa.Table.from_arrays(arrays, list(columns)), group)

    def _add_table(self, result: Any, group: int) -> None:
        if (columns := frame_columns(result)) is not None:
            return self._add_mixed(columns, group)
        if (table := table_of(result)) is None:
            raise RecordError(
                f"{self._expected.role} gave the {type(result).__name__} {result!r:.80}; it must "
                "give a table, a frame, a list of dicts, a dict of columns, or None"
            )
        return self._append_table(table, group) if table.num_columns else None

    def _append_table(self, table: pa.Table, group: int) -> None:
        # As bytes, since an extension type of the user's has no hash.
        shape = frozenset([(table.schema.serialize().to_pybytes(), not len(table))])
        bucket = self._buckets.get(shape) or self._new_bucket(shape, table.column_names, None)
        self._append(bucket, table, group, len(table))

    def _new_bucket(
        self, shape: Any, names: Sequence[Any], are_arrays: Sequence[bool] | None
    ) -> Bucket:
        self._require_names(names)
        bucket = self._buckets[shape] = Bucket(names, are_arrays)
        return bucket

    def _require_names(self, names: Sequence[Any]) -> None:
        for name in names:
            if not isinstance(name, str):
                raise RecordError(f"a column's name is {name!r:.80}; use a string")
            if self._wanted and name not in self._wanted:
                raise RecordError(
                    f"{self._expected.role} has the column {name!r}, which `schema` lacks; "
                    "add it there, or leave it out"
                )

    def _append(self, bucket: Bucket, result: Any, group: int, rows: int) -> None:
        bucket.results.append(result)
        bucket.serials.append(serial := len(self._groups))
        self._groups.append(group)
        self._lengths.append(rows)
        self.load += rows
        if not serial % _MEASURED_EVERY:
            self.load += _size_of(result) * _MEASURED_EVERY // _BYTES_PER_LOAD

    def take(self, keys: pa.Table | None = None) -> pa.Table:
        """All in order, with any column of their groups' `keys` that they lack. Empties this."""
        if len(self._buckets) > _MOST_BUCKETS:
            self._pool_rows(frozenset(() if keys is None else keys.column_names))
        converted = self._take_buckets(keys)
        table = concatenated([table for table, *_ in converted])
        if len(converted) == 1:
            return table
        serials = np.concatenate([serials.repeat(lengths) for _, serials, _, lengths in converted])
        return taken(table, np.argsort(serials, kind="stable"))

    def _pool_rows(self, keys: frozenset[str]) -> None:
        """Records with optional fields have many shapes. A missing key is not null, though."""
        buckets = self._buckets.values()
        given_keys = {keys.intersection(bucket.names) for bucket in buckets}
        if len(given_keys) > 1 or not all(bucket.holds_rows for bucket in buckets):
            return
        names = list(dict.fromkeys(name for bucket in buckets for name in bucket.names))
        pool = Bucket(names, [False] * len(names))
        pool.serials = list(range(len(self._groups)))
        pool.results = [None] * len(self._groups)
        for bucket in buckets:
            for serial, values in zip(bucket.serials, bucket.results, strict=True):
                row = dict(zip(bucket.names, values, strict=True))
                pool.results[serial] = tuple(map(row.get, names))
        self._buckets = {None: pool}

    def take_stretches(
        self, keys: pa.Table
    ) -> tuple[list[pa.Table], dict[int, list[tuple[int, int, int]]]]:
        """Some tables, and for each group the table, start and stop of its results, in order."""
        converted, results = self._take_buckets(keys), list[tuple[int, ...]]()
        for number, (_, serials, groups, lengths) in enumerate(converted):
            stops = lengths.cumsum()
            fields = serials, groups, np.full(len(stops), number), stops - lengths, stops
            results += zip(*(field.tolist() for field in fields), strict=True)
        stretches: dict[int, list[tuple[int, int, int]]] = {}
        for _, group, number, start, stop in sorted(results):
            own = stretches.setdefault(group, [])
            if own and own[-1][0] == number:
                start = own.pop()[1]
            own.append((number, start, stop))
        return [table for table, *_ in converted], stretches

    def _take_buckets(
        self, keys: pa.Table | None
    ) -> list[tuple[pa.Table, Numbers, Numbers, Numbers]]:
        groups, lengths = np.array(self._groups, np.int64), np.array(self._lengths, np.int64)
        buckets, converted = self._buckets.values(), []
        self._buckets, self._groups, self._lengths, self.load = {}, [], [], 0
        for bucket in buckets:
            serials = np.array(bucket.serials, np.int64)
            own_groups, own_lengths = groups[serials], lengths[serials]
            table = self._restored(bucket.table(own_lengths, self._wanted))
            absent = [] if keys is None else [n for n in keys.column_names if n not in bucket.names]
            if keys is not None and absent:
                added = taken(keys.select(absent), own_groups.repeat(own_lengths))
                names = [*absent, *bucket.names]
                table = pa.Table.from_arrays([*added.columns, *table.columns], names)
            if self._expected.schema is not None:
                table = conformed(table, self._expected.schema)
            converted.append((table, serials, own_groups, own_lengths))
        return converted

    def _restored(self, table: pa.Table) -> pa.Table:
        """A column that keeps its name gets back the zone or the layout that its format lost."""
        given, format = self._expected.given, self._expected.format
        if given is None or format == "arrow":
            return table
        before = dict(zip(given.names, given.types, strict=True))
        for place, (name, kind) in enumerate(
            zip(table.column_names, table.schema.types, strict=True)
        ):
            if (old := before.get(name, kind)) == kind:
                continue
            if format == "numpy" and all(map(types.is_timestamp, (old, kind))) and not kind.tz:
                old = pa.timestamp(kind.unit, old.tz)
            elif old == pa.uuid():
                if format == "numpy" or name in self._wanted or not is_bytes(kind):
                    continue
            elif not _is_other_layout(old, kind):
                continue
            table = table.set_column(place, name, converted(table.column(place), old, name))
        return table


def _size_of(value: Any) -> int:
    """Roughly, as Arrow will hold it."""
    if (kind := type(value)) in (str, bytes):
        return len(value)
    if kind in (tuple, list, dict):
        return sum(map(_size_of, value.values() if kind is dict else value))
    return int(value.nbytes) if kind in (np.ndarray, pa.Table) else 8


def _is_other_layout(old: pa.DataType, new: pa.DataType) -> bool:
    if is_bytes(new):
        return old in (pa.binary(), pa.large_binary())
    return is_text(old) and is_text(new)
