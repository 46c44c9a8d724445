"""Checks the arguments of `filter` and `with_columns`. Arrow's engine is slow to import."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unskew.errors import ConfigError
from unskew.node.launcher import expect_job
from unskew.operators.expression_parts import require_row_wise
from unskew.operators.expressions import FilterBy, WithColumns


def filtering(expression: pc.Expression, concurrency: object) -> FilterBy:
    if concurrency is not None:
        raise ConfigError("concurrency is for a function that waits, not for an expression")
    expect_job(*(step := FilterBy((_checked("filter", expression),))).libraries)
    return step


def adding(named: Mapping[str, Any]) -> WithColumns:
    if not named:
        raise ConfigError("with_columns needs a column, as in total=pc.field('a') + pc.field('b')")
    step = WithColumns(tuple(map(_checked, named, named.values())), tuple(named))
    expect_job(*step.libraries)
    return step


def _checked(name: str, given: Any) -> pc.Expression:
    try:
        if np.ndim(given) if hasattr(given, "__array__") else 0:  # Arrow would take it for a list
            raise TypeError
        expression = given if isinstance(given, pc.Expression) else pc.scalar(given)
    except (pa.ArrowException, TypeError):
        raise ConfigError(
            f"{name} is {given!r:.80}; give a constant or an expression of pyarrow.compute, such "
            "as pc.field('a') * 2, or use `map_batches` for a function"
        ) from None
    require_row_wise(expression)
    return expression
