"""The operators' lazy imports of Arrow and of the guards, which most jobs do not need."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.operators import conversions
    from unskew.operators.contracts import tables as table_contracts
    from unskew.operators.guards import batches as guarded_batches
    from unskew.operators.guards import entry as guards
    from unskew.operators.guards import pairs as guarded_pairs
    from unskew.operators.guards import records as guarded_records
    from unskew.operators.map_groups import guarding as guarded_groups
    from unskew.operators.tables import base as table_operators
else:
    conversions = LazyModule("unskew.operators.conversions")
    guarded_batches = LazyModule("unskew.operators.guards.batches")
    guarded_groups = LazyModule("unskew.operators.map_groups.guarding")
    guarded_pairs = LazyModule("unskew.operators.guards.pairs")
    guarded_records = LazyModule("unskew.operators.guards.records")
    guards = LazyModule("unskew.operators.guards.entry")
    table_contracts = LazyModule("unskew.operators.contracts.tables")
    table_operators = LazyModule("unskew.operators.tables.base")

__all__ = [
    "conversions",
    "guarded_batches",
    "guarded_groups",
    "guarded_pairs",
    "guarded_records",
    "guards",
    "table_contracts",
    "table_operators",
]
