"""The trials of `map_groups`, with a `merge` or with margins."""

import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.operators.context import TaskContext
from unskew.operators.contracts.samples import HEAD_BYTES
from unskew.operators.contracts.trials import (
    MOST_BYTES,
    MOST_RECORDS,
    NARROW_TOLERANCES,
    TOLERANCE,
    Inconclusive,
    Result,
    Slicing,
    Trial,
)
from unskew.operators.conversions import records_of
from unskew.operators.map_groups.calls import FN, key_of
from unskew.operators.map_groups.margins import MapSlices, MarginGrouping
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.map_groups.tasks import Grouping
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.operators.tables.arrays import taken
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.held_batches import HeldBatches
from unskew.operators.user_objects import has_flush_or_close
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.row_format import row_hashes
from unskew.shuffle.tables.taking import take_rows

# Arrow's names for the narrow floats, which may lie deep inside a type.
_NARROW_TYPES = {"float": "float32", "halffloat": "float16"}
_ROWS_PAST_MARGINS = 64


class CheckedMerge(Grouping):
    """Calls a step's functions as a job does for a divided key."""

    is_guarded = False

    def trials(self, rows: pa.Table) -> list[Trial]:
        return [_TableTrial(self, rows)] if _may_call(self) else []

    def run(self, slices: list[pa.Table]) -> tuple[list[pa.Table], list[pa.Table]]:
        """Returns the results of `merge`, and those of `fn` on the slices."""
        keys = self.key_row(slices[0])
        # One slice at a time, as in a job: Spark's local times are restored from the last input.
        calls = (self.calls_on_slices(keys, [[rows]]) for rows in slices)
        results = (self.results_of(FN, call, self.slice_expectation) for call in calls)
        partials = list(_bounded(chain.from_iterable(results)))
        held = HeldBatches(iter(partials), sys.maxsize, new_path=str)
        return list(_bounded(self.merge_held(held, keys))), partials


class CheckedMargins(MarginGrouping):
    is_guarded = False

    def note_call(self, seconds: float, rows: int, keys: pa.Table, group: int) -> None:
        pass

    def trials(self, rows: pa.Table) -> list[Trial]:
        """Only a little more than the margins is needed, however few rows a duration holds."""
        reducer = self.reducer_of(GroupRows(self.schema, [rows]))
        starts = range(len(rows))
        beyond = bisect_left(starts, 1, key=reducer.margins.start)
        needed = reducer.margins.stop(min(len(rows), beyond + _ROWS_PAST_MARGINS))
        return [_MarginTrial(self, rows[:needed])] if _may_call(self) else []


def _may_call(grouping: Grouping) -> bool:
    functions = (grouping.context.functions[slot] for slot in grouping.spec.functions)
    return not any(map(has_flush_or_close, functions))


def table_trials(
    spec: ShuffleSpec, context: TaskContext, groups: Groups, most_rows: int
) -> tuple[list[Trial], int]:
    """Returns the trials on the current group's first rows, and how many of those are distinct."""
    assert isinstance(spec, MapGroups)
    grouping = (
        CheckedMargins(spec, context)
        if isinstance(spec, MapSlices)
        else CheckedMerge(spec, context)
    )
    rows, has_more = grouping.row_format.new_rows(), True
    # Row by row, so that where it stops does not depend on the chunks.
    while has_more and len(rows) < most_rows and rows.size() < HEAD_BYTES:
        has_more = take_rows(groups, rows, 1, sys.maxsize)
    table = grouping.row_format.table(rows)
    return grouping.trials(table), len(set(row_hashes(table).tolist()))


class _TableTrial(Trial):
    def __init__(self, grouping: Grouping, rows: pa.Table) -> None:
        self._grouping, self._rows, self.count = grouping, rows, len(rows)
        self.key = key_of(rows.select(grouping.keys.names), 0)

    def run(self, slicing: Slicing) -> Result:
        slices = [taken(self._rows, np.array(numbers, np.int64)) for numbers in slicing]
        assert isinstance(self._grouping, CheckedMerge)
        return Result(*self._grouping.run(slices))

    def opened(self, result: Result) -> Result:
        results, partials, _ = result
        types = " ".join(str(table.schema.types) for table in [self._rows, *results, *partials])
        narrow = _NARROW_TYPES.keys() & re.findall(r"\w+", types)
        tolerance = max([TOLERANCE, *(NARROW_TOLERANCES[_NARROW_TYPES[name]] for name in narrow)])
        return Result(_records(results), _records(partials), tolerance)

    def values(self) -> list[Any]:
        return records_of(self._rows.drop_columns(self._grouping.keys.names))

    def with_numbers(self, change: Callable[[Any], Any]) -> Trial:
        rows = self._rows
        for index, field in enumerate(rows.schema):
            is_number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
            if is_number and field.name not in self._grouping.keys.names:
                numbers = [number and change(number) for number in rows.column(index).to_pylist()]
                rows = rows.set_column(index, field, pa.array(numbers, field.type))
        return type(self)(self._grouping, rows)


class _MarginTrial(_TableTrial):
    rule = "the function looks further than its `lookback` and `lookahead`, so widen those"
    may_have_ties = False

    def run(self, slicing: Slicing) -> Result:
        assert isinstance(self._grouping, MarginGrouping)
        rows = taken(self._rows, np.arange(self.count))  # a function may change its own
        reducer = self._grouping.reducer_of(GroupRows(rows.schema, [rows]))
        return Result(list(reducer.reduce([*(numbers[0] for numbers in slicing), self.count])), [])


def _bounded(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rows = size = 0
    for table in tables:
        rows, size = rows + max(1, len(table)), size + table.nbytes
        if rows >= MOST_RECORDS or size >= MOST_BYTES:
            raise Inconclusive
        yield table


def _records(tables: list[pa.Table]) -> list[dict[str, Any]]:
    return [record for table in tables for record in records_of(table)]
