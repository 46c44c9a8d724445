from typing import Any

from numpy.typing import NDArray

from unskew.shuffle.tables.builders import Builder
from unskew.shuffle.tables.columns import Columns

class Rows:
    keys: Builder
    values: Builder
    def __init__(self, keys: Builder, values: Builder) -> None: ...
    def size(self) -> int: ...
    def __len__(self) -> int: ...

def hash_rows(source: Columns, copy: Builder, hashes: NDArray[Any]) -> None: ...
