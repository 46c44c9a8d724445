"""Calls the user's `fn` and `merge` in a Spark task, through the engine's `Grouping`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

import pyarrow as pa

from unskew.adapters.spark.local_times import LocalTimes
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.context import TaskContext
from unskew.operators.failures import describe_failure
from unskew.operators.instances import Instances
from unskew.operators.map_groups.calls import FN, MERGE, key_location
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.map_groups.tasks import Grouping
from unskew.operators.tables.arrays import concatenated
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.views import View


class SparkGrouping(Grouping):
    """An error from a function is raised again with its key and the user's traceback."""

    def __init__(self, operator: MapGroups, zone: str) -> None:
        # Spark manages memory and retries, so this context has no limit and allows no retry.
        context = TaskContext(
            functions=operator.functions,
            instances=Instances(),
            memory=sys.maxsize,
            memory_share=1,
            clock_s=perf_counter,
            attempt=0,
            may_retry=False,
            announce=lambda news: None,
            trace=None,
        )
        super().__init__(
            replace(operator, functions=tuple(range(len(operator.functions)))), context
        )
        self._times = LocalTimes(zone) if operator.format == "pandas" else None
        if self._times is not None:
            assert operator.output_schema is not None
            self.final_expectation = replace(
                self.final_expectation, localisers=self._times.localisers(operator.output_schema)
            )
            # `schema` does not bind a slice's result, so nested columns may have any shape there.
            # Only the flat columns are localised.
            zoned = pa.schema(field for field in self.schema if not field.type.num_fields)
            self.slice_expectation = replace(
                self.slice_expectation, localisers=self._times.localisers(zoned)
            )

    def prepare_input(self, table: pa.Table) -> pa.Table:
        return table if self._times is None else self._times.presented(table)

    def make_view(self, table: pa.Table, traits: ColumnTraits | None = None) -> View:
        if self._times is not None:
            self._times.remember(table)
        return super().make_view(table, traits)

    def map_whole_groups(self, groups: ShortGroups) -> Iterator[pa.Table]:
        with self._describing_errors():
            for batch in self._with_rare_times_alone(groups):
                yield from self._call_on(batch)

    def _with_rare_times_alone(self, groups: ShortGroups) -> Iterator[ShortGroups]:
        """It halves the batch, so that the other groups are still converted many at once."""
        table, bounds, _ = groups
        if len(bounds) <= 2 or self._times is None or not self._times.has_rare_times(table):
            yield groups
            return
        for half in bounds[: len(bounds) // 2 + 1], bounds[len(bounds) // 2 :]:
            rows, starts = table[half[0] : half[-1]], [bound - half[0] for bound in half]
            yield from self._with_rare_times_alone(ShortGroups(rows, starts))

    def _call_on(self, groups: ShortGroups) -> Iterator[pa.Table]:
        calls = self.calls_on_groups(groups)
        if self.spec.has_merge:
            return self.call_and_merge(calls)
        return self.results_of(FN, calls, self.final_expectation)

    def map_slice(self, rows: pa.Table) -> tuple[list[pa.Table], list[pa.Table]]:
        """Returns the slice's final results, and what `merge_results` must get of it."""
        with self._describing_errors():
            calls = self.calls_on_slices(self.key_row(rows), [[rows]])
            return [], list(self.results_of(FN, calls, self.slice_expectation))

    def merge_results(self, key_row: pa.Table, results: list[pa.Table]) -> Iterator[pa.Table]:
        with self._describing_errors():
            self.context.location = lambda: key_location(key_row, 0)
            calls = self.calls_on_slices(key_row, [[concatenated(results)]])
            yield from self.results_of(MERGE, calls, self.final_expectation)

    def close(self) -> None:
        with self._describing_errors():
            self.context.instances.close()

    @contextmanager
    def _describing_errors(self) -> Iterator[None]:
        self.context.location = lambda: None
        try:
            yield
        except Exception as error:
            raise describe_failure(error, self.context.location).error() from None
