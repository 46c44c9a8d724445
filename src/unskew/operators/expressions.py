"""`filter` and `with_columns` by the expressions of `pyarrow.compute`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

# `pyarrow.acero` only renames this, but loads pandas too, which takes longer than many a job.
from pyarrow import _acero as acero

from unskew.errors import ConfigError, RecordError
from unskew.formats.arrow.column_names import caseless, find_column, match_name
from unskew.formats.arrow.schemas import converted, plain_type
from unskew.frozen import frozen
from unskew.operators import libraries
from unskew.operators.base import GroupKeys, PushedFilter
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.expression_parts import columns_in, may_fail
from unskew.operators.lazy_imports import guarded_batches, guards
from unskew.operators.tables.arrays import empty_table
from unskew.operators.tables.base import TableMapOperator

# What Arrow raises for an expression that does not suit a column's type, or one of its values.
FAILURES = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowKeyError
# By what Arrow says of the constants that SQL would have cast.
_REMEDIES = {
    r"types \((date|timestamp).*, string\)": "give a date or a datetime in place of the text",
    "Precision is not great enough": "beside a decimal, give an integer as a Decimal",
}


def evaluated(expressions: Sequence[pc.Expression], table: pa.Table) -> list[pa.ChunkedArray]:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    project = acero.Declaration("project", acero.ProjectNodeOptions(expressions), [source])
    return list(project.to_table(use_threads=False).columns)


@frozen(eq=False)
class _Evaluating(TableMapOperator):
    has_expressions = True
    expressions: tuple[pc.Expression, ...]

    @property
    def libraries(self) -> tuple[str, ...]:
        return (*libraries.TABLES, __name__)

    @cached_property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.expressions for name in columns_in(each)))

    def named_columns(self, side: int) -> Iterable[str]:
        return self._columns

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        def results(table: pa.Table) -> Iterator[pa.Table]:
            yield self._changed(table, context)

        guard = guards.guard_of(self, context) if self.is_guarded else None
        guarded = None if guard is None else guarded_batches.BatchCalls(guard, results)
        for table in filter(len, stream):
            location_of_row = context.location_of_row
            if guarded is None:
                yield from results(table)
            else:
                for part in guarded.results(table, location_of_row):
                    if guarded.has_narrowed:
                        context.location_of_row = lambda row: None
                    yield part
            context.location_of_row = location_of_row

    def _changed(self, table: pa.Table, context: TaskContext) -> pa.Table:
        raise NotImplementedError

    def _values(self, table: pa.Table) -> list[pa.ChunkedArray]:
        """A user's spelling of a column may differ in case, as everywhere."""
        found = [find_column(name, table.column_names, self.name) for name in self._columns]
        named = table.select(found or table.column_names[:1]).rename_columns(self._columns or [""])
        try:
            return evaluated(self.expressions, named)
        except FAILURES as error:
            raise RecordError(f"{self.describe()} fails: {error}{_remedy(error)}") from None

    def _types(self) -> list[pa.DataType]:
        """A column with no values has no type to judge an expression by."""
        [schema] = self.input_schemas
        try:
            return [plain_type(column.type) for column in self._values(empty_table(schema))]
        except RecordError as error:
            found = (find_column(name, schema.names, self.name) for name in self._columns)
            if any(pa.types.is_null(schema.field(name).type) for name in found):
                return [pa.null()] * len(self.expressions)
            raise ConfigError(str(error)) from None


@frozen(eq=False)
class FilterBy(_Evaluating):
    name = "filter"
    passes_filters = True  # a read knows them all in order, and minds those that may fail

    def describe(self) -> str:
        return call_text(self.name, _shown(self.expressions[0]))

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return input_keys

    def pushed_filter(self) -> PushedFilter:
        return PushedFilter(self.expressions[0], {name: name for name in self._columns})

    def _resolved(self) -> Self:
        if (kind := self._types()[0]) not in (pa.bool_(), pa.null()):
            raise ConfigError(f"{self.describe()} gives {kind}; compare that with something")
        return super()._resolved()

    def _changed(self, table: pa.Table, context: TaskContext) -> pa.Table:
        mask = self._values(table)[0].cast(pa.bool_()).combine_chunks()
        context.location_of_row = _among_kept(mask, context.location_of_row)
        return table.filter(mask)


def _among_kept(mask: pa.Array, location_of: Callable[[int], object]) -> Callable[[int], object]:
    kept = cache(lambda: pc.indices_nonzero(mask))
    return lambda row: location_of(kept()[row].as_py())


@frozen(eq=False)
class WithColumns(_Evaluating):
    name = "with_columns"
    names: tuple[str, ...]

    @property
    def is_one_to_one(self) -> bool:
        return not self.step

    @property
    def passes_filters(self) -> bool:
        return not any(map(may_fail, self.expressions))

    def source_column(self, name: str) -> str | None:
        return None if caseless([name]) <= caseless(self.names) else name

    def describe(self) -> str:
        pairs = zip(self.names, self.expressions, strict=True)
        return call_text(self.name, *(f"{name}={_shown(each)}" for name, each in pairs))

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        return input_keys if caseless(self.names).isdisjoint(caseless(input_keys or ())) else None

    def _resolved(self) -> Self:
        nulls = [pa.nulls(0, kind) for kind in self._types()]
        table = self._with(empty_table(self.input_schemas[0]), nulls)
        return replace(self, output_schema=table.schema)

    def _changed(self, table: pa.Table, context: TaskContext) -> pa.Table:
        return self._with(table, self._values(table))

    def _with(self, table: pa.Table, columns: Iterable[Any]) -> pa.Table:
        schema = table.schema
        for name, expression, column in zip(self.names, self.expressions, columns, strict=True):
            field = pa.field(name, plain_type(column.type))
            for source in self._columns:
                if expression.equals(pc.field(source)):  # a copy keeps its dtype
                    field = schema.field(find_column(source, schema.names, self.name)).with_name(
                        name
                    )
            values = converted(column, field.type, name)
            index = table.schema.get_field_index(name)
            is_new = index < 0
            if is_new and (alike := match_name(name, schema.names)):
                raise ConfigError(
                    f"with_columns names {name!r}, and the table has {alike!r}; spell it so to "
                    "replace that column, or choose another name to add one"
                )
            table = (
                table.append_column(field, values)
                if is_new
                else table.set_column(index, field, values)
            )
        return table


def _remedy(error: Exception) -> str:
    return "".join(f"; {text}" for sign, text in _REMEDIES.items() if re.search(sign, str(error)))


def _shown(expression: pc.Expression) -> str:
    text = " ".join(str(expression).split())
    return text if len(text) <= 200 else f"{text[:197]}..."
