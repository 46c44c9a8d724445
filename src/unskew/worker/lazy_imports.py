"""A worker's lazy imports of Arrow, which a job on records and local files never loads."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.formats.arrow import outputs as table_outputs
    from unskew.operators.tables import arrays, held_batches
    from unskew.shuffle.tables import spools as table_spools
    from unskew.worker import held_spools, row_digest
else:
    arrays = LazyModule("unskew.operators.tables.arrays")
    held_spools = LazyModule("unskew.worker.held_spools")
    held_batches = LazyModule("unskew.operators.tables.held_batches")
    row_digest = LazyModule("unskew.worker.row_digest")
    table_outputs = LazyModule("unskew.formats.arrow.outputs")
    table_spools = LazyModule("unskew.shuffle.tables.spools")

__all__ = ["arrays", "held_batches", "held_spools", "row_digest", "table_outputs", "table_spools"]
