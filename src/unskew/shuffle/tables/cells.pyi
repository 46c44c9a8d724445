from enum import IntEnum
from typing import Any

class Kind(IntEnum):
    NULLS = 0
    BITS = 1
    SIGNED = 2
    UNSIGNED = 3
    REAL = 4
    SCALED = 5
    OPAQUE = 6
    TEXT = 7
    BINARY = 8
    ENCODED = 9
    LIST = 10
    SIZED_LIST = 11
    STRUCT = 12

class Columns:
    length: int
    def __init__(self, layouts: list[tuple[int, ...]], length: int, owner: object) -> None: ...

class Builder:
    length: int
    size: int
    def __init__(
        self, kind: Kind, width: int, children: list[Builder], row_width: int = 0
    ) -> None: ...
    def finish(self) -> tuple[int, int, bytes | None, bytes | None, bytes, list[Any]]: ...
