"""Whether a record means the same in another worker, after the step that made it has gone on."""

import os
import tempfile
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any

_SCALARS = frozenset({type(None), bool, int, float, complex, bytes, range})
# A set is missing, since its copy may iterate in another order.
_SEQUENCES = frozenset({tuple, list, deque})
_MAPPINGS = frozenset({dict, defaultdict, OrderedDict, Counter})
_PACKAGES_OF_VALUES = frozenset(
    {"datetime", "decimal", "fractions", "uuid", "numpy", "pandas", "polars", "pyarrow"}
)


def is_portable(value: Any) -> bool:
    """True only of plain values.

    Any other object may be a sentinel, which a later step tests with `is`, or stand for a resource.
    """
    kind = type(value)
    if kind in _SCALARS:
        return True
    if kind is str or isinstance(value, PurePath):
        # A generator may remove a temporary file once it has yielded its name.
        return not str(value).startswith(tempfile.gettempdir() + os.sep)
    if kind in _SEQUENCES or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return all(map(is_portable, value))
    if kind in _MAPPINGS:
        return all(map(is_portable, value)) and all(map(is_portable, value.values()))
    if isinstance(value, Enum):
        return True
    if not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        return False
    if is_dataclass(kind):
        return is_portable(value.__getstate__())
    if kind.__name__ == "ndarray" and value.dtype.hasobject:
        return is_portable(value.tolist())
    # What is written to a mapped array must reach its file.
    return kind.__module__.partition(".")[0] in _PACKAGES_OF_VALUES and kind.__name__ != "memmap"
