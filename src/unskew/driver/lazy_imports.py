"""The driver's lazy imports of Arrow, which a job on records never loads."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.driver import table_output, tables
else:
    table_output = LazyModule("unskew.driver.table_output")
    tables = LazyModule("unskew.driver.tables")

__all__ = ["table_output", "tables"]
