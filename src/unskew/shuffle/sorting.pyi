from collections.abc import Callable
from typing import Any

from unskew.shuffle.stream import Stream
from unskew.shuffle.table import Table

class SortedTable(Stream):
    def __init__(
        self,
        table: Table,
        prefix: int | None,
        partition: Callable[[Any], int | None] | None = None,
        by_encoding: bool = False,
        decode: Callable[[bytes], Any] | None = None,
    ) -> None: ...
    def heavy_from(self) -> int: ...
    def heavy_keys(self) -> list[tuple[int, bytes, Any]]: ...
