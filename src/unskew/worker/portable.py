"""Whether a record means the same in another worker, after the step that made it has gone on."""

import math
import os
import sys
import tempfile
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

_SCALARS = frozenset({type(None), bool, int, complex, bytes, range})
# A set is missing, since its copy may iterate in another order.
_SEQUENCES = frozenset({tuple, list, deque})
_MAPPINGS = frozenset({dict, defaultdict, OrderedDict, Counter})
_PACKAGES_OF_VALUES = frozenset(
    {"datetime", "decimal", "fractions", "uuid", "numpy", "pandas", "polars", "pyarrow"}
)
_LONGEST_PATH = 4096
# A file's times come from a clock that lags.
_FILE_CLOCK_LAG_NS = 10_000_000


def is_portable(value: Any, since_ns: int) -> bool:
    """True only of plain values, which name no file that has been written since that time.

    Any other object may be a sentinel, which a later step tests with `is`, or stand for a resource.
    """
    kind = type(value)
    if kind in _SCALARS:
        return True
    if kind is float:  # `value is np.nan` is a common test, which no copy passes
        return value is not math.nan and value is not getattr(sys.modules.get("numpy"), "nan", None)
    if kind is str or isinstance(value, PurePath):
        return not _names_working_file(str(value), since_ns)
    is_part_portable = partial(is_portable, since_ns=since_ns)
    if kind in _SEQUENCES or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return all(map(is_part_portable, value))
    if kind in _MAPPINGS:
        return all(map(is_part_portable, value)) and all(map(is_part_portable, value.values()))
    if isinstance(value, Enum):
        return True
    if not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        return False
    if is_dataclass(kind):
        return is_part_portable(value.__getstate__())
    if kind.__name__ == "ndarray" and value.dtype.hasobject:
        return is_part_portable(value.tolist())
    # What is written to a mapped array must reach its file.
    return kind.__module__.partition(".")[0] in _PACKAGES_OF_VALUES and kind.__name__ != "memmap"


def _names_working_file(text: str, since_ns: int) -> bool:
    """A generator may remove or rewrite a file of its own once it has yielded its name."""
    if len(text) > _LONGEST_PATH or not ("." in text or os.sep in text):
        return False
    if text.startswith(tempfile.gettempdir() + os.sep):
        return True
    try:
        return os.stat(text).st_ctime_ns >= since_ns - _FILE_CLOCK_LAG_NS
    except (OSError, ValueError):
        return False
