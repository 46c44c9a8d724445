"""The methods of a data set that run a job for its records, or tell what one would do."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Unpack

from unskew.api.actions import Action, start
from unskew.api.inputs import with_filters_pushed
from unskew.api.lazy_imports import schemas, tables
from unskew.api.loops import LoopVariables
from unskew.api.one_pass import require_inputs_written
from unskew.api.options import Options, check_options
from unskew.errors import Error, storage_errors
from unskew.lazy import LazyModule
from unskew.operators.materialize import Limit
from unskew.operators.writes import (
    AnyDestination,
    Collect,
    CollectPandas,
    CollectPolars,
    CollectTable,
    Count,
    Destination,
)
from unskew.plan.nodes import PlanNode
from unskew.plan.optimizer import optimized
from unskew.plan.printing import plan_text
from unskew.plan.stages import fuse_into_stages
from unskew.planning.plans import require_count
from unskew.reporting.terminal import printable
from unskew.shuffle.values import unpack

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.api import showing
else:
    showing = LazyModule("unskew.api.showing")

Columns = str | Sequence[str]


class DatasetActions:
    _node: PlanNode
    _loop_variables: LoopVariables

    @property
    def schema(self) -> "pa.Schema":
        """The table's columns. If a function decides them, finding out runs the job, once.

        The answer is kept until the files or the functions change, but the rows are not.

        >>> unskew.read_csv("prices.csv").schema.names
        ['item', 'price']
        """
        return schemas.schema_of(self._node, self._loop_variables)

    def explain(self, **options: Unpack[Options]) -> str:
        """A job's stages, what its reads skip, and where a key can be divided. Nothing is run.

        Files are opened only to count what a filter lets a read skip. A step that is used twice
        shows as `materialize()`, unless it only reads local text or Parquet.

        `aggregate`, `distinct` and `map_groups` need no shuffle if the rows are already grouped by
        their keys. They are after `aggregate`, after `distinct` on columns, and after a
        `map_groups` or a `cogroup` whose `schema` leaves the keys out, and they stay so through
        `filter` and `select`. A `map_groups` still shuffles if it has an `order_by`, a `merge` or
        the format "pandas", and so does every step of a job that names a `partitioner`.

        >>> print(unskew.read_csv("prices.csv").sort("price").explain())
        Stage 1
        ...
        """
        checked = check_options(options)
        plan = optimized((PlanNode.of(AnyDestination(), self._node),), checked)
        with suppress(Error):  # the plan is still worth seeing before its input is there
            plan = with_filters_pushed(plan)
        return plan_text(fuse_into_stages(plan), checked)

    def collect(self, **options: Unpack[Options]) -> list[Any]:
        """Runs the job, and returns its records in a list. A table's are dicts.

        >>> unskew.from_items(range(3)).map(str).collect()
        ['0', '1', '2']
        """
        if self._node.is_table:
            return tables.delivered_records(self._collected(CollectTable(), options))
        return self._collected(Collect(), options)

    def to_arrow(self, **options: Unpack[Options]) -> "pa.Table":
        """Runs the job, and returns an Arrow table.

        Ordered categories are an ordered dictionary. Unordered ones, and those that are periods or
        intervals, are their plain values. Objects are their pickles.

        >>> unskew.read_csv("prices.csv").to_arrow().to_pydict()
        {'item': ['tea', 'jam'], 'price': [3, 5]}
        """
        return tables.delivered_table(self._collected(CollectTable(), options))

    def to_pandas(self, **options: Unpack[Options]) -> Any:
        """Runs the job, and returns a pandas frame, with the types that a function would get.

        >>> unskew.read_csv("prices.csv").to_pandas()
          item  price
        0  tea      3
        1  jam      5
        """
        tables.require_library("pandas", "to_pandas")
        return tables.delivered_frame(self._collected(CollectPandas(), options), "pandas")

    def to_polars(self, **options: Unpack[Options]) -> Any:
        """Runs the job, and returns a Polars frame.

        >>> unskew.read_csv("prices.csv").to_polars().shape
        (2, 2)
        """
        tables.require_library("polars", "to_polars")
        return tables.delivered_frame(self._collected(CollectPolars(), options), "polars")

    def count(self, **options: Unpack[Options]) -> int:
        """Returns the number of records. That of Parquet files comes from their footers.

        >>> unskew.read_csv("prices.csv").count()
        2
        """
        return int(start(self._reading(Count(), options)).report.to_dict()["records"])

    def show(self, n: int = 10, **options: Unpack[Options]) -> None:
        """Prints the first `n` records. Reading stops soon after there are enough.

        >>> unskew.from_items(range(1000)).show(2)
        0
        1
        """
        first = DatasetActions()
        first._node = PlanNode.of(Limit(require_count(n, "n", least=0)), self._node)
        first._loop_variables = self._loop_variables
        if not self._node.is_table:
            return showing.show_records(first.collect(**options))
        blocks = first._collected(CollectTable(), options)
        schema = tables.delivered_table(blocks[:1]).schema
        return showing.show_rows(schema.names, schema.types, tables.delivered_records(blocks))

    def __iter__(self) -> Iterator[Any]:
        """Runs the job, and then reads its records from scratch, a few at a time."""
        if not self._node.is_table:
            return chain.from_iterable(map(unpack, self._spooled(Collect())))
        first = next(blocks := self._spooled(CollectTable()))
        return chain.from_iterable(tables.delivered_records([first, block]) for block in blocks)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Runs the job for a reader of Arrow's streams, such as DuckDB or `deltalake`."""
        stream = tables.delivered_stream(self._spooled(CollectTable()))
        return stream.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        held = f"a table {schemas.columns_text(self._node)}" if self._node.is_table else "records"
        return f"<unskew.Dataset: {printable(held)}>"

    def _action(self, destination: Destination, path: str | None, options: Options) -> Action:
        return Action.of(PlanNode.of(destination, self._node), self._loop_variables, path, options)

    def _reading(self, destination: Destination, options: Options) -> Action:
        require_inputs_written(action := self._action(destination, None, options))
        return action

    def _collected(self, destination: Collect, options: Options) -> list[Any]:
        return start(self._reading(destination, options)).wait()._job.records

    def _spooled(self, destination: Collect) -> Iterator[bytes]:
        """Through a file with no name, so that a reader who stops early holds no job up."""
        action = self._reading(destination, {})
        folder = action.engine._started().scratch or tempfile.gettempdir()

        def keep(block: bytes | None) -> None:
            with storage_errors(folder):
                pickle.dump(block, file)
                file.flush()

        with ExitStack() as cleanup:
            with storage_errors(folder):
                file = cleanup.enter_context(tempfile.TemporaryFile(dir=folder))
            start(action, keep).wait()
            keep(None)
            file.seek(0)
            blocks = (block for block in iter(partial(pickle.load, file), None))
            weakref.finalize(blocks, cleanup.pop_all().close)
            return blocks
