from array import array
from collections.abc import Iterator

from unskew.adapters.hadoop.key_rules import KeyEnd, KeyRules, LineLayout
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.stream import Groups

class LineCodec:
    def __init__(
        self,
        rules: KeyRules,
        is_numbered: bool = False,
        reducers: int = 1,
        table: array[int] | None = None,
    ) -> None: ...
    def add(self, buffer: SortBuffer, block: memoryview) -> int | None: ...
    def weigh(self, block: bytes, loads: array[int]) -> None: ...
    def key_of(self, encoded: bytes) -> bytes: ...
    def blocks(self, groups: Groups, layout: LineLayout) -> Iterator[bytes]: ...

def reformat_lines(block: bytes, key_end_rule: KeyEnd, layout: LineLayout) -> bytes: ...
