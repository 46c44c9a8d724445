"""Lazy imports for object stores, for the codecs that Python lacks, and for appending."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import pyarrow

    from unskew.storage import (
        conditional_writes,
        doubled_slashes,
        local_append,
        object_append,
        object_files,
        object_output,
        object_reader,
        stores,
    )
else:
    conditional_writes = LazyModule("unskew.storage.conditional_writes")
    doubled_slashes = LazyModule("unskew.storage.doubled_slashes")
    local_append = LazyModule("unskew.storage.local_append")
    object_append = LazyModule("unskew.storage.object_append")
    object_files = LazyModule("unskew.storage.object_files")
    object_output = LazyModule("unskew.storage.object_output")
    object_reader = LazyModule("unskew.storage.object_reader")
    pyarrow = LazyModule("pyarrow")
    stores = LazyModule("unskew.storage.stores")

__all__ = [
    "conditional_writes",
    "doubled_slashes",
    "local_append",
    "object_append",
    "object_files",
    "object_output",
    "object_reader",
    "pyarrow",
    "stores",
]
