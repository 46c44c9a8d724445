from collections.abc import Iterator
from typing import Any

def truncate(records: list[Any], iterator: Iterator[Any], keep: int) -> int: ...
