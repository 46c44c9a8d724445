"""The doors to Arrow of the operators and the rules that work on both records and tables."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.operators import conversions
    from unskew.operators.contracts import tables as table_contracts
    from unskew.operators.tables import base as table_operators
else:
    conversions = LazyModule("unskew.operators.conversions")
    table_contracts = LazyModule("unskew.operators.contracts.tables")
    table_operators = LazyModule("unskew.operators.tables.base")

__all__ = ["conversions", "table_contracts", "table_operators"]
