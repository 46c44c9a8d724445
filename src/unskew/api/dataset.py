"""The data set: lazy, immutable, and recomputed by each job."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from unskew.api.engine import Engine, current_engine
from unskew.api.functions import require_functions, require_returning
from unskew.api.loops import LoopVariable, loop_variables
from unskew.api.options import Options, check_options
from unskew.api.run import Run
from unskew.errors import ConfigError
from unskew.operators.joins import KEPT_SIDES, PairJoinSpec
from unskew.operators.recipes import ShuffleSpec
from unskew.operators.rows import RowOperation, is_callable_class
from unskew.operators.shuffles import Distinct, Fold, ReduceGroups, ShuffleOperator, Sort
from unskew.plan.logical import Branch, Cached, Limited, Origin, Shuffled, United
from unskew.plan.options import JobOptions
from unskew.plan.program import Destination
from unskew.planning.plans import require_count

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.api.compiling import Compilation
    from unskew.formats.arrow.outputs import TableOutput
    from unskew.operators.tables.rows import TableRow

GroupFunction = Callable[[Any, Iterator[Any]], Iterable[Any]]
Columns = str | Sequence[str]
OrderColumns = str | tuple[str, str] | Sequence[str | tuple[str, str]]
Format = Literal["arrow", "numpy", "pandas", "polars"]
Path = str | os.PathLike[str]

_MOST_ROW_OPERATIONS = 1000


class Dataset:
    """Records in an order. A table's records are dicts, and dict records make a table."""

    def __init__(self, branches: tuple[Branch, ...], is_table: bool = False) -> None:
        self._branches, self._is_table = branches, is_table
        # Each with the caches that lie behind its step, any of which spares it from running.
        self._loop_variables: dict[tuple[LoopVariable, frozenset[str]], None] = {}

    def map(self, fn: Callable[..., Any]) -> "Dataset":
        """A class that defines `__call__` is built once per worker and job, and closed after."""
        return self._each("map", fn)

    def flat_map(self, fn: Callable[..., Any]) -> "Dataset":
        return self._each("flat_map", fn)

    def filter(self, fn: Callable[..., Any]) -> "Dataset":
        require_returning(fn=fn)
        if not self._is_table:
            return self._each("filter", fn)
        from unskew.operators.tables.rows import FilterRows

        return self._then(FilterRows(functions=(fn,)))._calling(fn)

    def map_batches(
        self,
        fn: Callable[..., Any],
        *,
        format: Format = "arrow",
        batch_size: int | None = None,
        schema: Any = None,
    ) -> "Dataset":
        """Calls `fn` on pieces of a table, of up to `batch_size` rows, and takes what it gives."""
        from unskew.api.tables import batch_mapping

        require_functions(fn=fn)
        return self._then(batch_mapping(fn, format, batch_size, schema))._calling(fn)

    def select(self, /, *columns: Columns, **renamed: str) -> "Dataset":
        """These columns, and then those given as `new_name="old name"`."""
        from unskew.api.tables import selection

        return self._then(selection(columns, renamed))

    def union(self, *others: "Dataset") -> "Dataset":
        """These records, then those of each of the others. Tables' columns are matched by name."""
        parts = [self, *(_require_dataset(other, "union") for other in others)]
        branches = tuple(branch for part in parts for branch in part._branches)
        return Dataset(branches, all(part._is_table for part in parts))._after(*parts)

    def distinct(self, *columns: Columns) -> "Dataset":
        """The first of each set of records that are equal, or equal in these columns."""
        if not columns and not self._is_table:
            return self._shuffled(Distinct())
        from unskew.api.tables import column_names
        from unskew.operators.tables.shuffling import DistinctRows

        names = (name for given in columns for name in column_names(given, "a column"))
        return self._shuffled(DistinctRows(tuple(names)))

    def limit(self, n: int) -> "Dataset":
        """The first `n` records. Reading stops soon after there are enough."""
        most = min(sys.maxsize, require_count(n, "limit", least=0))
        return self._as(Limited(self._branches, most, self._is_table))

    def cache(self) -> "Dataset":
        """The first job that needs these records keeps them in scratch, for the engine's life."""
        cached = self._as(Cached(self._branches, token := os.urandom(8).hex()))
        cached._loop_variables = {
            (own, caches | {token}): None for own, caches in self._loop_variables
        }
        return cached

    def reduce_by_key(self, op: Callable[[Any, Any], Any]) -> "Dataset":
        """Folds each key's values, in input order, with an associative `op(a, b)`."""
        require_returning(op=op)
        return self._shuffled(Fold(op))._calling(op)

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
        reduced = self._shuffled(ReduceGroups(reduce, combine, merge, order_by))
        return reduced._calling(reduce, *optional.values())

    def map_groups(
        self,
        by: Columns,
        fn: Callable[..., Any],
        *,
        order_by: OrderColumns | None = None,
        merge: Callable[..., Any] | None = None,
        format: Format = "arrow",
        batches: bool = False,
        schema: Any = None,
    ) -> "Dataset":
        """Calls `fn(group)` or `fn(key, group)` for each group of a table, and adds missing keys.

        With a `merge`, `fn` may get any contiguous slice of a group, and `merge` gets the slices'
        results as one table. With `batches`, both get iterators of pieces.
        """
        from unskew.api.tables import group_mapping

        functions = {"fn": fn} | ({} if merge is None else {"merge": merge})
        require_functions(**functions)
        given = tuple(functions.values())
        mapped = self._shuffled(group_mapping(by, given, order_by, format, batches, schema))
        return mapped._calling(*given)

    def aggregate(self, by: Columns, **named: tuple[str | None, str] | str) -> "Dataset":
        """As in `total=("value", "sum")`, with count, sum, min, max or mean. Nulls are skipped.

        `n="count"` counts rows, and `by=[]` is the whole table.
        """
        from unskew.api.tables import aggregation

        return self._shuffled(aggregation(by, named))

    def sort(
        self, key: Callable[[Any], Any] | OrderColumns | None = None, *, descending: bool = False
    ) -> "Dataset":
        """A stable sort by `key(record)`, by columns or by the record. Nulls always sort last."""
        if isinstance(descending, list | tuple):
            raise ConfigError(
                f"descending is {descending!r:.80}; use True or False, and give a column its own "
                "direction as in ('score', 'descending')"
            )
        if callable(key):
            require_returning(key=key)
        if callable(key) or (key is None and not self._is_table):
            return self._as(Shuffled((self._branches,), Sort(key, bool(descending))))._calling(key)
        from unskew.api.tables import orderings
        from unskew.operators.tables.shuffling import SortRows

        by = () if key is None else orderings(key, "key", bool(descending))
        return self._shuffled(SortRows(by, bool(descending)))

    def join(
        self,
        other: "Dataset",
        on: Columns | Mapping[str, str] | None = None,
        *,
        how: Literal["inner", "left", "right", "outer", "semi", "anti"] = "inner",
        suffix: str | None = None,
    ) -> "Dataset":
        """Joins tables `on` columns, or pairs into `(key, (left, right))`. Nulls match nothing."""
        _require_dataset(other, "join")
        if not isinstance(how, str) or how not in KEPT_SIDES:
            raise ConfigError(f"how is {how!r:.80}; use one of {', '.join(map(repr, KEPT_SIDES))}")
        if on is not None:
            from unskew.api.tables import table_join

            return self._shuffled(table_join(on, how, suffix), other)
        if self._is_table or other._is_table or suffix is not None:
            raise ConfigError(
                "a join of tables needs `on`: columns, or {'left name': 'right name'}"
            )
        return self._shuffled(PairJoinSpec(how), other)

    @property
    def schema(self) -> "pa.Schema":
        """The table's columns. If a function decides them, finding out runs the job."""
        from unskew.api.tables import delivered_table, shown_schema

        engine, destination = current_engine(), Destination("schema", "schema")
        compilation = self._compiled(engine, check_options({}), destination)
        if compilation.schema is not None:
            return shown_schema(compilation.schema)
        run = Run(engine._submit(compilation, None), compilation.program.options)
        return delivered_table(run.wait()._job.records).schema

    def explain(self, **options: Unpack[Options]) -> str:
        """The steps of a job with these options, and which can split a hot key. Nothing is run."""
        from unskew.api.outline import outline

        return outline(self._branches, check_options(options))

    def write_text(self, path: Path, *, wait: bool = True, **options: Unpack[Options]) -> Run:
        """Writes a folder of `part-*` files, a line for each record; a pair is `key<TAB>value`."""
        return self._write(path, Destination("lines"), wait, options)

    def write_csv(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        delimiter: str = ",",
        escape_formulas: bool = False,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        """Each part has a header. `escape_formulas` keeps text from running in a spreadsheet."""
        from unskew.formats.csv.outputs import CsvOutput

        form = CsvOutput(delimiter, escape_formulas)
        return self._write(
            path, _table_files("write_csv", form, schema, partition_by), wait, options
        )

    def write_jsonl(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        from unskew.formats.jsonl.outputs import JsonlOutput

        destination = _table_files("write_jsonl", JsonlOutput(), schema, partition_by)
        return self._write(path, destination, wait, options)

    def write_parquet(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        compression: str = "snappy",
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        from unskew.formats.parquet.outputs import ParquetOutput

        destination = _table_files(
            "write_parquet", ParquetOutput(compression), schema, partition_by
        )
        return self._write(path, destination, wait, options)

    def collect(self, **options: Unpack[Options]) -> list[Any]:
        if not self._is_table:
            return self._start(Destination("records"), None, options).wait()._job.records
        from unskew.api.tables import delivered_records

        run = self._start(Destination("table", "to_arrow"), None, options)
        return delivered_records(run.wait()._job.records)

    def to_arrow(self, **options: Unpack[Options]) -> "pa.Table":
        from unskew.api.tables import delivered_table

        run = self._start(Destination("table", "to_arrow"), None, options)
        return delivered_table(run.wait()._job.records)

    def __repr__(self) -> str:
        return "<unskew.Dataset: lazy; run it with collect() or write_text()>"

    def _write(self, path: Path, destination: Destination, wait: bool, options: Options) -> Run:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"the output is {path!r}; give the path of a folder")
        run = self._start(destination, os.fspath(path), options)
        return run.wait() if wait else run

    def _start(
        self,
        destination: Destination,
        path: str | None,
        options: Options,
        deliver: Callable[[bytes], object] | None = None,
    ) -> Run:
        checked = check_options(options)
        engine = options.get("engine") or current_engine()
        if not isinstance(engine, Engine):
            raise ConfigError(f"engine is {engine!r}; give an unskew.Engine")
        engine._started()
        compilation = self._compiled(engine, checked, destination)
        return Run(engine._submit(compilation, path, deliver), checked)

    def _compiled(
        self, engine: Engine, options: JobOptions, destination: Destination
    ) -> "Compilation":
        stored = () if options.resume else list(engine._cached)
        for variable, caches in self._loop_variables:
            if caches.isdisjoint(stored):
                variable.require_unchanged()
        return engine._compile(self._branches, options, destination)

    def _calling(self, *functions: object) -> "Dataset":
        """Notes the functions of the step that has just made this data set."""
        found = loop_variables(filter(callable, functions))
        self._loop_variables.update({(variable, frozenset()): None for variable in found})
        return self

    def _after(self, *inputs: "Dataset") -> "Dataset":
        for dataset in inputs:
            self._loop_variables.update(dataset._loop_variables)
        return self

    def _each(
        self, kind: Literal["map", "flat_map", "filter"], fn: Callable[..., Any]
    ) -> "Dataset":
        require_functions(fn=fn)
        return self._then(RowOperation(kind, fn))._calling(fn)

    def _whole(self, function: Callable[..., Any]) -> "Dataset":
        """See `TaskRow`."""
        return self._then(RowOperation("task", function))

    def _then(self, row: "RowOperation | TableRow") -> "Dataset":
        branches, gives_table = self._branches, not isinstance(row, RowOperation)
        if any(len(branch.rows) >= _MOST_ROW_OPERATIONS for branch in branches):
            raise ConfigError(
                f"the data set is past the limit of {_MOST_ROW_OPERATIONS:,} row operations in a "
                "row; let one function do several"
            )
        if len(branches) > 1 and (self._is_table or gives_table):
            branches = (Branch(United(branches)),)
        longer = tuple(Branch(origin, (*rows, row)) for origin, rows in branches)
        return Dataset(longer, gives_table)._after(self)

    def _shuffled(self, operation: ShuffleOperator | ShuffleSpec, *others: "Dataset") -> "Dataset":
        origin = Shuffled(tuple(side._branches for side in (self, *others)), operation)
        is_table = isinstance(operation, ShuffleSpec) and operation.gives_tables
        return Dataset((Branch(origin),), is_table)._after(self, *others)

    def _as(self, origin: Origin) -> "Dataset":
        return Dataset((Branch(origin),), self._is_table)._after(self)


def _table_files(user: str, form: "TableOutput", schema: Any, partition_by: Any) -> Destination:
    from unskew.api.tables import column_names, optional_schema

    names = () if partition_by is None else column_names(partition_by, "partition_by")
    return Destination("table files", user, form, optional_schema(schema), names)


def _require_dataset(other: object, user: str) -> Dataset:
    if not isinstance(other, Dataset):
        raise ConfigError(f"{user} takes data sets, not a {type(other).__name__}")
    return other
