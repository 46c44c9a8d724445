from collections.abc import Callable, Iterator
from typing import Any

def pack(
    records: Iterator[Any],
    most_records: int,
    most_bytes: int,
    dumps: Callable[[Any], bytes] | None = None,
) -> tuple[bytes, int]: ...
def unpack(packed: bytes) -> list[Any]: ...
