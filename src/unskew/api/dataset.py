"""The data set: lazy, immutable, and recomputed by each job."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Unpack

from unskew.api.engine import Engine, current_engine
from unskew.api.options import Options, check_options
from unskew.api.run import Run
from unskew.errors import ConfigError
from unskew.operators.logical import Branch, Limited, Shuffled
from unskew.operators.rows import RowOperation, is_callable_class
from unskew.operators.shuffles import Distinct, Fold, ReduceGroups, Shuffle, Sort
from unskew.planning.plans import require_count

GroupFunction = Callable[[Any, Iterator[Any]], Iterable[Any]]


class Dataset:
    """Records in an order. Make one with `read_text` or `from_items`."""

    def __init__(self, branches: tuple[Branch, ...]) -> None:
        self._branches = branches

    def map(self, fn: Callable[..., Any]) -> "Dataset":
        """A class that defines `__call__` is built once per worker and job, and closed after."""
        return self._each("map", fn)

    def flat_map(self, fn: Callable[..., Any]) -> "Dataset":
        return self._each("flat_map", fn)

    def filter(self, fn: Callable[..., Any]) -> "Dataset":
        return self._each("filter", fn)

    def union(self, *others: "Dataset") -> "Dataset":
        """These records, then those of each of the others. Duplicates stay."""
        for other in others:
            if not isinstance(other, Dataset):
                raise ConfigError(f"union takes data sets, not a {type(other).__name__}")
        return Dataset(tuple(branch for part in (self, *others) for branch in part._branches))

    def distinct(self) -> "Dataset":
        """The first of each set of equal records, which must be valid keys."""
        return self._shuffled(Distinct())

    def limit(self, n: int) -> "Dataset":
        """The first `n` records. Reading stops soon after there are enough."""
        most = min(sys.maxsize, require_count(n, "limit", least=0))
        return Dataset((Branch(Limited(self._branches, most)),))

    def reduce_by_key(self, op: Callable[[Any, Any], Any]) -> "Dataset":
        """Folds each key's values, in input order, with an associative `op(a, b)`."""
        _require_functions(op=op)
        return self._shuffled(Fold(op))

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
        _require_functions(reduce=reduce, **{k: v for k, v in optional.items() if v is not None})
        for name, function in {"reduce": reduce, **optional}.items():
            if is_callable_class(function):
                raise ConfigError(f"{name} is the class {function!r}; give an instance of it")
        if combine is not None and order_by is not None:
            raise ConfigError("order_by excludes combine, which would mix values before the sort")
        return self._shuffled(ReduceGroups(reduce, combine, merge, order_by))

    def sort(
        self, key: Callable[[Any], Any] | None = None, *, descending: bool = False
    ) -> "Dataset":
        """A stable sort by `key(record)`, or by the record. None sorts last in both directions."""
        if key is not None:
            _require_functions(key=key)
        return self._shuffled(Sort(key, bool(descending)))

    def write_text(
        self, path: str | os.PathLike[str], *, wait: bool = True, **options: Unpack[Options]
    ) -> Run:
        """Writes a folder of `part-*` files, a line for each record; a pair is `key<TAB>value`."""
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"the output is {path!r}; give the path of a folder")
        run = self._start(os.fspath(path), options)
        return run.wait() if wait else run

    def collect(self, **options: Unpack[Options]) -> list[Any]:
        return self._start(None, options).wait()._job.records

    def __repr__(self) -> str:
        return "<unskew.Dataset: lazy; run it with collect() or write_text()>"

    def _start(self, path: str | None, options: Options) -> Run:
        checked = check_options(options)
        engine = options.get("engine") or current_engine()
        if not isinstance(engine, Engine):
            raise ConfigError(f"engine is {engine!r}; give an unskew.Engine")
        return Run(engine._submit(self._branches, checked, path), checked)

    def _each(
        self, kind: Literal["map", "flat_map", "filter"], fn: Callable[..., Any]
    ) -> "Dataset":
        _require_functions(fn=fn)
        row = RowOperation(kind, fn)
        return Dataset(tuple(Branch(origin, (*rows, row)) for origin, rows in self._branches))

    def _shuffled(self, operation: Shuffle) -> "Dataset":
        return Dataset((Branch(Shuffled(self._branches, operation)),))


def _require_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ConfigError(f"{name} is {function!r:.80}; give a function")
