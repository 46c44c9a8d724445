from typing import Any

from numpy.typing import NDArray

from unskew.shuffle.tables.columns import Columns

class KeyNumbers:
    count: int
    def __init__(
        self, bloom_filter: bytes | None = None, side: int = 0, salts: int = 0
    ) -> None: ...
    def number(self, keys: Columns, numbers: NDArray[Any], adds: bool) -> None: ...
    def number_coded(self, keys: Columns, codes: Columns, numbers: NDArray[Any]) -> None: ...
    def key(self, number: int) -> bytes: ...
