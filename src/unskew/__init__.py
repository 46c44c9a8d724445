"""A MapReduce engine whose jobs end when the average worker does, not the slowest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unskew.caller.originals import watch_imports as _watch_imports
from unskew.errors import (
    Cancelled,
    ConfigError,
    Error,
    InputError,
    OutputError,
    RecordError,
    ServerError,
    StorageError,
    UserCodeError,
    WorkerError,
)

if TYPE_CHECKING:
    from unskew import planning
    from unskew.api.dataset import Dataset
    from unskew.api.delta import read_delta
    from unskew.api.engine import Engine
    from unskew.api.one_pass import one_pass
    from unskew.api.readers import from_items, read_files, read_text
    from unskew.api.run import Run
    from unskew.api.table_readers import from_arrow, read_parquet
    from unskew.api.text_tables import read_csv, read_jsonl
    from unskew.operators.counters import increment

__all__ = [
    "Cancelled",
    "ConfigError",
    "Dataset",
    "Engine",
    "Error",
    "InputError",
    "OutputError",
    "RecordError",
    "Run",
    "ServerError",
    "StorageError",
    "UserCodeError",
    "WorkerError",
    "from_arrow",
    "from_items",
    "increment",
    "one_pass",
    "planning",
    "read_csv",
    "read_delta",
    "read_files",
    "read_jsonl",
    "read_parquet",
    "read_text",
]

# Loaded on first use, since every worker imports this package and needs few of them.
_HOMES = {
    "Dataset": "api.dataset",
    "Engine": "api.engine",
    "Run": "api.run",
    "from_arrow": "api.table_readers",
    "from_items": "api.readers",
    "increment": "operators.counters",
    "one_pass": "api.one_pass",
    "read_csv": "api.text_tables",
    "read_files": "api.readers",
    "read_delta": "api.delta",
    "read_jsonl": "api.text_tables",
    "read_parquet": "api.table_readers",
    "read_text": "api.readers",
}


def __getattr__(name: str) -> Any:
    if name == "planning":
        return import_module("unskew.planning")
    if name not in _HOMES:
        remedy = "; from_arrow takes a frame" * (name in ("from_pandas", "from_polars"))
        raise AttributeError(f"module 'unskew' has no attribute {name!r}{remedy}")
    globals()[name] = found = getattr(import_module(f"unskew.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__


_watch_imports()
