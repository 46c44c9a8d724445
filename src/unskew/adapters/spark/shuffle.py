"""Samples a frame, and shuffles each row to the partition that was planned for it.

The plan is made once, on the driver, and a row's partition depends on nothing else but the row.
So a task that runs again sends every row where it went before.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.types import ArrayType, IntegerType, StructType

from unskew.adapters.spark import hot_keys
from unskew.adapters.spark.hot_keys import SLICE
from unskew.adapters.spark.placement import KeyPlacement, place_keys, sample_size
from unskew.adapters.spark.tasks import positional_names
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.tables.base import Ordering

ADDRESS = "address"
# The user is unlikely to choose this seed. Their `rand` or `sample` with the same seed would make
# the same draws.
_SEED = 0x5EED_BDC9
# With this setting, Spark runs a whole stage again if a repeated map task gives other rows.
_RETRIES_ALL = "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch"


class TargetPartitions(NamedTuple):
    """The partitions of a Spark shuffle. A row chooses one by its `ADDRESS` column."""

    # For each partition, the value that sends a row there.
    addresses: list[int]
    # Whether Spark uses an address as the partition's number. Otherwise it hashes the address.
    is_direct: bool

    @classmethod
    def of(cls, frame: DataFrame, count: int) -> "TargetPartitions":
        if hasattr(type(frame), "repartitionById"):
            return cls(list(range(count)), True)
        return cls(_addresses_by_hash(frame.sparkSession, count), False)

    def shuffled(self, rows: DataFrame) -> DataFrame:
        """Adaptive execution keeps these partitions as they are, since their count is given."""
        shuffle = rows.repartitionById if self.is_direct else rows.repartition
        return shuffle(len(self.addresses), ADDRESS).drop(ADDRESS)


def _addresses_by_hash(session: SparkSession, count: int) -> list[int]:
    """Finds, for each of `count` partitions, an integer that Spark hashes to that partition."""
    # With this many candidates, the chance of missing a partition is e^-30.
    candidates = session.range(int(count * (math.log(count) + 30)), numPartitions=1)
    pairs = candidates.selectExpr(f"pmod(hash(int(id)), {count}) AS partition", "id").coalesce(1)
    found = dict(pairs.groupBy("partition").min("id").collect())
    return [found[partition] for partition in range(count)]


def shuffle_by_key(
    frame: DataFrame, operator: MapGroups, partitions: TargetPartitions
) -> DataFrame:
    """Returns the rows in their planned partitions, each sorted by key.

    If any key is sliced, a `SLICE` column follows the frame's columns.
    """
    names = dict(zip(frame.columns, positional_names(len(frame.columns)), strict=True))
    rows, keys = frame.toDF(*names.values()), [names[name] for name in operator.by]
    order = [Ordering(names[name], descending) for name, descending in operator.order_by]
    # Spark hashes all NaNs alike, and -0.0 as 0.0.
    fingerprint = f"xxhash64({', '.join(keys) or 0})"
    count = len(partitions.addresses)
    ordered = hot_keys.sampled_order(rows, order) if operator.is_divisible else []
    sampled = rows.selectExpr(fingerprint, *ordered)
    sample = _sample(sampled, count)
    sizes = {key: len(values) for key, values in sample.items()}
    # Equal rows stay together, so a key with no other column could not be sliced as planned.
    may_slice = operator.is_divisible and len(keys) < len(names)
    placement = place_keys(sizes, count, may_slice=may_slice)

    address = _bucket_address(fingerprint, [partitions.addresses[p] for p in placement.buckets])
    extra_columns = [SLICE] if placement.most_slices > 1 else []
    if placement.heavy:
        table = _heavy_keys(placement, partitions, sampled, sample, order)
        rows = hot_keys.with_salt(_repeatable(rows)) if extra_columns else rows
        rows = rows.join(table, functions.expr(f"{fingerprint} = fingerprint"), "left")
        rows = hot_keys.with_slice(rows, order, placement.most_slices)
        address = f"coalesce(get(addresses, coalesce({SLICE}, 0)), {address})"
    rows = partitions.shuffled(
        rows.selectExpr(*names.values(), *extra_columns, f"{address} AS {ADDRESS}")
    )
    return rows.sortWithinPartitions(*keys) if keys else rows


def _repeatable(rows: DataFrame) -> DataFrame:
    """Checkpoints rows that are not deterministic.

    Any column may decide a row's slice, so a task that runs again must give the same values.
    """
    if rows.sparkSession.conf.get(_RETRIES_ALL, "false") == "true" or not hasattr(rows, "_jdf"):
        return rows
    is_deterministic = rows._jdf.queryExecution().analyzed().deterministic()
    return rows if is_deterministic else rows.localCheckpoint(eager=False)


def _sample(rows: DataFrame, partitions: int) -> dict[int, list[tuple[Any, ...]]]:
    """Groups a sample by its first column, the fingerprint, and keeps the other columns."""
    sample = defaultdict(list)
    if partitions > 1 and (total := rows.count()):
        for row in rows.sample(min(1.0, sample_size(partitions) / total), _SEED).collect():
            sample[row[0]].append(row[1:])
    return sample


def _bucket_address(fingerprint: str, addresses: Sequence[int]) -> str:
    # Spark folds this into one constant, and parses it much faster than a list of numbers.
    listed = f"CAST(split('{','.join(map(str, addresses))}', ',') AS ARRAY<INT>)"
    return f"get({listed}, int(pmod({fingerprint}, {len(addresses)})))"


def _heavy_keys(
    placement: KeyPlacement,
    partitions: TargetPartitions,
    sampled: DataFrame,
    sample: dict[int, list[tuple[Any, ...]]],
    order: Sequence[Ordering],
) -> DataFrame:
    """A table to broadcast, with each heavy key's addresses and the cuts between its slices."""
    rows = [
        (
            fingerprint,
            [partitions.addresses[partition] for partition in slices],
            hot_keys.cuts(sample[fingerprint], order, len(slices)) if len(slices) > 1 else [],
        )
        for fingerprint, slices in placement.heavy.items()
    ]
    cut = StructType(sampled.schema.fields[1:]).add("salt", "long")
    schema = StructType().add("fingerprint", "long").add("addresses", ArrayType(IntegerType()))
    table = sampled.sparkSession.createDataFrame(rows, schema.add("cuts", ArrayType(cut)))
    return functions.broadcast(table)
