from collections.abc import Callable, Iterable, Iterator
from typing import Any

from unskew.shuffle.stream import Groups, Stream

def value_under(key: Any, pair: Any, function: str) -> Any: ...
def values_under(
    key: Any, pairs: Iterator[Any], function: str, most_bytes: int
) -> tuple[list[Any], bool]: ...

class Packer:
    def __init__(
        self,
        emit: Callable[[bytes, bytes, int, tuple[int, int], int, int], None],
        block_size: int,
        expected_cost: int,
        resolution: int,
        phase: float,
    ) -> None: ...
    def divide_heavy(self, records: int, blocks: int) -> None: ...
    def end_block(self) -> int: ...
    def copy(
        self, stream: Stream, most_records: int | None = None, keeps_entries: bool = False
    ) -> None: ...
    def fold(self, groups: Groups, op: Callable[[Any, Any], Any] | None) -> None: ...
    def combine(
        self, groups: Groups, combine: Callable[[Any, Iterator[Any]], Iterable[Any]]
    ) -> None: ...
