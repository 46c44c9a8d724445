"""Checks the arguments of the operations on tables. It imports Arrow, so it is loaded late."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from unskew.api.functions import takes_iterator
from unskew.api.spark_schemas import arrow_schema, ddl_schema
from unskew.columns.exports import exported_schema, with_dictionaries
from unskew.columns.values import is_from_pandas
from unskew.errors import ConfigError
from unskew.formats.arrow.outputs import TableOutput
from unskew.formats.arrow.schemas import conformed
from unskew.node.launcher import expect_job
from unskew.operators.cogroup.spec import CoGroup
from unskew.operators.conversions import ToTable as ToTable
from unskew.operators.conversions import records_of
from unskew.operators.distinct.tables import DistinctRows
from unskew.operators.explode import Explode
from unskew.operators.filter_rows import FilterRows as FilterRows
from unskew.operators.join.tables import JoinTables
from unskew.operators.libraries import of_format
from unskew.operators.map_batches import MapBatches
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.select import Drop, Select
from unskew.operators.sort.tables import SortRows
from unskew.operators.tables.base import Ordering
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.declared_schemas import as_schema
from unskew.operators.tables.objects import with_portable_objects
from unskew.operators.tables.views import whole_view
from unskew.operators.writes import WriteDeclaredTable, WriteTable
from unskew.planning.plans import require_count
from unskew.shuffle.tables.spools import block_table

_FORMATS = ("arrow", "numpy", "pandas", "polars")
_DIRECTIONS = {"ascending": False, "descending": True}


def column_names(given: Any, argument: str) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{argument} is {given!r:.80}; give a column's name, or a list of names")
    return tuple(names)


def each_column(arguments: Sequence[Any]) -> tuple[str, ...]:
    """The names in a method's `*columns`, each of which is a name or a list of them."""
    return tuple(name for given in arguments for name in column_names(given, "a column"))


def orderings(given: Any, argument: str, reverses: bool = False) -> tuple[Ordering, ...]:
    """`reverses` is for the columns that give no direction of their own."""
    if given is None:
        return ()
    items = [given] if isinstance(given, str) or _is_directed(given) else given
    if not isinstance(items, Sequence) or not all(
        isinstance(item, str) or _is_directed(item) for item in items
    ):
        raise ConfigError(
            f"{argument} is {given!r:.80}; give a column or a list of columns, each a name or a "
            "pair such as ('score', 'descending')"
        )
    return tuple(
        Ordering(item, reverses)
        if isinstance(item, str)
        else Ordering(item[0], _DIRECTIONS[item[1]])
        for item in items
    )


def _is_directed(item: Any) -> bool:
    match item:
        case (str(), str(direction)):
            return direction in _DIRECTIONS
    return False


def optional_schema(given: Any) -> pa.Schema | None:
    if isinstance(given, str):
        given = ddl_schema(given)
    elif is_of(given, "pyspark.sql.types", "StructType"):
        given = arrow_schema(given)
    return None if given is None else as_schema(given)


def _format(given: Any) -> str:
    if given not in _FORMATS:
        raise ConfigError(f"format is {given!r:.80}; use one of {', '.join(map(repr, _FORMATS))}")
    if given in ("pandas", "polars"):
        require_library(given, f"format={given!r}")
    expect_job(*of_format(given))
    return str(given)


def require_library(name: str, needed_by: str) -> None:
    if find_spec(name) is None:
        raise ConfigError(f"{needed_by} needs that library; install unskew[{name}]")


def dropping(columns: Sequence[Any]) -> Drop:
    return Drop(each_column(columns))


def exploding(column: Any) -> Explode:
    if not isinstance(column, str):
        raise ConfigError(f"explode has {column!r:.80}; give the name of one column")
    return Explode(column)


def selection(columns: Sequence[Any], renamed: Mapping[str, Any]) -> Select:
    kept = [(name, None) for name in each_column(columns)]
    for new, old in renamed.items():
        if not isinstance(old, str):
            raise ConfigError(
                f"select has {new}={old!r:.80}; give the name of the column to rename"
            )
    if not kept and not renamed:
        raise ConfigError("select needs at least one column")
    return Select((*kept, *((old, new) for new, old in renamed.items())))


def batch_mapping(fn: Any, format: Any, batch_size: Any, schema: Any) -> MapBatches:
    if takes_iterator(fn):
        raise ConfigError(
            "fn is annotated to take an iterator, but map_batches gives it one batch at a time; "
            "take one batch, or give `lambda batch: fn(iter([batch]))`"
        )
    size = None if batch_size is None else require_count(batch_size, "batch_size")
    return MapBatches(_format(format), size, optional_schema(schema), functions=(fn,))


def group_mapping(
    by: Any,
    functions: tuple[Any, ...],
    order_by: Any,
    format: Any,
    batches: Any,
    schema: Any,
    kind: type[MapGroups] = MapGroups,
) -> MapGroups:
    if kind is MapGroups and not batches and takes_iterator(functions[0]):
        raise ConfigError(
            "fn is annotated to take an iterator, but map_groups gives it the group as one table; "
            "take one table, or give batches=True on unskew's own engine"
        )
    order = orderings(order_by, "order_by")
    checked = column_names(by, "by"), order, _format(format), bool(batches), optional_schema(schema)
    return kind(*checked, functions=functions)


def cogrouping(by: Any, fn: Any, order_by: Any, format: Any, schema: Any) -> MapGroups:
    return group_mapping(by, (fn,), order_by, format, False, schema, CoGroup)


def distinct_rows(columns: Sequence[Any]) -> DistinctRows:
    return DistinctRows(each_column(columns))


def row_sorting(key: Any, reverses: bool) -> SortRows:
    return SortRows(orderings(key, "key", reverses), reverses)


def table_write(writer: str, form: TableOutput, schema: Any, partition_by: Any) -> WriteTable:
    names = () if partition_by is None else column_names(partition_by, "partition_by")
    if (declared := optional_schema(schema)) is None:
        return WriteTable(writer, form, names)
    return WriteDeclaredTable(writer, form, names, declared)


def table_join(on: Any, how: str, suffix: Any) -> JoinTables:
    sides = (list(on), list(on.values())) if isinstance(on, Mapping) else (on, on)
    left, right = (column_names(side, "on") for side in sides)
    if not left:
        raise ConfigError("on is empty; name the columns that the tables are joined on")
    return JoinTables((left, right), how, optional_suffix(suffix))


def optional_suffix(given: Any) -> str | None:
    if given is None or (isinstance(given, str) and given):
        return given
    raise ConfigError(f"suffix is {given!r:.80}; give some text, such as '_right'")


def delivered_table(blocks: list[bytes]) -> pa.Table:
    table = with_portable_objects(_received(blocks))
    schema = shown_schema(table.schema)
    return conformed(with_dictionaries(table, schema), schema)


def delivered_stream(blocks: Iterator[bytes]) -> pa.RecordBatchReader:
    first = next(blocks)
    tables = (delivered_table([first, block]) for block in blocks)
    batches = (batch for table in tables for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(delivered_table([first]).schema, batches)


def delivered_frame(blocks: list[bytes], format: str) -> Any:
    return whole_view(_received(blocks), format)


def delivered_records(blocks: list[bytes]) -> list[dict[str, Any]]:
    return records_of(_received(blocks))


def shown_schema(schema: pa.Schema) -> pa.Schema:
    """That of the table which `to_arrow` would give."""
    # Arrow cannot turn a dictionary of periods or intervals into pandas'.
    return exported_schema(schema, lambda kind: not is_from_pandas(kind))


def _received(blocks: list[bytes]) -> pa.Table:
    empty, *batches = map(block_table, blocks)
    return pa.concat_tables([conformed(batch, empty.schema) for batch in batches] or [empty])
