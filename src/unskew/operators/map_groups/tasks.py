"""The tasks' side of `map_groups`.

Short groups come many to a batch, which is converted to the function's format once. A long group
comes batch by batch. With a `merge`, `fn` gets it in slices, and if another task has some of those,
the results wait in scratch until a stitch task merges them.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from unskew.columns.values import shown_value
from unskew.errors import RecordError
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import columns_text
from unskew.operators.failures import at_key
from unskew.operators.findings import Findings
from unskew.operators.slices import Slices
from unskew.operators.tables.arguments import named, takes_key
from unskew.operators.tables.arrays import concatenated, taken
from unskew.operators.tables.buckets import FULL_LOAD
from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.holding import HeldBatches
from unskew.operators.tables.nulls import findings_in
from unskew.operators.tables.results import Results
from unskew.operators.tables.shuffling import (
    GroupReader,
    TableShuffle,
    ordered_by,
)
from unskew.operators.tables.views import View, key_tuples, view_of
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.spools import block_table, table_block

if TYPE_CHECKING:
    from unskew.operators.map_groups.spec import MapGroups

# The indexes of the user's two functions in `MapGroups.functions`.
FN, MERGE = 0, 1
# A slice is claimed whole, so it is short enough to leave most of its span to be cut.
_SLICES_PER_SPAN = 32
_SHORTEST_SLICE = 256
# How long results may gather while a function goes on yielding them.
_GATHER_S = 0.03


class Calls(NamedTuple):
    """Some calls that are due to one of the user's functions."""

    keys: pa.Table  # a row for each group
    # For each call, its group's number and the arguments for `view`, such as a start and a stop.
    row_ranges: Iterable[tuple[int, Sequence[Any]]]
    # Makes what the user's function gets.
    view: Callable[..., Any]
    # Is told the group and the seconds of each call that is the task's slowest so far.
    on_slowest: Callable[[int, float], None] | None = None


class Grouping(TableShuffle):
    """Calls the user's functions on the groups of a span.

    A subclass changes what the functions get by overriding the hooks: the two class variables,
    `size_remedies`, `prepare_input`, `make_view` and `bind_key`.
    """

    # How an error message names `fn`.
    function_role: ClassVar[str] = "the function of map_groups"
    # How many parameters `fn` has for a group's rows, after the optional one for its key.
    tables_per_call: ClassVar[int] = 1

    def __init__(self, spec: "MapGroups", context: TaskContext) -> None:
        [schema] = spec.input_schemas
        super().__init__(schema, KeyColumns.of(schema, spec.by), context)
        self.order = ordered_by(schema, spec.order_by) if spec.order_by else None
        self.spec = spec
        role = "merge" if spec.has_merge else self.function_role
        findings = spec.findings or frozenset()
        self._findings = spec.findings if spec.needs_findings else None
        known = spec.output_schema, schema, spec.format, spec.by, spec.schema
        # The first describes the operator's output, and the second what `fn` gives to a `merge`.
        self.final_expectation = Expectation(
            role, *known, merges=spec.has_merge, watches_keys=spec.adds_keys, findings=findings
        )
        self.slice_expectation = replace(
            Expectation(self.function_role, *known), schema=None, is_last=False
        )
        # A whole group is held twice: as Arrow has it, and in the function's format.
        self._largest_group = context.worker_memory // 2
        self.slowest_s = 0.0
        # A group counts from when it is read until its last function gives a row.
        self.groups_without_rows = 0
        self._changes_keys = False
        self._takes_key: dict[int, bool] = {}

    @property
    def drops_keys(self) -> bool:
        """Whether a key that has been reduced may be missing from the results."""
        return self._changes_keys or self.groups_without_rows > 0

    def size_remedies(self) -> str:
        """Hook: what the error advises if a group is too large for a worker's memory."""
        contract = {
            "row for row": "give `lookback` or `lookahead`",
            "other": "give a `gap` or a `merge`, or use `scan_groups`,",
        }.get(self.calls or "", "give `lookback`, `gap` or a `merge`, or use `scan_groups`,")
        divide = "" if self.spec.has_merge else f"{contract} so that it can be divided, "
        return f"{divide}set `batches=True` to get it in pieces, `select` fewer columns"

    def prepare_input(self, table: pa.Table) -> pa.Table:
        """Hook: changes rows or keys just before they are converted to the function's format."""
        return table

    def make_view(self, table: pa.Table, findings: Findings | None = None) -> View:
        """Hook: converts a batch of groups, so that any range of its rows can go to a function."""
        return view_of(self.prepare_input(table), self.spec.format, self.keys.names, findings)

    def bind_key(
        self, index: int, keys: pa.Table, group: Callable[[], int]
    ) -> Callable[[Any], Any]:
        """Hook: wraps a user's function so that it takes only what a view gives.

        `group()` is the row of `keys` whose call is due. The wrapper passes that key on if the
        function has a parameter for it, and makes it the `name` of a pandas frame.
        """
        function, has_key = self.user_function(index)
        is_named = self.spec.format == "pandas"
        if not has_key and not is_named:
            return function
        tuples = key_tuples(self.prepare_input(keys), self.spec.format)
        in_batches = self.spec.in_batches

        def call(rows: Any) -> Any:
            key = tuples[group()] if keys.num_columns else ()
            if is_named:
                rows = (named(batch, key) for batch in rows) if in_batches else named(rows, key)
            return function(key, rows) if has_key else function(rows)

        return call

    def user_function(self, index: int) -> tuple[Callable[..., Any], bool]:
        """Returns the function at `FN` or `MERGE`, and whether it has a parameter for the key."""
        function = self.context.function(self.spec.functions[index])
        if index not in self._takes_key:
            self._takes_key[index] = takes_key(function, self.tables_per_call)
        return function, self._takes_key[index]

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        longest = sys.maxsize
        if self.spec.has_merge:
            longest = max(_SHORTEST_SLICE, slices.span_records // _SLICES_PER_SPAN)
        for read in GroupReader(groups, self.row_format, self.context).read(longest):
            self.groups_without_rows += 1 if isinstance(read, LongGroup) else len(read.bounds) - 1
            if isinstance(read, LongGroup):
                yield from self._reduce_long(read, groups, slices)
            elif self.spec.has_merge:
                yield from self.call_and_merge(self.calls_on_groups(read))
            else:
                yield from self._reduce_short(read, groups)
        slices.drops_keys = self._changes_keys or self.groups_without_rows > len(slices.kept)

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, ShortGroups):
                calls = self.calls_on_groups(read)
            else:
                keys = self.key_row(read.first)
                calls = self.calls_on_slices(keys, [chain([read.first], read.rest)])
            yield from self.results_of(FN, calls, self.final_expectation)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        keys = block_table(next(results)[1])
        batches = (block_table(block) for is_key, block in results if not is_key)
        held = HeldBatches(batches, self.context.batch_memory, slices.new_path)
        self.groups_without_rows += 1
        yield from self.merge_held(held, keys)
        slices.drops_keys = self.drops_keys

    def key_row(self, rows: pa.Table) -> pa.Table:
        """Returns the key columns of one group's rows, as a table with one row."""
        return self._keys_of(ShortGroups(rows, [0, 1]))

    def _keys_of(self, read: ShortGroups) -> pa.Table:
        return taken(read.table.select(self.keys.names), np.array(read.bounds[:-1], np.int64))

    def _run_calls(self, index: int, calls: Calls, results: Results) -> Iterator[bool]:
        """Makes the calls and adds what they give to `results`.

        It yields whenever the caller should empty `results`: True between two calls, and False
        while a function is still yielding.
        """
        keys, row_ranges, view, on_slowest = calls
        context, add, group = self.context, results.add, 0
        function = self.bind_key(index, keys, lambda: group)

        def location() -> str:
            return at_key(key_of(keys, group))

        context.location, began_s = location, perf_counter()
        context.leave_trace()  # a task that traces takes one group at a time
        for group, row_range in row_ranges:
            if (yielded := add(function(view(*row_range)), group)) is not None:
                gathered_s = perf_counter()
                for result in yielded:
                    results.add_yielded(result, group)
                    if results.load >= FULL_LOAD or (
                        results and perf_counter() - gathered_s > _GATHER_S
                    ):
                        yield False
                        context.location, gathered_s = location, perf_counter()
            if on_slowest is not None:
                began_s, seconds = (now_s := perf_counter()), now_s - began_s
                if seconds > self.slowest_s:
                    on_slowest(group, seconds)
            if results.load >= FULL_LOAD:
                yield True
                context.location, began_s = location, perf_counter()
        # A value that fits no column is found only now, and may be any group's.
        context.location = location if len(keys) == 1 else lambda: None

    def results_of(
        self, index: int, calls: Calls, expected: Expectation, given: Counter[int] | None = None
    ) -> Iterator[pa.Table]:
        """Calls the function at `FN` or `MERGE`, and yields its results as tables.

        `given` counts each group's rows in them.
        """
        results, filled = Results(expected), set[int]()
        for _ in chain(self._run_calls(index, calls, results), [True]):
            if results:
                filled |= results.groups_with_rows()
                if given is not None:
                    results.count_rows(given)
                table = results.take(calls.keys)
                if results.rekeyed_group is not None:
                    self._note_changed_key(key_of(calls.keys, results.rekeyed_group))
                yield table
        self.groups_without_rows -= len(filled) if expected.is_last else 0

    def _note_changed_key(self, key: Any) -> None:
        self._changes_keys = True
        if self.spec.must_keep_keys:
            self.context.location = lambda: at_key(key)
            raise RecordError(
                f"{self.final_expectation.role} changed its key, {columns_text(self.spec.by)}, "
                "which `schema` lacks; add the key there to group by its new values, or leave it "
                "out of the result to keep the group's"
            )

    def _batched_if_asked(self, view: Callable[..., Any]) -> Callable[..., Any]:
        """With `batches=True`, a function gets an iterator even if the group is one batch."""
        return (lambda *row_range: iter([view(*row_range)])) if self.spec.in_batches else view

    def calls_on_groups(self, read: ShortGroups) -> Calls:
        """Plans one call for each group."""
        view = self._batched_if_asked(self.make_view(read.table, self._findings))
        return Calls(self._keys_of(read), enumerate(pairwise(read.bounds)), view)

    def calls_on_slices(self, keys: pa.Table, slices: Iterable[Iterable[pa.Table]]) -> Calls:
        """Plans one call for each slice of one group. A slice comes as one or more batches."""
        argument = partial(self._argument, findings=self._findings)
        return Calls(keys, ((0, [batches]) for batches in slices), argument)

    def _reduce_short(self, read: ShortGroups, groups: Groups) -> Iterator[pa.Table]:
        calls = self.calls_on_groups(read)

        def on_slowest(group: int, seconds: float) -> None:
            rows = read.bounds[group + 1] - read.bounds[group]
            self.slowest_s, groups.slowest = seconds, (seconds, rows, key_of(calls.keys, group))

        calls = calls._replace(on_slowest=on_slowest)
        given = 0
        for table in self.results_of(FN, calls, self.final_expectation):
            given += len(table)
            yield table
        self._note_rows(len(read.table), given, len(calls.keys))

    def _note_rows(self, rows: int, given: int, groups: int) -> None:
        """Groups of one row each do not tell a summary from a row for each row."""
        if rows != given:
            self.calls = "other"
        elif rows > groups and self.calls is None:
            self.calls = "row for row"

    def call_and_merge(self, calls: Calls) -> Iterator[pa.Table]:
        """Calls `fn` and then `merge`. A group's results wait in memory in between."""
        results = Results(self.slice_expectation, by_type=True)
        for has_ended in self._run_calls(FN, calls, results):
            if has_ended and len(calls.keys) > 1:
                yield from self._merge_results(results, calls.keys)
        yield from self._merge_results(results, calls.keys)

    def _merge_results(self, results: Results, keys: pa.Table) -> Iterator[pa.Table]:
        tables, ranges_by_group = results.take_by_group(keys)
        views = list(map(self.make_view, tables))

        def view(*row_ranges: tuple[int, int, int]) -> Any:
            if len(row_ranges) == 1:
                number, start, stop = row_ranges[0]
                return views[number](start, stop)
            table = concatenated([tables[number][start:stop] for number, start, stop in row_ranges])
            return self.make_view(table)(0, len(table))

        merges = Calls(keys, ranges_by_group.items(), self._batched_if_asked(view))
        return self.results_of(MERGE, merges, self.final_expectation)

    def _reduce_long(self, read: LongGroup, groups: Groups, slices: Slices) -> Iterator[pa.Table]:
        keys = self.key_row(read.first)
        self.context.location = lambda: at_key(groups.key())
        batches = chain([read.first], read.rest)
        records_before = groups.records - groups.left - len(read.first)
        if not self.spec.has_merge:
            began_s = self.context.clock_s()
            calls = self.calls_on_slices(keys, [batches])
            given = 0
            for table in self.results_of(FN, calls, self.final_expectation):
                given += len(table)
                yield table
            groups.seal()
            self._note_rows(groups.records - records_before, given, 1)
            if (seconds := self.context.clock_s() - began_s) > self.slowest_s:
                self.slowest_s = seconds
                groups.slowest = seconds, groups.records - records_before, groups.key()
            return
        slices_of = [batches] if self.spec.in_batches else ([batch] for batch in batches)
        results = self.results_of(FN, self.calls_on_slices(keys, slices_of), self.slice_expectation)
        held = HeldBatches(results, self.context.batch_memory, slices.new_path)
        if groups.seal():
            blocks = ((False, table_block(batch)) for batch in held.batches())
            slices.keep(groups, chain([(True, table_block(keys))], blocks))
        else:
            yield from self.merge_held(held, keys)

    def merge_held(self, held: HeldBatches, keys: pa.Table) -> Iterator[pa.Table]:
        """Calls `merge` on the results of all the slices of one key."""
        if held.schema is not None:
            findings = None
            if self.spec.in_batches and self.spec.needs_findings:
                findings = frozenset(chain.from_iterable(map(findings_in, held.batches())))
            arguments = held.batches(), findings, "the results of a key's slices take"
            calls = Calls(keys, [(0, arguments)], self._argument)
            yield from self.results_of(MERGE, calls, self.final_expectation)

    def _argument(
        self, batches: Iterable[pa.Table], findings: Findings | None, subject: str = "a group takes"
    ) -> Any:
        """Turns batches of one group into what a function gets: one table, or an iterator."""

        def view(table: pa.Table) -> Any:
            return self.make_view(table, findings)(0, len(table))

        if self.spec.in_batches:
            return map(view, batches)
        held, rows, size = list[pa.Table](), 0, 0
        for batch in batches:
            rows, size = rows + len(batch), size + batch.nbytes
            # Past the limit they are only measured.
            held = [] if size > self._largest_group else held
            held.append(batch)
        if size > self._largest_group and rows > len(held[0]):
            raise RecordError(
                f"{subject} {size:,} bytes in {rows:,} rows, and a worker can hold "
                f"{self._largest_group:,} whole; {self.size_remedies()}, "
                "or raise the engine's `memory`"
            )
        return view(pa.concat_tables(held))


def key_of(keys: pa.Table, group: int) -> Any:
    """Returns a group's key as messages and reports show it."""
    key = tuple(shown_value(column[group]) for column in keys.columns)
    return key[0] if len(key) == 1 else key
