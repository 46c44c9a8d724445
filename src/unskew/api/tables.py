"""Checks the arguments of the operations on tables. It imports Arrow, so it is loaded late."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from datetime import timedelta
from functools import partial
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from unskew.api.durations import as_duration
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
from unskew.operators.filter_rows import FilterRows as FilterRows
from unskew.operators.join.as_of import DIRECTIONS, JoinAsOf
from unskew.operators.join.tables import JoinTables
from unskew.operators.libraries import of_format
from unskew.operators.map_batches import MapBatches
from unskew.operators.map_groups.gaps import MapStretches
from unskew.operators.map_groups.margins import MapSlices
from unskew.operators.map_groups.scanning import ScanGroups
from unskew.operators.map_groups.spec import MapGroups, MapParts
from unskew.operators.select import Select
from unskew.operators.sort.tables import SortRows
from unskew.operators.tables.base import Ordering
from unskew.operators.tables.declared import as_schema
from unskew.operators.tables.objects import with_portable_objects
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
    return None if given is None else as_schema(given)


def _format(given: Any) -> str:
    if given not in _FORMATS:
        raise ConfigError(f"format is {given!r:.80}; use one of {', '.join(map(repr, _FORMATS))}")
    if given in ("pandas", "polars") and find_spec(given) is None:
        raise ConfigError(f"format={given!r} needs that library; install unskew[{given}]")
    expect_job(*of_format(given))
    return str(given)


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
    order = orderings(order_by, "order_by")
    checked = column_names(by, "by"), order, _format(format), bool(batches), optional_schema(schema)
    return kind(*checked, functions=functions)


def in_parts(whole: MapGroups, lookback: Any, lookahead: Any, gap: Any) -> MapGroups:
    """The `map_groups` whose function gets slices or stretches, if an argument asks for that."""
    arguments = {"lookback": lookback, "lookahead": lookahead, "gap": gap}
    if not (given := [name for name, value in arguments.items() if value is not None]):
        return whole
    other = "merge" if whole.has_merge else "batches" if whole.in_batches else None
    if (other := other or (given[-1] if gap is not None and len(given) > 1 else None)) is not None:
        raise ConfigError(f"map_groups has both `{given[0]}` and `{other}`; give only one of them")
    fields = whole.by, whole.order_by, whole.format, False, whole.schema
    if gap is not None:
        gap = distance(gap, "gap")
        operator: MapParts = MapStretches(*fields, functions=whole.functions, gap=gap)
    else:
        back, ahead = margin(lookback, "lookback"), margin(lookahead, "lookahead")
        operator = MapSlices(*fields, functions=whole.functions, lookback=back, lookahead=ahead)
    for name, value in operator.contract.items():
        if not whole.order_by and (name == "gap" or isinstance(value, timedelta)):
            raise ConfigError(f"`{name}` is measured in the first column of `order_by`; give that")
    return operator


def distance(given: Any, argument: str) -> float | timedelta:
    if isinstance(given, np.timedelta64):
        return _numpy_duration(given, argument)
    if not isinstance(given, Real):
        return as_duration(given, argument)
    if isinstance(given, bool) or not float(given) >= 0:
        raise ConfigError(
            f"{argument} is {given!r}; give a number that is not negative, or a duration"
        )
    return int(given) if isinstance(given, Integral) else float(given)


def margin(given: Any, argument: str) -> int | timedelta:
    if given is None:
        return 0
    if isinstance(given, np.timedelta64):
        return _numpy_duration(given, argument)
    if not isinstance(given, Real):
        return as_duration(given, argument)
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 0:
        raise ConfigError(f"{argument} is {given!r}; give a number of rows, or a duration")
    return int(given)


def _numpy_duration(given: np.timedelta64, argument: str) -> timedelta:
    """It is an `Integral`, so it would otherwise pass for a number of rows."""
    is_fixed = np.datetime_data(given.dtype)[0] not in ("Y", "M", "generic")
    is_exact = is_fixed and given.astype("m8[us]") == given
    return as_duration(given.astype("m8[us]").item() if is_exact else given, argument)


def cogrouping(by: Any, fn: Any, order_by: Any, format: Any, schema: Any) -> MapGroups:
    return group_mapping(by, (fn,), order_by, format, False, schema, CoGroup)


def scanning(
    by: Any, fn: Any, state: Any, order_by: Any, finish: Any, format: Any, schema: Any
) -> MapGroups:
    # As a function, the state travels with the user's code, and the driver never loads it.
    functions = fn, partial(deepcopy, state), *([] if finish is None else [finish])
    return group_mapping(by, functions, order_by, format, False, schema, ScanGroups)


def distinct_rows(columns: Sequence[Any]) -> DistinctRows:
    return DistinctRows(each_column(columns))


def row_sorting(key: Any, reverses: bool) -> SortRows:
    return SortRows(orderings(key, "key", reverses), reverses)


def table_write(writer: str, form: TableOutput, schema: Any, partition_by: Any) -> WriteTable:
    names = () if partition_by is None else column_names(partition_by, "partition_by")
    if schema is None:
        return WriteTable(writer, form, names)
    return WriteDeclaredTable(writer, form, names, as_schema(schema))


def table_join(on: Any, how: str, suffix: Any) -> JoinTables:
    sides = (list(on), list(on.values())) if isinstance(on, Mapping) else (on, on)
    left, right = (column_names(side, "on") for side in sides)
    if not left:
        raise ConfigError("on is empty; name the columns that the tables are joined on")
    return JoinTables((left, right), how, _suffix(suffix))


def as_of_join(on: Any, by: Any, direction: Any, tolerance: Any, suffix: Any) -> JoinAsOf:
    keys = tuple(dict.fromkeys(column_names(by, "by")))
    if not isinstance(on, str) or on in keys:
        raise ConfigError(f"on is {on!r:.80}; name one column of both tables, which is not in `by`")
    if direction not in DIRECTIONS:
        raise ConfigError(
            f"direction is {direction!r:.80}; use one of {', '.join(map(repr, DIRECTIONS))}"
        )
    reach = None if tolerance is None else distance(tolerance, "tolerance")
    return JoinAsOf(on, keys, direction, reach, _suffix(suffix))


def _suffix(given: Any) -> str | None:
    if given is None or (isinstance(given, str) and given):
        return given
    raise ConfigError(f"suffix is {given!r:.80}; give some text, such as '_right'")


def delivered_table(blocks: list[bytes]) -> pa.Table:
    table = with_portable_objects(_received(blocks))
    schema = shown_schema(table.schema)
    return conformed(with_dictionaries(table, schema), schema)


def delivered_records(blocks: list[bytes]) -> list[dict[str, Any]]:
    return records_of(_received(blocks))


def shown_schema(schema: pa.Schema) -> pa.Schema:
    """That of the table which `to_arrow` would give."""
    # Arrow cannot turn a dictionary of periods or intervals into pandas'.
    return exported_schema(schema, lambda kind: not is_from_pandas(kind))


def _received(blocks: list[bytes]) -> pa.Table:
    empty, *batches = map(block_table, blocks)
    return pa.concat_tables([conformed(batch, empty.schema) for batch in batches] or [empty])
