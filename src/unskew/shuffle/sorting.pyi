from collections.abc import Callable
from typing import Any

from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.stream import Stream

class SortedBuffer(Stream):
    has_order_values: bool
    def __init__(
        self,
        buffer: SortBuffer,
        prefix: int | None,
        partition: Callable[[Any], int | None] | None = None,
        by_encoding: bool = False,
        decode: Callable[[bytes], Any] | None = None,
    ) -> None: ...
    def sample(self, keys: int) -> None: ...
    def sampled_keys(self) -> list[tuple[int, bytes, int]]: ...
    def heads(self, most_values: int, most_bytes: int) -> Stream: ...
    def heavy_from(self) -> int: ...
    def heavy_keys(self) -> list[tuple[int, bytes, Any]]: ...
