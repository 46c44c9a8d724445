"""The methods of a data set that map, filter, pick and order its records, with no groups."""

import sys
from collections.abc import Callable, Sequence
from numbers import Real
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, Self

from unskew.api.caches import CacheHandle
from unskew.api.dataset_actions import Columns
from unskew.api.dataset_writers import DatasetWriters
from unskew.api.functions import refuse_generator, require_functions, require_returning, waiting
from unskew.api.lazy_imports import (
    expressions,
    row_draws,
    tables,
)
from unskew.api.loops import LoopVariables, loop_variables
from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.operators.base import MapOperator, Operator
from unskew.operators.distinct.records import Distinct
from unskew.operators.map_records import FilterRecords, FlatMap, Map
from unskew.operators.materialize import Limit, Persist
from unskew.operators.sort.records import Sort
from unskew.operators.union import Union
from unskew.plan.nodes import PlanNode
from unskew.planning.plans import require_count

if TYPE_CHECKING:
    import pyarrow.compute as pc

    from unskew.operators.random_draws import records as draws
else:
    draws = LazyModule("unskew.operators.random_draws.records")  # it needs NumPy

OrderColumns = str | tuple[str, str] | Sequence[str | tuple[str, str]]
Format = Literal["arrow", "numpy", "pandas", "polars"]

# A task nests one generator for each, on the stack.
_MOST_ROW_OPERATIONS = 1000


class DatasetSteps(DatasetWriters):
    def __init__(self, operator: Operator, *inputs: "DatasetSteps") -> None:
        """Users start from a reader, such as `read_text`, and never call this."""
        self._node: PlanNode = PlanNode.of(operator, *(source._node for source in inputs))
        self._row_operations: int = _row_operations(self._node, inputs)
        self._caches: tuple[CacheHandle, ...] = tuple(
            {c: 0 for each in inputs for c in each._caches}
        )
        self._loop_variables: LoopVariables = {}
        token = [operator.token] if isinstance(operator, Persist) else []
        for source in inputs:
            for variable, caches in source._loop_variables:
                self._loop_variables[variable, caches.union(token)] = None
        for variable in loop_variables(filter(callable, operator.functions)):
            self._loop_variables[variable, frozenset()] = None

    def map(self, fn: Callable[..., Any], *, concurrency: int | None = None) -> Self:
        """Replaces each record with `fn(record)`.

        A class that defines `__call__` is built once for each worker and job, and then closed.
        If `fn` waits, each worker keeps `concurrency` calls in flight. It may be an `async def`.

        A plain function is then called from that many threads, which share the worker's one
        instance of a class, so it must be safe for that. An `async def` runs on one event loop for
        each worker and job, one call at a time unless you give `concurrency`. An async `flush` or
        `close` runs on the same loop, so a class can keep a client that it made in its first call.
        A coroutine that runs past `timeout` is cancelled, and its worker is killed only if it has
        not stopped a second later. Under `concurrency` a generator runs up to 1 MB ahead of its
        turn, so what it yields must stay valid as it goes on.

        A table's row is a dict of plain values. When the results become a table again, a column
        that has kept its name gets back its categories or its nullable type, if its values fit.

        >>> unskew.from_items(["a", "b"]).map(str.upper).collect()
        ['A', 'B']
        """
        return type(self)(Map(functions=(fn,), **waiting(fn, concurrency)), self)

    def flat_map(self, fn: Callable[..., Any], *, concurrency: int | None = None) -> Self:
        """Replaces each record with all that `fn(record)` yields. `concurrency` is as in `map`.

        >>> unskew.from_items(["a b", "", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        return type(self)(FlatMap(functions=(fn,), **waiting(fn, concurrency)), self)

    def filter(
        self, fn: "Callable[..., Any] | pc.Expression", *, concurrency: int | None = None
    ) -> Self:
        """Keeps the records for which a function is true, or an expression of `pyarrow.compute`.

        An expression drops the rows for which it is null. Soon after a read, it lets the reader
        skip files, as `read_parquet` describes.

        >>> unskew.from_items(range(5)).filter(lambda number: number % 2).collect()
        [1, 3]
        >>> import pyarrow.compute as pc
        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> clicks.filter(pc.field("ts") > 5).collect()
        [{'user': 'ann', 'ts': 9}]
        """
        if (compute := sys.modules.get("pyarrow.compute")) and isinstance(fn, compute.Expression):
            return type(self)(expressions.filtering(fn, concurrency), self)
        if not callable(fn):
            raise ConfigError(
                f"fn is {fn!r:.80}; give a function, or an expression of pyarrow.compute, such as "
                "pc.field('a') > 2"
            )
        calls = waiting(fn, concurrency)
        refuse_generator("fn", fn)
        kind = tables.FilterRows if self._node.is_table else FilterRecords
        return type(self)(kind(functions=(fn,), **calls), self)

    def map_batches(
        self,
        fn: Callable[..., Any],
        *,
        format: Format = "arrow",
        batch_size: int | None = None,
        schema: Any = None,
    ) -> Self:
        """Calls `fn` on batches of a table, of up to `batch_size` rows, and takes what it gives.

        `format` says what a batch is, and `schema` declares the result's columns. Formats and
        results are as in `map_groups`. With `batch_size`, only a task's last batch is shorter.
        Without it, a batch has up to a few megabytes, and may be as small as one row.

        >>> rows = unskew.from_items([{"item": "tea", "price": 3}])
        >>> rows.map_batches(lambda df: df.assign(price=df.price * 2), format="pandas").collect()
        [{'item': 'tea', 'price': 6}]
        """
        require_functions(fn=fn)
        return type(self)(tables.batch_mapping(fn, format, batch_size, schema), self)

    def select(self, /, *columns: Columns, **renamed: str) -> Self:
        """Keeps these columns, and then those given as `new_name="old name"`.

        >>> rows = unskew.from_items([{"item": "tea", "price": 3}])
        >>> rows.select("item", cost="price").collect()
        [{'item': 'tea', 'cost': 3}]
        """
        return type(self)(tables.selection(columns, renamed), self)

    def with_columns(self, /, **named: Any) -> Self:
        """Adds or replaces columns.

        Each is a constant, or an expression of `pyarrow.compute` over the columns that were there.
        In those, integers divide to integers, `+` and `*` refuse to overflow, and categories
        compare as their plain values. A new name may not differ from an old one only in case.

        >>> import pyarrow.compute as pc
        >>> rows = unskew.from_items([{"item": "tea", "price": 3}])
        >>> rows.with_columns(dozen=pc.field("price") * 12).collect()
        [{'item': 'tea', 'price': 3, 'dozen': 36}]
        """
        return type(self)(expressions.adding(named), self)

    def drop(self, *columns: Columns) -> Self:
        """Keeps all the columns but these.

        >>> rows = unskew.from_items([{"item": "tea", "price": 3}])
        >>> rows.drop("price").collect()
        [{'item': 'tea'}]
        """
        return type(self)(tables.dropping(columns), self)

    def explode(self, column: str) -> Self:
        """Gives a row for each item of a column of lists. An empty or null list gives a null.

        >>> unskew.from_items([{"post": 1, "tags": ["a", "b"]}]).explode("tags").collect()
        [{'post': 1, 'tags': 'a'}, {'post': 1, 'tags': 'b'}]
        """
        return type(self)(tables.exploding(column), self)

    def sample(self, fraction: float, *, seed: int = 0) -> Self:
        """Keeps each record with this chance. The same seed keeps the same ones on any engine.

        The draw depends on a record's place, and never on its content. Items, tables in memory,
        Parquet files and caches know each place. Any other input waits in scratch to be counted.

        >>> 50 < unskew.from_items(range(1000)).sample(0.1, seed=7).count() < 150
        True
        """
        if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= fraction <= 1:
            raise ConfigError(f"fraction is {fraction!r:.80}; give a number from 0 to 1")
        kind = row_draws.SampleRows if self._node.is_table else draws.Sample
        return type(self)(kind(fraction=float(fraction), seed=require_count(seed, "seed", 0)), self)

    def shuffle(self, *, seed: int = 0) -> Self:
        """Puts the records in a random order. The same seed gives the same one on any engine.

        >>> mixed = unskew.from_items(range(20)).shuffle(seed=7).collect()
        >>> mixed != sorted(mixed) == list(range(20))
        True
        """
        seed = require_count(seed, "seed", least=0)
        if self._node.is_table:
            name = row_draws.DRAW.name
            return type(self)(row_draws.RowsWithDraws(seed=seed), self).sort(name).drop(name)
        return type(self)(draws.WithDraws(seed=seed), self).sort(itemgetter(0)).map(itemgetter(1))

    def union(self, *others: "DatasetSteps") -> Self:
        """Gives these records, then those of the others. Tables' columns are matched by name.

        >>> unskew.from_items([1, 2]).union(unskew.from_items([2, 3])).collect()
        [1, 2, 2, 3]
        """
        others = tuple(require_dataset(other, "union") for other in others)
        return type(self)(Union(), self, *others) if others else self

    def distinct(self, *columns: Columns) -> Self:
        """Keeps the first of each set of records that are equal, or equal in these columns.

        Records must be valid keys, or dicts of them.

        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> clicks.distinct("user").collect()
        [{'user': 'ann', 'ts': 1}]
        """
        is_table = columns or self._node.is_table
        return type(self)(tables.distinct_rows(columns) if is_table else Distinct(), self)

    def limit(self, n: int) -> Self:
        """Keeps the first `n` records. Reading stops soon after there are enough.

        >>> unskew.from_items(range(1000)).limit(3).collect()
        [0, 1, 2]
        """
        return type(self)(Limit(min(sys.maxsize, require_count(n, "limit", least=0))), self)

    def cache(self) -> Self:
        """The first job that needs these records keeps them in scratch, for later jobs.

        They are freed by `uncache`, or once no data set is left that could read them. A filled
        cache no longer needs the ones behind it, so a loop of `ranks = step(ranks).cache()` keeps
        only its last round's, if a job runs in each round. A job that has `resume`, or that rejects
        anything, fills no cache.

        >>> squares = unskew.from_items(range(4)).map(lambda number: number**2).cache()
        >>> squares.count(), squares.collect()  # only the first job calls the function
        (4, [0, 1, 4, 9])
        """
        handle = CacheHandle(self._caches)
        cached = type(self)(Persist(handle.token), self)
        cached._caches = (handle,)
        return cached

    def uncache(self) -> Self:
        """Frees the records, if `cache` gave this data set. Later jobs compute them anew.

        >>> squares = unskew.from_items(range(4)).map(lambda number: number**2).cache()
        >>> squares.count()
        4
        >>> squares.uncache().collect()
        [0, 1, 4, 9]
        """
        if isinstance(self._node.operator, Persist):
            self._caches[0].drop()
        return self

    def sort(
        self, key: Callable[[Any], Any] | OrderColumns | None = None, *, descending: bool = False
    ) -> Self:
        """Sorts by `key(record)`, by columns or by the record. It is stable, and nulls come last.

        A table with no `key` is sorted by all its columns. Keys that Python could not compare are
        refused, such as `1` and `"a"`, Enums, frozensets, and dataclasses without `order=True`.

        >>> unskew.from_items(["ccc", "a", "bb"]).sort(len, descending=True).collect()
        ['ccc', 'bb', 'a']
        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> [row["ts"] for row in clicks.sort(["user", ("ts", "descending")]).collect()]
        [9, 2, 1]
        """
        if isinstance(descending, list | tuple):
            raise ConfigError(
                f"descending is {descending!r:.80}; use True or False, and give a column its own "
                "direction as in ('score', 'descending')"
            )
        if callable(key):
            require_returning(key=key)
        elif key is not None or self._node.is_table:
            return type(self)(tables.row_sorting(key, bool(descending)), self)
        ordered = type(self)(Sort(bool(descending), functions=(key,)), self)
        if self._node.is_table:  # whose rows were sorted as records
            return type(self)(tables.ToTable(Sort.name, restores=True), ordered)
        return ordered


def _row_operations(node: PlanNode, inputs: Sequence[DatasetSteps]) -> int:
    """The most that one task runs in a row, up to this node."""
    before = max((source._row_operations for source in inputs), default=0)
    if not isinstance(node.operator, MapOperator):
        return 0 if node.operator.ends_stage or node.is_table else before
    if before == _MOST_ROW_OPERATIONS:
        raise ConfigError(
            f"the data set is past the limit of {_MOST_ROW_OPERATIONS:,} row operations in a "
            "row; let one function do several"
        )
    return before + 1


def require_dataset(other: object, method: str) -> DatasetSteps:
    if not isinstance(other, DatasetSteps):
        remedy = "; give it to unskew.from_arrow first" * hasattr(type(other), "__arrow_c_stream__")
        raise ConfigError(f"{method} takes data sets, not a {type(other).__name__}{remedy}")
    return other
