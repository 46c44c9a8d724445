"""Checks a `merge` or margins on the first rows of a few groups, in one task, before the job."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window, functions

from unskew.adapters.spark.grouping import SparkGrouping
from unskew.adapters.spark.hot_keys import with_salt
from unskew.adapters.spark.slice_edges import SparkMargins
from unskew.adapters.spark.sorted_groups import whole_groups
from unskew.adapters.spark.tasks import positional_names
from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.schemas import conformed
from unskew.operators.contracts.checking import check
from unskew.operators.contracts.samples import Effort, effort_of
from unskew.operators.contracts.tables import CheckedMargins, CheckedMerge
from unskew.operators.contracts.trials import Candidate, Trial, best_trials
from unskew.operators.locations import KeyLocation
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.user_objects import has_flush_or_close


def check_merge_contract(
    frame: DataFrame, operator: MapGroups, zone: str, check_merge: bool | None
) -> None:
    if check_merge not in (None, True, False):
        raise ConfigError(f"check_merge is {check_merge!r}; use True or False")
    effort = effort_of(check_merge)
    has_effects = any(map(has_flush_or_close, operator.functions))
    if effort is None or not operator.has_contract or has_effects:
        return
    effort = effort._replace(head_values=operator.checked_values(effort.head_values))
    heads = _heads(frame, operator, effort)
    for [fault] in heads.mapInArrow(
        partial(_faults, operator, zone, effort), "fault string"
    ).collect():
        raise RecordError(fault)


def _heads(frame: DataFrame, operator: MapGroups, effort: Effort) -> DataFrame:
    """The first rows of some groups, in one partition, with `salt` and `is_hot` as last columns."""
    names = dict(zip(frame.columns, positional_names(len(frame.columns)), strict=True))
    rows, keys = frame.toDF(*names.values()), [functions.col(names[name]) for name in operator.by]
    keys = keys or [functions.lit("all")]
    fingerprint = functions.xxhash64(*keys)
    hot, others = _choose_keys(rows, fingerprint, effort)
    # The salt orders ties, as it does when a key is sliced.
    order = [
        (functions.desc_nulls_last if descending else functions.asc_nulls_last)(names[name])
        for name, descending in operator.order_by
    ]
    number = functions.row_number().over(Window.partitionBy(*keys).orderBy(*order, "salt"))
    return (
        with_salt(rows.where(fingerprint.isin(hot + others)))
        .withColumns({"is_hot": fingerprint.isin(hot), "number": number})
        .where(functions.col("number") <= effort.head_values)
        .repartition(1)
        .sortWithinPartitions(*keys, "number")
        .drop("number")
    )


def _choose_keys(
    rows: DataFrame, fingerprint: Column, effort: Effort
) -> tuple[list[int], list[int]]:
    """Returns the fingerprints of the hottest keys, and of other keys with the longest heads."""
    sizes = rows.groupBy(fingerprint.alias("fingerprint")).count().where("count > 1")
    head_size = functions.least("count", functions.lit(effort.head_values))
    hot = sizes.orderBy(functions.desc("count"), "fingerprint").limit(effort.hot_keys)
    others = sizes.orderBy(head_size.desc(), "fingerprint").limit(effort.candidates)
    found = hot.selectExpr("fingerprint", "true").union(others.selectExpr("fingerprint", "false"))
    chosen = found.collect()
    return [key for key, is_hot in chosen if is_hot], [key for key, is_hot in chosen if not is_hot]


class _CheckedGrouping(SparkGrouping, CheckedMerge):
    pass


class _CheckedSparkMargins(SparkMargins, CheckedMargins):
    pass


def _faults(
    operator: MapGroups, zone: str, effort: Effort, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    checker = (_CheckedGrouping if operator.has_merge else _CheckedSparkMargins)(operator, zone)
    with closing(checker):
        for trial in best_trials(_candidates(operator, checker.trials, batches), effort):
            try:
                check(trial, effort)
            except RecordError as error:
                yield pa.record_batch([[f"{error} (at {KeyLocation(trial.key)})"]], names=["fault"])
                return


def _candidates(
    operator: MapGroups,
    trials: Callable[[pa.Table], list[Trial]],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[Candidate]:
    [schema] = operator.input_schemas
    for table, bounds, _ in whole_groups(batches, list(map(schema.names.index, operator.by))):
        for start, stop in pairwise(bounds):
            *columns, salts, is_hot = table[start:stop].columns
            rows = conformed(pa.Table.from_arrays(columns, schema.names), schema)
            yield Candidate(trials(rows), len(salts.unique()), is_hot[0].as_py())
