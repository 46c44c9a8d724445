"""The lazy import of Arrow's kernels, which are slow to load, and which few jobs need."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import pyarrow.compute as pc
else:
    pc = LazyModule("pyarrow.compute")

__all__ = ["pc"]
