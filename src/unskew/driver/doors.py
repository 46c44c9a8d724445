"""The driver's doors to Arrow, which a job on records never opens."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.driver import tables
else:
    tables = LazyModule("unskew.driver.tables")

__all__ = ["tables"]
