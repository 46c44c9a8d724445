from enum import IntEnum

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

# A column's kind, width, extent and direction.
Layout = tuple[Kind, int, int, bool]

class Columns:
    length: int
    def __init__(self, layouts: list[Layout], exported: object) -> None: ...
