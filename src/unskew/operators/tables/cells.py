"""The values that fill one cell of a table, and copies of them that later changes do not reach."""

import copy
import dataclasses
import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from unskew.errors import RecordError
from unskew.shuffle.pickling import dump_value

NUMPY_NUMBERS = {kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biufmM"}
# Values of these types are one cell each, and cannot change after they were given.
SCALARS = frozenset(
    {type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, np.str_}
    | NUMPY_NUMBERS
)
are_scalars = SCALARS.issuperset
_SCALAR_BASES = (int, float, str, bytes, date, time, timedelta, UUID, np.generic, pa.Scalar)


def is_of(value: Any, library: str, *classes: str) -> bool:
    """An `isinstance` that imports nothing: only a loaded library can have made the value."""
    if (module := sys.modules.get(library)) is not None:
        for name in classes:  # `any` would take several times as long
            if isinstance(value, getattr(module, name)):
                return True
    return False


def is_scalar(value: Any) -> bool:
    if type(value) in SCALARS or isinstance(value, _SCALAR_BASES):
        return True
    return is_of(value, "pandas", "Period", "Interval") or is_missing(value)


def is_missing(value: Any) -> bool:
    """None, or one of pandas' two markers that stand for nothing else."""
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value != value)


def named_fields(value: Any) -> dict[str, Any] | None:
    """Returns the fields of a named tuple or a dataclass, and None for any other value."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def snapshot(value: Any) -> Any:
    """Copies a value. A named tuple or a dataclass becomes a dict, and so a struct."""
    if is_scalar(value):
        return value
    if (fields := value if isinstance(value, Mapping) else named_fields(value)) is not None:
        return {name: snapshot(item) for name, item in fields.items()}
    if isinstance(value, list | tuple):
        return snapshots(value) if isinstance(value, list) else tuple(snapshots(value))
    if is_of(value, "pandas.api.extensions", "ExtensionArray") or is_of(value, "pandas", "Index"):
        return snapshots(value.tolist())
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.copy()
    try:
        return copy.deepcopy(value)
    except Exception:
        raise RecordError(f"a table cannot hold the {type(value).__name__} {value!r:.80}") from None


def snapshots(values: Any) -> list[Any]:
    return list(values) if are_scalars(map(type, values)) else list(map(snapshot, values))


def pickled(value: Any, nan_is_null: bool) -> bytes | None:
    """Returns the cell that holds this value in a column of objects."""
    return None if is_missing(value) or (nan_is_null and is_nan(value)) else dump_value(value)
