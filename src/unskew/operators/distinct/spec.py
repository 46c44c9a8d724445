"""What the plan knows of `distinct`, on records and on tables."""

from unskew.operators.base import WrittenColumns
from unskew.operators.shuffle_spec import HotKeys, ShuffleSpec


class DistinctSpec(ShuffleSpec):
    """Each map task keeps only the first record of a key, and so does the reducer."""

    name = "distinct"
    hot_keys = HotKeys(are_folded=True)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written
