from collections.abc import Callable, Iterator
from typing import Any

def as_pair(record: Any, source: str) -> tuple[Any, Any]: ...

class Table:
    positions: int
    records: int
    key_bytes: int
    value_bytes: int
    def __init__(self, budget: int, descending: bool = False) -> None: ...
    def add_pairs(
        self, batches: Iterator[Any], order_by: Callable[[Any], Any] | None, operation: str
    ) -> Iterator[Any] | None: ...
    def add_sorted(
        self, records: Iterator[Any], key_function: Callable[[Any], Any] | None
    ) -> bool: ...
    def finish(self) -> None: ...
