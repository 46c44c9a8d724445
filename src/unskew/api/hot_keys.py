"""Checks the arguments of the operations that divide a hot key with no `merge`."""

from copy import deepcopy
from datetime import timedelta
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from unskew.api.durations import as_duration
from unskew.api.tables import column_names, group_mapping, optional_suffix
from unskew.errors import ConfigError
from unskew.operators.join.as_of import DIRECTIONS, JoinAsOf
from unskew.operators.map_groups.gaps import MapSessions
from unskew.operators.map_groups.margins import MapSlices
from unskew.operators.map_groups.scanning import ScanGroups
from unskew.operators.map_groups.spec import MapGroups, MapParts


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
        operator: MapParts = MapSessions(*fields, functions=whole.functions, gap=gap)
    else:
        back, ahead = margin(lookback, "lookback"), margin(lookahead, "lookahead")
        operator = MapSlices(*fields, functions=whole.functions, lookback=back, lookahead=ahead)
    for name, value in operator.contract.items():
        if not whole.order_by and (name == "gap" or isinstance(value, timedelta)):
            raise ConfigError(f"`{name}` is measured in the first column of `order_by`; give that")
    return operator


def scanning(
    by: Any, fn: Any, state: Any, order_by: Any, finish: Any, format: Any, schema: Any
) -> MapGroups:
    # As a function, the state travels with the user's code, and the driver never loads it.
    functions = fn, partial(deepcopy, state), *([] if finish is None else [finish])
    return group_mapping(by, functions, order_by, format, False, schema, ScanGroups)


def as_of_join(on: Any, by: Any, direction: Any, tolerance: Any, suffix: Any) -> JoinAsOf:
    keys = tuple(dict.fromkeys(column_names(by, "by")))
    if not isinstance(on, str) or on in keys:
        raise ConfigError(f"on is {on!r:.80}; name one column of both tables, which is not in `by`")
    if direction not in DIRECTIONS:
        raise ConfigError(
            f"direction is {direction!r:.80}; use one of {', '.join(map(repr, DIRECTIONS))}"
        )
    reach = None if tolerance is None else distance(tolerance, "tolerance")
    return JoinAsOf(on, keys, direction, reach, optional_suffix(suffix))


def distance(given: Any, argument: str) -> float | timedelta:
    if (duration := _unless_number(given, argument)) is not None:
        return duration
    if isinstance(given, bool) or not float(given) >= 0:
        raise ConfigError(
            f"{argument} is {given!r}; give a number that is not negative, or a duration"
        )
    return int(given) if isinstance(given, Integral) else float(given)


def margin(given: Any, argument: str) -> int | timedelta:
    if given is None:
        return 0
    if (duration := _unless_number(given, argument)) is not None:
        return duration
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 0:
        raise ConfigError(f"{argument} is {given!r}; give a number of rows, or a duration")
    return int(given)


def _unless_number(given: Any, argument: str) -> timedelta | None:
    """NumPy's duration is an `Integral`, so it would otherwise pass for a number."""
    if not isinstance(given, np.timedelta64):
        return None if isinstance(given, Real) else as_duration(given, argument)
    is_fixed = np.datetime_data(given.dtype)[0] not in ("Y", "M", "generic")
    is_exact = is_fixed and given.astype("m8[us]") == given
    return as_duration(given.astype("m8[us]").item() if is_exact else given, argument)
