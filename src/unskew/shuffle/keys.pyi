from enum import IntEnum

class KeyTag(IntEnum):
    END = 1
    NONE_DESCENDING = 2
    NUMBER = 3
    STR = 4
    BYTES = 5
    TUPLE = 6
    NONE = 240

def check_order(first: bytes, second: bytes, descending: bool) -> None: ...
def encode(key: object) -> bytes: ...
def stable_hash(encoded: bytes) -> int: ...
