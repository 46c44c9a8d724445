"""Calls the user's functions in a Spark task, through the engine's own grouping."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

import pyarrow as pa

from unskew.operators.context import TaskContext
from unskew.operators.failures import at_key, describe_failure
from unskew.operators.rows import Instances
from unskew.operators.tables.arrays import concatenated
from unskew.operators.tables.grouping import Grouping, MapGroups, key_of
from unskew.operators.tables.shuffling import ShortGroups


class Caller(Grouping):
    """Its errors name the key, and hold the user's traceback."""

    def __init__(self, step: MapGroups) -> None:
        # Memory and retries are Spark's to manage.
        context = TaskContext(
            functions=step.functions,
            instances=Instances(),
            memory=sys.maxsize,
            memory_share=1,
            clock_s=perf_counter,
            attempt=0,
            may_retry=False,
            announce=lambda news: None,
            trace=None,
        )
        super().__init__(replace(step, functions=tuple(range(len(step.functions)))), context)

    def key_row(self, rows: pa.Table) -> pa.Table:
        return self._keys_of(ShortGroups(rows, [0, 1]))

    def on_groups(self, groups: ShortGroups) -> Iterator[pa.Table]:
        with self._explained():
            calls = self._short_calls(groups)
            yield from (
                self._merged(calls)
                if self._recipe.has_merge
                else self._output(0, calls, self._last)
            )

    def on_slice(self, rows: pa.Table) -> list[pa.Table]:
        with self._explained():
            return list(self._output(0, self._calls_on(self.key_row(rows), [[rows]]), self._sliced))

    def on_results(self, key_row: pa.Table, results: list[pa.Table]) -> Iterator[pa.Table]:
        with self._explained():
            self.context.place = lambda: at_key(key_of(key_row, 0))
            calls = self._calls_on(key_row, [[concatenated(results)]])
            yield from self._output(1, calls, self._last)

    def close(self) -> None:
        with self._explained():
            self.context.instances.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self.context.place = lambda: None
        try:
            yield
        except Exception as error:
            raise describe_failure(error, self.context.place).error() from None
