"""Plans and makes the calls of `fn` and `merge`, and turns what they give into tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from unskew.errors import RecordError
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import columns_text
from unskew.operators.large_group_advice import ANY_CONTRACT
from unskew.operators.lazy_imports import guarded_groups, guards
from unskew.operators.map_groups.calls import FN, MERGE, Calls, CallTimer, key_location
from unskew.operators.tables.arrays import concatenated, taken
from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.held_batches import HeldBatches
from unskew.operators.tables.integer_nulls import traits_of
from unskew.operators.tables.key_argument import named, takes_key
from unskew.operators.tables.result_buckets import FULL_LOAD
from unskew.operators.tables.results import Results
from unskew.operators.tables.shuffling import (
    TableShuffle,
    ordered_by,
)
from unskew.operators.tables.views import View, key_tuples, view_of
from unskew.shuffle.tables.keys import KeyColumns

if TYPE_CHECKING:
    from unskew.operators.map_groups.spec import MapGroups

# How long results may gather while a function goes on yielding them.
_GATHER_S = 0.03


class GroupCaller(TableShuffle):
    """Calls the user's functions on groups and their slices.

    A subclass changes what the functions get by overriding the hooks: the class variables,
    `size_remedies`, `prepare_input`, `make_view` and `bind_key`.
    """

    # How an error message names `fn`.
    function_role: ClassVar[str] = "the function of map_groups"
    # How many parameters `fn` has for a group's rows, after the optional one for its key.
    tables_per_call: ClassVar[int] = 1
    # Whether the job's `rejects`, `timeout` and `retries` apply to its calls.
    is_guarded: ClassVar[bool] = True

    def __init__(self, spec: "MapGroups", context: TaskContext) -> None:
        [schema] = spec.input_schemas
        super().__init__(schema, KeyColumns.of(schema, spec.by), context)
        self.order = ordered_by(schema, spec.order_by) if spec.order_by else None
        self.spec = spec
        role = "merge" if spec.has_merge else self.function_role
        traits = spec.traits or frozenset()
        self._traits = spec.traits if spec.needs_traits else None
        known = spec.output_schema, schema, spec.format, spec.by, spec.schema
        # The first describes the operator's output, and the second what `fn` gives to a `merge`.
        self.final_expectation = Expectation(
            role, *known, merges=spec.has_merge, watches_keys=spec.adds_keys, traits=traits
        )
        self.slice_expectation = replace(
            Expectation(self.function_role, *known), schema=None, is_last=False
        )
        # A whole group is held twice: as Arrow has it, and in the function's format.
        self._largest_group = context.worker_memory // 2
        self.timer = CallTimer()
        # A group counts from when it is read until its last function gives a row.
        self.groups_without_rows = 0
        self._changes_keys = False
        self._takes_key: dict[int, bool] = {}
        self.calls_in_flight = spec.concurrency or 1
        # Groups, slices or sessions that have been given their ordinals.
        self.numbered = 0
        is_guarded = self.is_guarded and spec.is_guarded
        self.guarded = guarded_groups.GroupCalls(self) if is_guarded else None

    @property
    def drops_keys(self) -> bool:
        """Whether a key that has been reduced may be missing from the results."""
        return self._changes_keys or self.groups_without_rows > 0

    def size_remedies(self) -> str:
        """Hook: what the error advises if a group is too large for a worker's memory."""
        divide = "" if self.spec.has_merge else f"{ANY_CONTRACT} so that it can be divided, "
        return f"{divide}set `batches=True` to get it in pieces, `select` fewer columns"

    def prepare_input(self, table: pa.Table) -> pa.Table:
        """Hook: changes rows or keys just before they are converted to the function's format."""
        return table

    def make_view(self, table: pa.Table, traits: ColumnTraits | None = None) -> View:
        """Hook: converts a batch of groups, so that any range of its rows can go to a function."""
        return view_of(self.prepare_input(table), self.spec.format, self.keys.names, traits)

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
        if index == FN and self.spec.concurrency is not None:
            function = guards.awaiting(function, self.spec, self.context)
        return function, self._takes_key[index]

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
        if self.guarded is not None and not calls.is_guess:
            yield from self.guarded.run(index, calls, results)
            return
        keys, view, on_slowest, timer = calls.keys, calls.view, calls.on_slowest, self.timer
        context, add, group = self.context, results.add, 0
        function = self.bind_key(index, keys, lambda: group)

        def location() -> object:
            return key_location(keys, group)

        context.location = location
        timer.start()
        context.leave_trace()  # a task that traces takes one group at a time
        for group, row_range in calls.row_ranges:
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
                timer.lap(group, on_slowest)
            if results.load >= FULL_LOAD:
                yield True
                context.location = location
                timer.start()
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
                    self._note_changed_key(key_location(calls.keys, results.rekeyed_group))
                yield table
        self.groups_without_rows -= calls.given_up() + (len(filled) if expected.is_last else 0)

    def _note_changed_key(self, location: object) -> None:
        self._changes_keys = True
        if self.spec.must_keep_keys:
            self.context.location = lambda: location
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
        table, bounds, waiting = read

        def fresh_view(start: int, stop: int) -> Any:
            return self.make_view(table[start:stop], self._traits)(0, stop - start)

        numbers = count() if waiting is None else waiting.claims(bounds)
        self.numbered += len(bounds) - 1
        return Calls(
            keys=self._keys_of(read),
            row_ranges=zip(numbers, pairwise(bounds), strict=False),
            view=self._batched_if_asked(self.make_view(table, self._traits)),
            given_up=int if waiting is None else partial(waiting.given_up, bounds),
            first=self.numbered - (len(bounds) - 1),
            fresh_view=self._batched_if_asked(fresh_view),
        )

    def calls_on_slices(self, keys: pa.Table, slices: Iterable[Iterable[pa.Table]]) -> Calls:
        """Plans one call for each slice of one group. A slice comes as one or more batches."""
        argument = partial(self._argument, traits=self._traits)
        can_reread = isinstance(slices, list) and not any(isinstance(s, Iterator) for s in slices)
        self.numbered += 1
        return Calls(
            keys=keys,
            row_ranges=((0, [batches]) for batches in slices),
            view=argument,
            first=self.numbered - 1,
            fresh_view=argument if can_reread else None,
        )

    def call_and_merge(self, calls: Calls) -> Iterator[pa.Table]:
        """Calls `fn` and then `merge`. A group's results wait in memory in between."""
        results = Results(self.slice_expectation, by_type=True)
        for has_ended in self._run_calls(FN, calls, results):
            if has_ended and len(calls.keys) > 1:
                yield from self._merge_results(results, calls)
        yield from self._merge_results(results, calls)
        self.groups_without_rows -= calls.given_up()

    def _merge_results(self, results: Results, calls: Calls) -> Iterator[pa.Table]:
        tables, ranges_by_group = results.take_by_group(calls.keys)
        views = list(map(self.make_view, tables))

        def view(*row_ranges: tuple[int, int, int]) -> Any:
            if len(row_ranges) > 1:
                return fresh_view(*row_ranges)
            number, start, stop = row_ranges[0]
            return views[number](start, stop)

        def fresh_view(*row_ranges: tuple[int, int, int]) -> Any:
            table = concatenated([tables[number][start:stop] for number, start, stop in row_ranges])
            return self.make_view(table)(0, len(table))

        merges = Calls(
            keys=calls.keys,
            row_ranges=ranges_by_group.items(),
            view=self._batched_if_asked(view),
            first=calls.first,
            fresh_view=self._batched_if_asked(fresh_view),
            counts_groups=False,
        )
        return self.results_of(MERGE, merges, self.final_expectation)

    def merge_held(self, held: HeldBatches, keys: pa.Table) -> Iterator[pa.Table]:
        """Calls `merge` on the results of all the slices of one key."""
        if held.schema is not None:
            traits = None
            if self.spec.in_batches and self.spec.needs_traits:
                traits = frozenset(chain.from_iterable(map(traits_of, held.batches())))
            arguments = held.batches(), traits, "the results of a key's slices take"
            calls = Calls(
                keys=keys,
                row_ranges=[(0, arguments)],
                view=self._argument,
                first=self.numbered - 1,
                counts_groups=False,
            )
            yield from self.results_of(MERGE, calls, self.final_expectation)

    def _argument(
        self,
        batches: Iterable[pa.Table],
        traits: ColumnTraits | None,
        subject: str = "a group takes",
    ) -> Any:
        """Turns batches of one group into what a function gets: one table, or an iterator."""

        def view(table: pa.Table) -> Any:
            return self.make_view(table, traits)(0, len(table))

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
