"""Checks the arguments of `aggregate`. It imports Arrow, so it is loaded late."""

from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

from unskew.api.tables import column_names
from unskew.errors import ConfigError
from unskew.operators.aggregate.functions import FUNCTIONS, Aggregation
from unskew.operators.aggregate.order_statistics import OrderStatistics, Statistic
from unskew.operators.aggregate.spec import Aggregate
from unskew.operators.base import Operator

_QUANTILES = {"nunique": None, "median": 0.5}
AGGREGATES = (*FUNCTIONS, *_QUANTILES, "quantile")


def aggregations(by: Any, named: Mapping[str, Any], method: str = "aggregate") -> list[Operator]:
    """One for the folds, and one for each column that must be sorted."""
    folds, statistics = [], defaultdict[str, list[Statistic]](list)
    for name, given in named.items():
        match given:
            case str("count") | ("*" | None, "count"):
                folds.append(Aggregation(name, None, "count"))
            case (str(column), str(function)) if function in FUNCTIONS:
                folds.append(Aggregation(name, column, function))
            case (str(column), str(function)) if function in _QUANTILES:
                statistics[column].append(Statistic(name, _QUANTILES[function]))
            case (str(column), "quantile", Real() as share) if 0 <= float(share) <= 1:
                statistics[column].append(Statistic(name, float(share)))
            case _:
                raise ConfigError(
                    f"{method} has {name}={given!r:.80}; give a column and one of "
                    f"{', '.join(AGGREGATES)}, as in ('value', 'sum') or "
                    "('value', 'quantile', 0.9), or 'count' for the rows"
                )
    keys = column_names(by, "by")
    if not keys and not named:
        raise ConfigError("aggregate needs a column to group by, or something to work out")
    sorts = [OrderStatistics(keys, column, tuple(each)) for column, each in statistics.items()]
    return [*([Aggregate(keys, tuple(folds))] if folds or not sorts else []), *sorts]


def gathering(by: Any, named: Mapping[str, Any]) -> Aggregate:
    """Puts a key's results in one row, from the union of several `aggregations`."""
    return Aggregate(column_names(by, "by"), tuple(Aggregation(n, n, "first") for n in named))
