from collections.abc import Callable, Iterable
from typing import Any

def write_lines(records: Iterable[Any], write: Callable[[bytes], object]) -> int: ...
