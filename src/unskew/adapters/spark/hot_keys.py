"""Cuts a hot key into slices, and numbers each row's slice in Spark's SQL.

A row's *position* is its `order_by` values and then a *salt*, which is a hash of the row. The salt
orders ties, so it alone cuts a key that has no `order_by`. A slice's number is found by comparing
the position with the cuts. Whatever they are, a later position never gets a lower number, so
slices are contiguous even if the sample was wrong.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame, functions, types

from unskew.operators.tables.base import Ordering
from unskew.shuffle.keys import encode

SLICE = "slice"
_SALTS = 1 << 30
# Sampled text is cut to this length, which bounds what the driver receives.
_LONGEST_TEXT = 256


def sampled_order(rows: DataFrame, order: Sequence[Ordering]) -> list[str]:
    """The SQL expressions to sample, whose values `cuts` then takes."""
    sampled = []
    for number, (name, _) in enumerate(order):
        value = _comparable(rows, name)
        if isinstance(rows.schema[name].dataType, types.StringType | types.BinaryType):
            value = f"substring({value}, 1, {_LONGEST_TEXT})"
        sampled.append(f"{value} AS o{number}")
    return sampled


def cuts(
    sample: Sequence[tuple[Any, ...]], order: Sequence[Ordering], slices: int
) -> list[tuple[Any, ...]]:
    """The positions that cut one key's sample into equal slices."""
    ranked = sorted(sample, key=(rank := partial(_rank, order)))
    positions = []
    for number in range(1, slices):
        at = len(ranked) * number / slices
        values = ranked[int(at)]
        first, stop = (find(ranked, rank(values), key=rank) for find in (bisect_left, bisect_right))
        positions.append((*values, int(_SALTS * (at - first) / (stop - first))))
    return positions


def with_salt(rows: DataFrame) -> DataFrame:
    """Adds a hash of the row. A random salt would lose or repeat rows if a map task ran again."""
    cells = [_hashable(functions.col(field.name), field.dataType) for field in rows.schema]
    return rows.withColumn("salt", functions.pmod(functions.xxhash64(*cells), _SALTS))


def with_slice(rows: DataFrame, order: Sequence[Ordering], most_slices: int) -> DataFrame:
    """Adds `SLICE` to rows that have `salt` and `cuts`. It is null if the key has no cuts."""
    rows = rows.selectExpr("*", f"IF(size(cuts) > 0, 0, NULL) AS {SLICE}")
    # A binary search, unrolled, since Spark compiles no loop and a key may have thousands of cuts.
    for power in reversed(range((most_slices - 1).bit_length())):
        step = 1 << power
        is_past = _is_past(rows, order, f"get(cuts, {SLICE} + {step - 1})")
        search = f"{SLICE} + CASE WHEN size(cuts) >= {SLICE} + {step} THEN IF({is_past}, {step}, 0)"
        rows = rows.withColumn(SLICE, functions.expr(f"{search} ELSE 0 END"))
    return rows


def _rank(order: Sequence[Ordering], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Nulls come last in either direction, and NaN is the greatest number."""
    return tuple(
        (value is None, _encoded(value, ordering.descending))
        for value, ordering in zip(values, order, strict=True)
    )


def _encoded(value: Any, descending: bool) -> bytes:
    # Before 4.1, Spark gives a bytearray for bytes.
    encoded = encode(bytes(value) if isinstance(value, bytearray) else value)
    return bytes(255 - byte for byte in encoded) if descending else encoded


def _is_past(rows: DataFrame, order: Sequence[Ordering], cut: str) -> str:
    """An SQL condition that holds if the row's position is at or after the cut."""
    cases = []
    for number, (name, descending) in enumerate(order):
        value, other, beyond = (
            _comparable(rows, name),
            f"{cut}.o{number}",
            "<" if descending else ">",
        )
        cases.append(
            f"WHEN NOT ({value} <=> {other}) THEN {value} IS NULL OR {value} {beyond} {other}"
        )
    by_salt = f"salt >= {cut}.salt"
    return f"CASE {' '.join(cases)} ELSE {by_salt} END" if cases else by_salt


def _comparable(rows: DataFrame, name: str) -> str:
    """Turns a time into a number, which reaches the driver intact in any year and time zone."""
    kind = rows.schema[name].dataType
    if isinstance(kind, types.TimestampType):
        return f"unix_micros({name})"
    return f"unix_date({name})" if isinstance(kind, types.DateType) else name


def _hashable(cell: Column, kind: types.DataType) -> Column:
    """Rewrites the types that Spark refuses to hash, such as maps and variants.

    Equal maps may list their entries in different orders, so the entries' hashes are sorted.
    """
    if isinstance(kind, types.MapType):
        entry = types.StructType().add("key", kind.keyType).add("value", kind.valueType)
        hashes = functions.transform(
            functions.map_entries(cell), lambda pair: functions.xxhash64(_hashable(pair, entry))
        )
        return functions.sort_array(hashes)
    if isinstance(kind, types.ArrayType) and _has_unhashable(kind):
        item_kind = kind.elementType
        return functions.transform(cell, lambda item: _hashable(item, item_kind))
    if isinstance(kind, types.StructType) and _has_unhashable(kind):
        return functions.xxhash64(*(_hashable(cell[field.name], field.dataType) for field in kind))
    return cell.cast("string") if _has_unhashable(kind) else cell


def _has_unhashable(kind: types.DataType) -> bool:
    if isinstance(kind, types.StructType):
        return any(_has_unhashable(field.dataType) for field in kind)
    if isinstance(kind, types.ArrayType):
        return _has_unhashable(kind.elementType)
    return kind.typeName() in ("map", "variant", "geometry", "geography")
