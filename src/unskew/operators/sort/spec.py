"""What the plan knows of `sort`, on records and on tables."""

from dataclasses import field, replace
from typing import Self

from unskew.frozen import frozen
from unskew.operators.base import WrittenColumns
from unskew.operators.shuffle_spec import HotKeys, ShuffleSpec


@frozen(eq=False)
class SortSpec(ShuffleSpec):
    name = "sort"
    is_sort = True
    is_divisible = True
    needs_stitch = False
    hot_keys = HotKeys("equal keys keep their order across workers")
    top_rows: int | None = field(default=None, kw_only=True)

    @property
    def most_records(self) -> int | None:
        return self.top_rows

    def top(self, rows: int) -> Self:
        return replace(self, top_rows=rows)

    def remark(self) -> str:
        if self.top_rows is None:
            return ""
        return f"Each map task passes on only its first {self.top_rows:,} in this order."

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written
