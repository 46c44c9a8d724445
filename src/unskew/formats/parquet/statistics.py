"""The bounds that a footer gives for a column in each row group.

Arrow already withholds those that a writer is known to have sorted wrongly. Python's own types
cannot hold every time, so the bounds are built from their physical values.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.errors import RecordError
from unskew.formats.arrow.column_bounds import ColumnBounds
from unskew.formats.arrow.schemas import converted, is_bytes, is_text, plain_type


class _Chunk(NamedTuple):
    may_have_nulls: bool
    # Empty if it has only nulls, and None if the footer does not tell.
    bounds: Sequence[Any] | None


class ColumnStatistics(NamedTuple):
    kind: pa.DataType  # in the file
    chunks: Sequence[_Chunk]

    @classmethod
    def of(cls, parquet: pq.ParquetFile, name: str) -> "ColumnStatistics | None":
        """None for a nested column."""
        paths, metadata = parquet.reader.column_paths, parquet.metadata
        if paths.count([name]) != 1 or parquet.schema_arrow.names.count(name) != 1:
            return None
        kind, leaf = plain_type(parquet.schema_arrow.field(name).type), paths.index([name])
        if types.is_nested(kind):  # as in the oldest form of a list
            return None
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return cls(kind, [_chunk(group.column(leaf), kind) for group in groups])

    def extents(self, field: pa.Field) -> list[ColumnBounds | None]:
        """For each row group, in the table's type, which keeps the order of the file's."""
        try:
            ends = pa.array([end for chunk in self.chunks for end in chunk.bounds or ()], self.kind)
            bounds = iter(converted(ends, field.type, field.name))
        except (RecordError, pa.ArrowException, OverflowError):
            return [None] * len(self.chunks)
        null = (pa.scalar(None, field.type),)
        # Writers leave NaN out of the bounds, and do not count it.
        nan = (pa.scalar(float("nan"), field.type),) if types.is_floating(self.kind) else ()
        extents: list[ColumnBounds | None] = []
        for may_have_nulls, given in self.chunks:
            if given:
                values = (*null, *nan) if may_have_nulls else nan
                extents.append(ColumnBounds(values, (next(bounds), next(bounds))))
            else:
                extents.append(None if given is None else ColumnBounds(null))
        return extents


def _chunk(column: pq.ColumnChunkMetaData, kind: pa.DataType) -> _Chunk:
    if (statistics := column.statistics) is None:
        return _Chunk(True, None)
    nulls = statistics.null_count  # None if it was not counted
    if not statistics.has_min_max:
        return _Chunk(True, () if nulls == column.num_values else None)
    bounds = _bounds(statistics.min_raw, statistics.max_raw, kind, statistics.physical_type)
    # That is false for NaN too, which some writers store.
    return _Chunk(nulls != 0, bounds if bounds and bounds[0] <= bounds[1] else None)


def _bounds(low: Any, high: Any, kind: pa.DataType, physical: str) -> tuple[Any, Any] | None:
    if types.is_decimal(kind):
        return _decimal(low, kind), _decimal(high, kind)
    if types.is_unsigned_integer(kind):
        return low % (1 << kind.bit_width), high % (1 << kind.bit_width)
    # A long value may have been cut short, even inside a character, so `high` is only a prefix.
    if is_text(kind):
        try:
            return low.decode(), high.decode() + chr(0x10FFFF) * 2
        except UnicodeError:
            return None
    if is_bytes(kind) and physical == "BYTE_ARRAY":
        return low, high + b"\xff" * 8
    is_count = types.is_signed_integer(kind) or types.is_temporal(kind)
    if is_count and not types.is_date64(kind) and physical in ("INT32", "INT64"):
        return low, high
    return (low, high) if kind in (pa.bool_(), pa.float32(), pa.float64()) else None


def _decimal(unscaled: int | bytes, kind: pa.DataType) -> Decimal:
    whole = unscaled if isinstance(unscaled, int) else int.from_bytes(unscaled, signed=True)
    return Decimal(f"{whole}E{-kind.scale}")  # arithmetic would round to the context's digits
