"""The doors to Arrow for object stores and for the codecs that Python lacks."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import pyarrow

    from unskew.storage import object_files, object_output, object_reader, stores
else:
    object_files = LazyModule("unskew.storage.object_files")
    object_output = LazyModule("unskew.storage.object_output")
    object_reader = LazyModule("unskew.storage.object_reader")
    pyarrow = LazyModule("pyarrow")
    stores = LazyModule("unskew.storage.stores")

__all__ = ["object_files", "object_output", "object_reader", "pyarrow", "stores"]
