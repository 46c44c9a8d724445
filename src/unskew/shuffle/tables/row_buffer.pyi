from unskew.shuffle.packing import Packer
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.tables.columns import Columns, Layout

class RowBatch:
    def __init__(
        self,
        keys: Columns,
        once: Columns,
        values: Columns,
        order: Columns | None,
        codes: Columns | None = None,
        longest: int = 0,
    ) -> None: ...

class RowBuffer:
    is_ordered: bool
    def __init__(
        self,
        sorter: SortBuffer,
        key_layouts: list[Layout],
        value_layouts: list[Layout],
        is_one_word: bool | None,
        firsts_only: bool,
        side: int,
        salts: int,
    ) -> None: ...
    def add(self, batch: RowBatch, row: int) -> int | None: ...
    def finish(self) -> None: ...
    def pack(self, sorted_keys: SortedBuffer, packer: Packer, most_records: int | None) -> None: ...
