"""Checks the arguments of `window`. It imports Arrow, so it is loaded late."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Integral
from typing import Any

from unskew.api.aggregates import AGGREGATES, aggregations
from unskew.api.hot_keys import distance, margin
from unskew.api.tables import column_names, orderings
from unskew.errors import ConfigError
from unskew.operators.window.functions import (
    ENDS,
    RANKS,
    ROLLING,
    RUNNING,
    SHIFTS,
    WHOLE,
    WindowCall,
)
from unskew.operators.window.spec import Window

# A shift or a window this long is longer than any group, and a row's number can be added to it.
_MOST_ROWS = 2**60


def window(by: Any, order_by: Any, named: Mapping[str, Any]) -> tuple[Window, dict[str, Any]]:
    """The operator, and the aggregates that must follow each group's rows in its input."""
    if not named:
        raise ConfigError("window needs something to work out, as in total=('value', 'cumsum')")
    order, calls, aggregates = orderings(order_by, "order_by"), [], {}
    for name, given in named.items():
        if (call := _call(name, given)) is None:
            aggregations(by, {name: given}, "window")
            aggregates[column := f"{name}, of the whole group"] = given
            call = WindowCall(name, WHOLE, column)
        elif call.function in ROLLING and isinstance(call.argument, timedelta) and not order:
            raise ConfigError(f"{name} is measured in the first column of `order_by`; give that")
        calls.append(call)
    return Window(column_names(by, "by"), order, tuple(calls)), aggregates


def _call(name: str, given: Any) -> WindowCall | None:
    """None for an aggregate."""
    match given:
        case str() if given in RANKS:
            return WindowCall(name, given)
        case (str(column), str(function)) if function in (*RUNNING, *ENDS, *SHIFTS):
            return WindowCall(name, function, column, 1 if function in SHIFTS else None)
        case (str(column), str(function), Integral() as n) if function in SHIFTS and int(n) >= 0:
            return WindowCall(name, function, column, min(int(n), _MOST_ROWS))
        case (str(column), str(function), size) if function in ROLLING:
            if not (length := margin(size, f"the window of {name}")):
                raise ConfigError(f"the window of {name} is {size!r}; it must hold its own row")
            length = min(length, _MOST_ROWS) if isinstance(length, int) else length
            return WindowCall(name, function, column, length)
        case (str(column), "session", gap):
            return WindowCall(name, "session", column, distance(gap, f"the gap of {name}"))
        case str("count"):
            return None
        case (_, str(function), *_) if function in AGGREGATES:
            return None
    raise ConfigError(
        f"window has {name}={given!r:.80}; give one of {', '.join(map(repr, RANKS))}; or a column "
        f"and one of {', '.join([*SHIFTS, *RUNNING])}, as in ('value', 'lag') or "
        f"('value', 'lag', 2); or ('value', 'rolling_mean', 7), with {', '.join(ROLLING)}; or "
        "('ts', 'session', '30m'); or an aggregate"
    )
