"""The data set, with its methods on groups. It inherits its other steps, actions and writers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from unskew.api.dataset_actions import Columns
from unskew.api.dataset_steps import DatasetSteps, Format, OrderColumns, require_dataset
from unskew.api.foreign_names import missing_attribute
from unskew.api.functions import require_functions, require_returning, waiting
from unskew.api.lazy_imports import (
    aggregates,
    hot_keys,
    tables,
    windows,
)
from unskew.errors import ConfigError
from unskew.operators.join.pairs import PairJoinSpec
from unskew.operators.join.spec import KEPT_SIDES
from unskew.operators.reduce_by_key import ReduceByKey
from unskew.operators.reduce_groups import ReduceGroups
from unskew.operators.user_objects import is_callable_class

GroupFunction = Callable[[Any, Iterator[Any]], Iterable[Any]]


class Dataset(DatasetSteps):
    """Records in an order. A table's records are dicts, and dict records make a table.

    A data set starts from a reader, such as `read_text` or `read_parquet`. It is lazy and never
    changes: each step gives a new one, and nothing runs until you write, collect or count it.

    >>> words = unskew.from_items(["to be", "or not"]).flat_map(str.split)
    >>> words.collect()
    ['to', 'be', 'or', 'not']
    """

    if not TYPE_CHECKING:  # a type checker would then allow any name

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute(name)

    def reduce_by_key(self, op: Callable[[Any, Any], Any]) -> "Dataset":
        """Folds each key's values, in input order, with an associative `op(a, b)`.

        The records are `(key, value)` pairs. The workers share a hot key.

        >>> pairs = unskew.from_items([("a", 1), ("b", 2), ("a", 3)])
        >>> sorted(pairs.reduce_by_key(lambda a, b: a + b).collect())
        [('a', 4), ('b', 2)]
        """
        require_returning(op=op)
        return Dataset(ReduceByKey(functions=(op,)), self)

    def reduce_groups(
        self,
        reduce: GroupFunction,
        *,
        combine: GroupFunction | None = None,
        merge: GroupFunction | None = None,
        order_by: Callable[[Any], Any] | None = None,
    ) -> "Dataset":
        """Calls `reduce(key, values)` for each key of these pairs, and takes what it yields.

        `combine` shrinks a map task's values, and yields pairs with the same key. With a `merge`,
        `reduce` yields such pairs too, and `merge` turns their values into the key's records.
        Values come in input order, or else sorted by `order_by(value)`.

        `values` may be left unfinished, but not used after the function ends. A function may return
        a list instead of yielding, but not a bare pair. Each value passes through `combine` exactly
        once, so that may yield another type than it gets. `merge` runs for every key, divided or
        not. Of equal keys such as `1` and `1.0`, the functions get the one that came first.

        >>> def longest(key, words):
        ...     yield key, max(words, key=len)
        >>> pairs = unskew.from_items([("t", "to"), ("b", "be"), ("t", "that")])
        >>> sorted(pairs.reduce_groups(longest, merge=longest).collect())
        [('b', 'be'), ('t', 'that')]
        """
        optional = {"combine": combine, "merge": merge, "order_by": order_by}
        require_functions(reduce=reduce, **{k: v for k, v in optional.items() if v is not None})
        for name, function in {"reduce": reduce, **optional}.items():
            if is_callable_class(function):
                raise ConfigError(f"{name} is the class {function!r}; give an instance of it")
        if order_by is not None:
            require_returning(order_by=order_by)
        if combine is not None and order_by is not None:
            raise ConfigError("order_by excludes combine, which would mix values before the sort")
        return Dataset(ReduceGroups(functions=(reduce, combine, merge, order_by)), self)

    def map_groups(
        self,
        by: Columns,
        fn: Callable[..., Any],
        *,
        order_by: OrderColumns | None = None,
        merge: Callable[..., Any] | None = None,
        lookback: int | str | timedelta | None = None,
        lookahead: int | str | timedelta | None = None,
        gap: float | str | timedelta | None = None,
        format: Format = "arrow",
        batches: bool = False,
        schema: Any = None,
        concurrency: int | None = None,
    ) -> "Dataset":
        """Calls `fn(group)` or `fn(key, group)` for each group of a table, and adds missing keys.

        With a `merge`, `fn` may get any contiguous slice of a group, and `merge` gets the slices'
        results as one table. With `batches`, both get iterators of batches.

        If `fn` gives a row for each row, `lookback` and `lookahead` say how many rows, or how much
        time, it needs around each. With a `gap`, it gets each stretch of a group that has no longer
        pause. Either lets the workers share a hot key, with no `merge`.

        **Dividing a key.** A margin that is a duration includes the rows that are exactly that far
        away, and all rows at the same time. A day is 24 hours, and a row with no time has no
        margin. Under `gap`, rows whose time is null or NaN join the stretch that they sort next to.
        `merge` does not run if `fn` gave None for every slice, and `schema` describes its results.

        **Formats.** The key is a tuple of the values that the group holds, so in "arrow" they are
        Arrow's scalars, and categories are their plain values. In "numpy", text, decimals and most
        nested values are Python objects, and times with a zone are in UTC. In "polars", ordered
        categories of text are an `Enum`, and a period is its count.

        In "pandas", integers with a null are floats, or a nullable type such as `Int64` if one is
        beyond 2**53. Bools with a null are objects. A column that pandas stored as nullable,
        categorical, period or interval has that type again. Lists and structs are arrays and dicts,
        but lists that came from Python or JSON stay lists. A map is an `ArrowDtype` of lists of
        pairs. `group.name` is the key, unless a column has that name.

        **Results.** `fn` returns or yields tables, frames, Series, dicts, lists of dicts, scalars
        or None. In a dict, a list is a column and a matrix is a column of fixed-size lists, so a
        list in one cell needs a list of dicts. A named tuple or a dataclass in a cell is a struct.
        A label that is not text becomes its `str`. A Series that becomes one row gets the key under
        a key column's label, so `g.sum()` does not sum the key. A frame keeps its own values there.

        A column that keeps its name gets back its type, time zone or categories, if no value
        changes by that. A map comes back from "numpy" only with a `schema`. Without one, a type
        goes with its wider forms, categories that differ become plain values, and an integer that a
        column of floats cannot hold is an error. If there are no rows, later steps may name any
        column.

        **`schema`** is an Arrow schema or a dict, whose types may also be pandas' extension types,
        or `object`. A value that its type would change is an error, but a narrower float rounds. It
        may leave out a frame's index, and it names in order the columns of a frame that only
        numbers them. For a new column of ordered categories, give a `pandas.CategoricalDtype`.
        Spark's DDL strings and `StructType` have Spark's types, so their `timestamp` is in UTC.

        A column of objects has them in "numpy", in "pandas" and in records, and has their pickles
        elsewhere. It stays one through `map_groups` and `map_batches`, but after `map` it must be
        declared again.

        >>> def pauses(df):
        ...     return df.assign(pause=df.ts.diff().fillna(0))
        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> paused = clicks.map_groups("user", pauses, order_by="ts", lookback=1, format="pandas")
        >>> [row["pause"] for row in paused.collect()]
        [0.0, 1.0, 7.0]
        """
        calls, merges = waiting(fn, concurrency), {} if merge is None else {"merge": merge}
        require_functions(**merges)
        step = tables.group_mapping(by, (fn, *merges.values()), order_by, format, batches, schema)
        if lookback is not None or lookahead is not None or gap is not None:
            step = hot_keys.in_parts(step, lookback, lookahead, gap)
        return Dataset(replace(step, **calls), self)

    def cogroup(
        self,
        other: "Dataset",
        by: Columns,
        fn: Callable[..., Any],
        *,
        order_by: OrderColumns | None = None,
        format: Format = "arrow",
        schema: Any = None,
    ) -> "Dataset":
        """Calls `fn(left, right)` or `fn(key, left, right)` for each key of either table.

        A side that lacks the key is empty, and has its columns. Results are as in `map_groups`.
        Both tables need the columns of `by` and `order_by`. Unlike in a join, null keys form a
        group. A key is never divided, so its rows of both must fit in half of a worker's memory.

        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> orders = unskew.from_items([{"user": "ann", "total": 30}])
        >>> clicks.cogroup(orders, "user", lambda c, o: {"rate": len(c) / len(o)}).collect()
        [{'user': 'ann', 'rate': 3.0}]
        """
        require_dataset(other, "cogroup")
        require_functions(fn=fn)
        return Dataset(tables.cogrouping(by, fn, order_by, format, schema), self, other)

    def scan_groups(
        self,
        by: Columns,
        fn: Callable[[Any, Any], tuple[Any, Any]],
        *,
        state: Any,
        order_by: OrderColumns | None = None,
        finish: Callable[[Any], Any] | None = None,
        format: Format = "arrow",
        schema: Any = None,
    ) -> "Dataset":
        """Calls `fn(state, rows)`, which returns `(state, result)`, on each piece of a group.

        Each group starts from a copy of `state`, and `finish(state)` may give a last result. `fn`
        must be pure: the workers share a hot key by guessing states, and run a piece again if the
        guess was wrong. An exception on a wrong guess is no failure, but counters count such calls.

        A group of up to 4,096 rows is one piece. A longer one has pieces of 1,024 to 32,768 rows,
        or fewer if they are wide, which depend only on the group. A key of 32 pieces or more is
        shared if the state can be pickled, and forgets earlier rows within two pieces, bit for bit.

        >>> def pauses(last, rows):
        ...     times = rows["ts"].to_pylist()
        ...     return times[-1], {"pause": [b - a for a, b in zip([last, *times], times)]}
        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> paused = clicks.scan_groups("user", pauses, state=0, order_by="ts")
        >>> [row["pause"] for row in paused.collect()]
        [1, 1, 7]
        """
        require_returning(fn=fn)
        require_functions(**({} if finish is None else {"finish": finish}))
        return Dataset(hot_keys.scanning(by, fn, state, order_by, finish, format, schema), self)

    def aggregate(self, by: Columns, **named: tuple[Any, ...] | str) -> "Dataset":
        """Gives a row for each group. Nulls are skipped, and `by=[]` is the whole table.

        Each new column is `(column, function)`, with count, sum, mean, min, max, first, last, var,
        std, nunique or median; or `(column, "quantile", 0.9)`; or "count", which counts rows.

        For no values, count and nunique give 0, and the others null. A sum of integers or bools is
        int64, or uint64 for uint64, and one of decimals is the widest decimal of that scale. Means,
        medians and quantiles of numbers are float64. Durations have all three, and timestamps the
        last two. NaN is a number, and the greatest.

        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> clicks.aggregate("user", clicks="count", latest=("ts", "max")).collect()
        [{'user': 'ann', 'clicks': 3, 'latest': 9}]
        """
        steps = aggregates.aggregations(by, named)
        if len(steps) == 1:
            return Dataset(steps[0], self)
        table = self._as_table("aggregate")
        first, *others = (Dataset(step, table) for step in steps)
        return Dataset(aggregates.gathering(by, named), first.union(*others))

    def window(
        self, by: Columns, *, order_by: OrderColumns | None = None, **named: tuple[Any, ...] | str
    ) -> "Dataset":
        """Adds columns to every row, from the rows of its group. `by=[]` is the whole table.

        Each is "row_number", "rank" or "dense_rank"; `(column, "lag", n)` or "lead"; `(column,
        "cumsum")`, "cummin", "cummax" or "ffill"; `(column, "rolling_mean", rows or duration)`, or
        its sum, min, max or count; `(column, "session", gap)`; or an aggregate of the whole group.

        A new column replaces one of the same name. Types and nulls are as in `aggregate`, and first
        and last follow `order_by`. A row with no time is alone in a window that is a duration.

        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> visits = clicks.window("user", order_by="ts", visit=("ts", "session", 5))
        >>> [row["visit"] for row in visits.collect()]
        [1, 1, 2]
        """
        step, wholes = windows.window(by, order_by, named)
        if not wholes:
            return Dataset(step, self)
        table = self._as_table("window")
        # Their order columns are null, so each follows its group's own rows.
        return Dataset(step, table.union(table.aggregate(by, **wholes)))

    def _as_table(self, method: str) -> "Dataset":
        return self if self._node.is_table else Dataset(tables.ToTable(method), self)

    def join(
        self,
        other: "Dataset",
        on: Columns | Mapping[str, str] | None = None,
        *,
        how: Literal["inner", "left", "right", "outer", "semi", "anti"] = "inner",
        suffix: str | None = None,
    ) -> "Dataset":
        """Joins tables `on` columns, or pairs into `(key, (left, right))`. Nulls match nothing.

        A key column appears once, under its left name, from whichever side has it. `suffix` is
        added to the right table's other columns where names clash. Numbers match by exact value
        whatever their types, NaN matches NaN, and times match across units and zones. A pair has
        None for a side with no match, and "semi" and "anti" give the left pairs.

        A small side is copied to every worker, and the report then has no step for the join. Small
        is up to 16 MB and a sixteenth of a worker's memory, or for pairs a quarter of that. A side
        whose unmatched rows are kept is never copied, nor is any in a job that sets `reducers` or
        `partitioner`.

        >>> rows = unskew.from_items([{"item": "tea", "price": 3}])
        >>> rows.join(unskew.from_items([{"item": "tea", "sold": 5}]), "item").collect()
        [{'item': 'tea', 'price': 3, 'sold': 5}]
        """
        require_dataset(other, "join")
        if not isinstance(how, str) or how not in KEPT_SIDES:
            raise ConfigError(f"how is {how!r:.80}; use one of {', '.join(map(repr, KEPT_SIDES))}")
        if on is not None:
            return Dataset(tables.table_join(on, how, suffix), self, other)
        if self._node.is_table or other._node.is_table or suffix is not None:
            raise ConfigError(
                "a join of tables needs `on`: columns, or {'left name': 'right name'}"
            )
        return Dataset(PairJoinSpec(how), self, other)

    def join_asof(
        self,
        other: "Dataset",
        on: str,
        *,
        by: Columns = (),
        direction: Literal["backward", "forward", "nearest"] = "backward",
        tolerance: float | str | timedelta | None = None,
        suffix: str | None = None,
    ) -> "Dataset":
        """Gives each row once, with the row of `other` that has its `by` and is nearest in `on`.

        It matches as pandas' `merge_asof` does, but neither table need be sorted. "nearest" takes
        the earlier of two that are equally near, and a match may be at most `tolerance` away. A row
        whose `on` is null or NaN matches nothing, and a row with no match gets nulls. The rows come
        key by key, in the order of `on`.

        >>> clicks = unskew.from_items({"user": "ann", "ts": ts} for ts in [1, 2, 9])
        >>> ads = unskew.from_items([{"ts": 0, "ad": "tea"}, {"ts": 5, "ad": "jam"}])
        >>> [row["ad"] for row in clicks.join_asof(ads, "ts").sort("ts").collect()]
        ['tea', 'tea', 'jam']
        """
        inputs = [self, require_dataset(other, "join_asof")]
        step = hot_keys.as_of_join(on, by, direction, tolerance, suffix)
        return Dataset(step, inputs[step.left], inputs[1 - step.left])
