"""Seeded tables of awkward values, and comparisons in which NaN equals NaN."""

import math
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa

MOMENTS = [datetime(2024, 3, 31, hour, 30, tzinfo=UTC) for hour in range(4)]
MOMENTS.append(datetime(1960, 1, 1, tzinfo=UTC))
WORDS = ["", "a", "A", "a\0", "a\1b", "ab", "é", "😀", "z" * 300]
REALS = [0.0, -0.0, 1.0, -1.0, 2.5, math.nan, -math.nan, math.inf, -math.inf, 2.0**53]
KEY_VALUES = {
    pa.int8(): [-128, -1, 0, 1, 2, 127],
    pa.int32(): [-(2**31), -1, 0, 1, 2, 127, 2**31 - 1],
    pa.int64(): [-(2**53) - 1, -1, 0, 1, 2, 2**53, 2**53 + 1],
    pa.uint16(): [0, 1, 2, 127, 65535],
    pa.float32(): REALS,
    pa.float64(): REALS,
    pa.bool_(): [True, False],
    pa.string(): WORDS,
    pa.large_string(): WORDS,
    pa.dictionary(pa.int8(), pa.string()): WORDS,
    pa.binary(): [word.encode() for word in WORDS],
    pa.date32(): [date(1900, 1, 1), date(1970, 1, 1), date(2024, 2, 29)],
    pa.time64("us"): [time(0), time(12, 0, 0, 1), time(23, 59)],
    pa.timestamp("us", "Europe/Oslo"): MOMENTS,
    pa.timestamp("ms", "UTC"): MOMENTS,
    pa.timestamp("us"): [moment.replace(tzinfo=None) for moment in MOMENTS],
    pa.decimal128(10, 2): list(map(Decimal, ["-1.01", "-1", "0", "0.01", "1", "2.5", "256"])),
    pa.decimal128(30, 4): list(map(Decimal, ["-1e20", "-1", "0", "0.0001", "1", "2.5", "1e20"])),
}
CARRIED_VALUES = KEY_VALUES | {
    pa.null(): [None],
    pa.uint64(): [0, 2**63, 2**64 - 1],
    pa.duration("us"): [timedelta(0), timedelta(days=-3)],
    pa.binary(3): [b"\0\0\0", b"abc"],
    pa.decimal256(50, 1): [Decimal("-1e45"), Decimal("0.5")],
    pa.list_(pa.int16()): [[], [1, None, -3], list(range(200))],
    pa.large_list(pa.list_(pa.string())): [[], [[], None, ["x", None]]],
    pa.list_(pa.float32(), 2): [[1.0, None], [0.5, 2.0]],
    pa.map_(pa.string(), pa.int32()): [[], [("k", 1), ("j", None)]],
    pa.struct({"a": pa.bool_(), "b": pa.struct({"c": pa.list_(pa.int8(), 1), "d": pa.string()})}): [
        {"a": True, "b": None},
        {"a": None, "b": {"c": [4], "d": "x"}},
    ],
}


def random_column(random, kind, rows):
    """Lopsided, with no nulls, some or only nulls; in chunks that start inside their buffers."""
    values = random.sample(CARRIED_VALUES[kind], len(CARRIED_VALUES[kind]))
    null_share = random.choice([0, 0, 0.1, 0.1, 0.5, 1])
    weights = [1 / rank**2 for rank in range(1, len(values) + 1)]
    cells = random.choices(values, weights, k=rows + 3)
    whole = pa.array([None if random.random() < null_share else cell for cell in cells], kind)
    middle = random.randint(3, rows + 3)
    return pa.chunked_array([whole[3:middle], whole[middle:]], kind)


def random_table(random, kinds, rows, number="n"):
    columns = {name: random_column(random, kind, rows) for name, kind in kinds.items()}
    return pa.table(columns | {number: pa.array(range(rows), pa.int32())})


def comparable(value):
    if isinstance(value, dict):
        return tuple((name, comparable(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return "NaN" if value != value else value


def rows_of(table):
    return [comparable(row) for row in table.to_pylist()]


def row_counts(table):
    return Counter(rows_of(table))
