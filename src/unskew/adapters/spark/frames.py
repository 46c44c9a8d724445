"""`map_groups` on a Spark DataFrame."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal

from pyspark.sql import DataFrame, functions
from pyspark.sql.types import (
    BinaryType,
    BooleanType,
    IntegerType,
    IntegralType,
    LongType,
    StructField,
    StructType,
)

from unskew.adapters.spark.arguments import checked_operator, checked_partitions
from unskew.adapters.spark.hot_keys import SLICE
from unskew.adapters.spark.merge_check import check_merge_contract
from unskew.adapters.spark.shuffle import ADDRESS, TargetPartitions, shuffle_by_key
from unskew.adapters.spark.tasks import ExecutorTasks, positional_names
from unskew.api.spark_schemas import arrow_schema
from unskew.columns.dtypes import EXACT_IN_FLOAT
from unskew.operators.column_traits import ColumnTrait, ColumnTraits


def map_groups(
    frame: DataFrame,
    by: str | Sequence[str],
    fn: Callable[..., Any],
    schema: str | StructType,
    *,
    merge: Callable[..., Any] | None = None,
    order_by: str | Sequence[str | tuple[str, str]] | None = None,
    lookback: int | str | timedelta | None = None,
    lookahead: int | str | timedelta | None = None,
    gap: float | str | timedelta | None = None,
    format: Literal["arrow", "numpy", "pandas", "polars"] = "arrow",
    partitions: int | None = None,
    check_merge: bool | None = None,
) -> DataFrame:
    """Calls `fn(group)` or `fn(key, group)` for each group, on partitions balanced by a sample.

    It stands in for `groupBy(by).applyInPandas` or `applyInArrow`, and takes the functions of
    `Dataset.map_groups`. With a `merge`, `fn` may get any contiguous slice of a group, and `merge`
    gets the slices' results as one table. `lookback`, `lookahead` and `gap` divide a hot key too,
    as they do there. Key columns that `schema` lacks are added in front.

    The sample is taken now, and a `merge` or a margin is checked on a few groups, which runs Spark
    jobs. The result is lazy, like any DataFrame, and all its columns are nullable. Adaptive
    execution does not coalesce its `partitions`. An object's `flush` and `close` run when its task
    ends.

    Keys are sliced only if whole ones do not balance, by ranges of `order_by` and then by a hash of
    the row. Rows that are equal in every column therefore stay together, so keep a column that
    tells them apart. Slicing costs a second shuffle, which carries all the results, and under a
    margin or a `gap` also the rows at each slice's edges. One task must hold a key's share of those
    in memory. If the frame has values that may differ between attempts, as those of `uuid()` do,
    and Spark would not notice that, it first gets a local checkpoint.

    In pandas, a time in the hour that comes twice when clocks go back keeps its instant, if the
    function was given it. A `gap` is measured in elapsed time. A margin in pandas holds the rows
    that are within it either in elapsed time or on the session's clock.

    >>> clicks = spark.createDataFrame([("ann", 1), ("ann", 9)], "user string, ts long")
    >>> map_groups(clicks, "user", lambda group: {"clicks": len(group)}, "clicks long").collect()
    [Row(user='ann', clicks=2)]
    """
    operator, output = checked_operator(
        frame,
        by,
        fn,
        schema,
        merge,
        order_by,
        format,
        lookback=lookback,
        lookahead=lookahead,
        gap=gap,
    )
    operator = operator.with_traits(_traits_of(frame) if operator.needs_traits else frozenset())
    targets = TargetPartitions.of(frame, checked_partitions(frame, partitions))
    rows = shuffle_by_key(frame, operator, targets)
    zone = str(frame.sparkSession.conf.get("spark.sql.session.timeZone"))
    check_merge_contract(frame, operator, zone, check_merge)
    tasks = ExecutorTasks(operator, arrow_schema(output), targets.addresses, zone)
    if SLICE in rows.columns:
        extra_fields = [
            StructField("slice_result", BinaryType()),
            StructField(ADDRESS, IntegerType()),
        ]
        mixed = rows.mapInArrow(tasks.reduce_sliced, _positional([*output, *extra_fields]))
        mixed = mixed.withColumnRenamed(mixed.columns[-1], ADDRESS)
        results = targets.shuffled(mixed).mapInArrow(tasks.merge, _positional(output.fields))
    else:
        results = rows.mapInArrow(tasks.reduce_whole, _positional(output.fields))
    return results.toDF(*output.names)


def _traits_of(frame: DataFrame) -> ColumnTraits:
    """Asks Spark which integer and Boolean columns hold nulls, or numbers too large for a float.

    In the engine, the map tasks learn this while they read the rows.
    """
    tests = {}
    for field, name in zip(
        frame.schema, names := positional_names(len(frame.columns)), strict=True
    ):
        if field.nullable and isinstance(field.dataType, IntegralType | BooleanType):
            tests[ColumnTrait(field.name, is_large=False)] = functions.isnull(name)
        if field.nullable and isinstance(field.dataType, LongType):
            is_exact = functions.col(name).between(-EXACT_IN_FLOAT, EXACT_IN_FLOAT)
            tests[ColumnTrait(field.name, is_large=True)] = ~is_exact
    if not tests:
        return frozenset()
    [found] = frame.toDF(*names).select(*map(functions.bool_or, tests.values())).collect()
    return frozenset(trait for trait, holds in zip(tests, found, strict=True) if holds)


def _positional(fields: list[StructField]) -> StructType:
    named = zip(positional_names(len(fields)), fields, strict=True)
    return StructType(
        [StructField(name, field.dataType, True, field.metadata) for name, field in named]
    )
