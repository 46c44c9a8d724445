"""`map_groups`: a function on each group of a table, and a `merge` of its slices' results."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from unskew.columns.values import shown_value
from unskew.errors import RecordError
from unskew.formats.arrow.schemas import folded
from unskew.operators.base import (
    GroupKeys,
    HotKeys,
    MapOperator,
    RequiredColumns,
    SchemaOrigin,
    WrittenColumns,
)
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, columns_text, function_name, orderings_text
from unskew.operators.failures import at_key
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.slices import Slices
from unskew.operators.tables.arguments import named, takes_key
from unskew.operators.tables.arrays import concatenated, taken
from unskew.operators.tables.base import Ordering, all_written, open_schema
from unskew.operators.tables.buckets import FULL_LOAD
from unskew.operators.tables.declared import with_orders
from unskew.operators.tables.expectation import Expectation
from unskew.operators.tables.grouped import LongGroup, ShortGroups
from unskew.operators.tables.holding import HeldBatches
from unskew.operators.tables.nulls import Findings, findings_in
from unskew.operators.tables.results import Results
from unskew.operators.tables.shuffling import (
    GroupReader,
    TableShuffle,
    TableShuffleSpec,
    ordered_by,
)
from unskew.operators.tables.views import View, key_tuples, view_of
from unskew.operators.without_shuffle import WithoutShuffle
from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.spools import block_table, table_block

# A slice is claimed whole, so it is short enough to leave most of its span to be cut.
_SLICES_PER_SPAN = 32
_SHORTEST_SLICE = 256
# How long results may gather while a function goes on yielding them.
_GATHER_S = 0.03
_FIRST_ROLE = "the function of map_groups"


@dataclass(frozen=True, eq=False)
class MapGroups(TableShuffleSpec):
    name = "map_groups"
    by: tuple[str, ...]
    order_by: tuple[Ordering, ...]
    format: str
    in_batches: bool
    schema: pa.Schema | None
    # Of the whole input, under pandas.
    findings: Findings | None = None

    @property
    def has_merge(self) -> bool:
        return len(self.functions) > 1

    @property
    def is_divisible(self) -> bool:
        return self.has_merge

    @property
    def has_contract(self) -> bool:
        return self.has_merge

    @property
    def schema_origin(self) -> SchemaOrigin:
        return SchemaOrigin.DATA if self.schema is None else SchemaOrigin.DECLARATION

    @property
    def hot_keys(self) -> HotKeys:
        return HotKeys(remedy="give a `merge` that joins the results of `fn` on slices of a key")

    @property
    def adds_keys(self) -> bool:
        """Whether the key columns come from the engine, so that no function can change them."""
        return self.schema is not None and not folded(self.by) & folded(self.schema.names)

    def describe(self) -> str:
        fn, merge, *_ = *map(function_name, self.functions), ""
        order = orderings_text(self.order_by)
        return call_text(self.name, columns_text(self.by), fn, order_by=order, merge=merge)

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return self.by if self.adds_keys else None

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        """A shuffle also sorts a group, divides it, and finds the types that pandas gets."""
        needs_shuffle = self.order_by or self.has_merge or self.format == "pandas"
        return WithoutShuffle.of(self) if input_keys == self.by and not needs_shuffle else None

    def writes_keys(self, written: WrittenColumns) -> bool:
        return self.adds_keys and all_written(self.by, written)

    def named_columns(self, side: int) -> Iterable[str]:
        return [*self.by, *(ordering.name for ordering in self.order_by)]

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return None

    def _resolved(self) -> Self:
        found = self._keys(self.by)
        by, output = tuple(dict.fromkeys(found)), None
        if (schema := self.schema) is not None:
            schema = with_orders(schema, self.input_schemas[0])
            # A key that `schema` spells as `by` does is still the key.
            for given, name in zip(self.by, found, strict=True):
                if name not in schema.names and (place := schema.get_field_index(given)) >= 0:
                    schema = schema.set(place, schema.field(place).with_name(name))
            absent = [name for name in by if name not in schema.names]
            output = pa.schema([*map(self.input_schemas[0].field, absent), *schema])
        return replace(self, by=by, order_by=self._orderings(self.order_by), output_schema=output)

    def empty_schema(self) -> pa.Schema:
        return open_schema(map(self.input_schemas[0].field, self.by))

    @property
    def needs_findings(self) -> bool:
        """If a group may come in parts, which must all have the same types."""
        return self.format == "pandas" and (self.has_merge or self.in_batches)

    def inspected(self, records: Iterator[Any], findings: set[Any]) -> Iterator[Any]:
        for table in records:
            findings.update(findings_in(table) if self.format == "pandas" else ())
            yield table

    def with_findings(self, findings: frozenset[Any]) -> Self:
        return replace(self, findings=findings)

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return Grouping(self, context)


class _Calls(NamedTuple):
    # A row for each group.
    keys: pa.Table
    # Makes a function's argument from a stretch, each of which comes with its group's number.
    view: Callable[..., Any]
    stretches: Iterable[tuple[int, Sequence[Any]]]
    on_slowest: Callable[[int, float], None] | None = None


class Grouping(TableShuffle):
    def __init__(self, spec: MapGroups, context: TaskContext) -> None:
        super().__init__(spec, KeyColumns.of(spec.input_schemas[0], spec.by), context)
        self.order = ordered_by(self.schema, spec.order_by) if spec.order_by else None
        self._spec, self._format = spec, spec.format
        role = "merge" if spec.has_merge else _FIRST_ROLE
        findings = spec.findings or frozenset()
        self._findings = spec.findings if spec.needs_findings else None
        known = spec.output_schema, self.schema, spec.format, spec.by, spec.schema
        self._last = Expectation(role, *known, merges=spec.has_merge, findings=findings)
        self._sliced = replace(Expectation(_FIRST_ROLE, *known), schema=None, is_last=False)
        # A whole group is held twice: as Arrow has it, and in its format.
        self._largest_group = context.worker_memory // 2
        merge = "" if spec.has_merge else "give a `merge` so that it can be sliced, "
        self._remedies = f"{merge}set `batches=True` to get it in pieces, `select` fewer columns"
        self._slowest_s = 0.0
        # Each counts from when it is read until its last function gives a row.
        self._groups_without_rows = 0
        self._takes_key: dict[int, bool] = {}

    def _function(self, number: int) -> Callable[..., Any]:
        return self.context.function(self._spec.functions[number])

    def _keyed(self, number: int, keys: pa.Table, group: Callable[[], int]) -> Callable[[Any], Any]:
        """The function, given the key of the `group` that is due in each way that it expects."""
        function, is_named = self._function(number), self._format == "pandas"
        if number not in self._takes_key:
            self._takes_key[number] = takes_key(function)
        if not (has_two := self._takes_key[number]) and not is_named:
            return function
        tuples, in_batches = (
            key_tuples(self._presented(keys), self._format),
            self._spec.in_batches,
        )

        def call(rows: Any) -> Any:
            key = tuples[group()] if keys.num_columns else ()
            if is_named:
                rows = (named(own, key) for own in rows) if in_batches else named(rows, key)
            return function(key, rows) if has_two else function(rows)

        return call

    def _presented(self, table: pa.Table) -> pa.Table:
        """The last chance to change what a function gets."""
        return table

    def _view(self, table: pa.Table, findings: Findings | None = None) -> View:
        return view_of(self._presented(table), self._format, self.keys.names, findings)

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        groups.times_keys = False
        longest = sys.maxsize
        if self._spec.has_merge:
            longest = max(_SHORTEST_SLICE, slices.span_records // _SLICES_PER_SPAN)
        for read in GroupReader(groups, self.schema, self.context).read(longest):
            self._groups_without_rows += 1 if isinstance(read, LongGroup) else len(read.bounds) - 1
            if isinstance(read, LongGroup):
                yield from self._long(read, groups, slices)
            elif self._spec.has_merge:
                yield from self._merged(self._short_calls(read))
            else:
                yield from self._mapped(read, groups)
        slices.drops_keys = self._groups_without_rows > len(slices.kept)

    def reduce_grouped(self, reads: Iterable[ShortGroups | LongGroup]) -> Iterator[pa.Table]:
        for read in reads:
            if isinstance(read, ShortGroups):
                calls = self._short_calls(read)
            else:
                keys = self._keys_of(ShortGroups(read.first, [0, 1]))
                calls = self._calls_on(keys, [chain([read.first], read.rest)])
            yield from self._output(0, calls, self._last)

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        keys = block_table(next(results)[1])
        pieces = (block_table(block) for is_key, block in results if not is_key)
        held = HeldBatches(pieces, self.context.batch_memory, slices.new_path)
        self._groups_without_rows += 1
        yield from self._merge_held(held, keys)
        slices.drops_keys = self._groups_without_rows > 0

    def _keys_of(self, read: ShortGroups) -> pa.Table:
        return taken(read.table.select(self.keys.names), np.array(read.bounds[:-1], np.int64))

    def _calls(self, number: int, calls: _Calls, results: Results) -> Iterator[bool]:
        """Calls a function for each group. Yields when the results should be taken.

        What it yields is whether a call has just ended.
        """
        keys, view, stretches, on_slowest = calls
        context, add, group = self.context, results.add, 0
        function = self._keyed(number, keys, lambda: group)

        def place() -> str:
            return at_key(key_of(keys, group))

        context.location, began_s = place, perf_counter()
        context.leave_trace()  # a task that traces takes one group at a time
        for group, stretch in stretches:
            if (yielded := add(function(view(*stretch)), group)) is not None:
                gathered_s = perf_counter()
                for result in yielded:
                    results.add_yielded(result, group)
                    if results.load >= FULL_LOAD or (
                        results and perf_counter() - gathered_s > _GATHER_S
                    ):
                        yield False
                        context.location, gathered_s = place, perf_counter()
            if on_slowest is not None:
                began_s, seconds = (now_s := perf_counter()), now_s - began_s
                if seconds > self._slowest_s:
                    on_slowest(group, seconds)
            if results.load >= FULL_LOAD:
                yield True
                context.location, began_s = place, perf_counter()
        # A value that fits no column is found only now, and may be any group's.
        context.location = place if len(keys) == 1 else lambda: None

    def _output(self, number: int, calls: _Calls, expected: Expectation) -> Iterator[pa.Table]:
        results, filled = Results(expected), set[int]()
        for _ in chain(self._calls(number, calls, results), [True]):
            if results:
                filled |= results.groups_with_rows()
                yield results.take(calls.keys)
        self._groups_without_rows -= len(filled) if expected.is_last else 0

    def _as_given(self, view: Callable[..., Any]) -> Callable[..., Any]:
        return (lambda *stretch: iter([view(*stretch)])) if self._spec.in_batches else view

    def _short_calls(self, read: ShortGroups) -> _Calls:
        view = self._as_given(self._view(read.table, self._findings))
        return _Calls(self._keys_of(read), view, enumerate(pairwise(read.bounds)))

    def _calls_on(self, keys: pa.Table, slices: Iterable[Iterable[pa.Table]]) -> _Calls:
        """One for each slice of one group."""
        argument = partial(self._argument, findings=self._findings)
        return _Calls(keys, argument, ((0, [pieces]) for pieces in slices))

    def _mapped(self, read: ShortGroups, groups: Groups) -> Iterator[pa.Table]:
        calls = self._short_calls(read)

        def on_slowest(group: int, seconds: float) -> None:
            rows = read.bounds[group + 1] - read.bounds[group]
            self._slowest_s, groups.slowest = seconds, (seconds, rows, key_of(calls.keys, group))

        return self._output(0, calls._replace(on_slowest=on_slowest), self._last)

    def _merged(self, calls: _Calls) -> Iterator[pa.Table]:
        """For whole groups, or for one group's slices. A group's results wait in memory."""
        results = Results(self._sliced, by_type=True)
        for has_ended in self._calls(0, calls, results):
            if has_ended and len(calls.keys) > 1:
                yield from self._merge_results(results, calls.keys)
        yield from self._merge_results(results, calls.keys)

    def _merge_results(self, results: Results, keys: pa.Table) -> Iterator[pa.Table]:
        tables, stretches = results.take_stretches(keys)
        views = list(map(self._view, tables))

        def view(*own: tuple[int, int, int]) -> Any:
            if len(own) == 1:
                number, start, stop = own[0]
                return views[number](start, stop)
            table = concatenated([tables[number][start:stop] for number, start, stop in own])
            return self._view(table)(0, len(table))

        merges = _Calls(keys, self._as_given(view), stretches.items())
        return self._output(1, merges, self._last)

    def _long(self, read: LongGroup, groups: Groups, slices: Slices) -> Iterator[pa.Table]:
        keys = self._keys_of(ShortGroups(read.first, [0, 1]))
        self.context.location = lambda: at_key(groups.key())
        pieces, began = (
            chain([read.first], read.rest),
            groups.records - groups.left - len(read.first),
        )
        if not self._spec.has_merge:
            began_s = self.context.clock_s()
            yield from self._output(0, self._calls_on(keys, [pieces]), self._last)
            groups.seal()
            if (seconds := self.context.clock_s() - began_s) > self._slowest_s:
                self._slowest_s = seconds
                groups.slowest = seconds, groups.records - began, groups.key()
            return
        slices_of = [pieces] if self._spec.in_batches else ([piece] for piece in pieces)
        results = self._output(0, self._calls_on(keys, slices_of), self._sliced)
        held = HeldBatches(results, self.context.batch_memory, slices.new_path)
        if groups.seal():
            blocks = ((False, table_block(piece)) for piece in held.pieces())
            slices.keep(groups, chain([(True, table_block(keys))], blocks))
        else:
            yield from self._merge_held(held, keys)

    def _merge_held(self, held: HeldBatches, keys: pa.Table) -> Iterator[pa.Table]:
        if held.schema is not None:
            findings = None
            if self._spec.in_batches and self._spec.needs_findings:
                findings = frozenset(chain.from_iterable(map(findings_in, held.pieces())))
            stretch = held.pieces(), findings, "the results of a key's slices take"
            yield from self._output(1, _Calls(keys, self._argument, [(0, stretch)]), self._last)

    def _argument(
        self, pieces: Iterable[pa.Table], findings: Findings | None, subject: str = "a group takes"
    ) -> Any:
        """Some pieces of one group, as a function gets them."""

        def view(table: pa.Table) -> Any:
            return self._view(table, findings)(0, len(table))

        if self._spec.in_batches:
            return map(view, pieces)
        held, rows, size = list[pa.Table](), 0, 0
        for piece in pieces:
            rows, size = rows + len(piece), size + piece.nbytes
            # Past the limit they are only measured.
            held = [] if size > self._largest_group else held
            held.append(piece)
        if size > self._largest_group and rows > len(held[0]):
            raise RecordError(
                f"{subject} {size:,} bytes in {rows:,} rows, and a worker can hold "
                f"{self._largest_group:,} whole; {self._remedies}, or raise the engine's `memory`"
            )
        return view(pa.concat_tables(held))


def key_of(keys: pa.Table, group: int) -> Any:
    key = tuple(shown_value(column[group]) for column in keys.columns)
    return key[0] if len(key) == 1 else key
