from collections.abc import Callable, Iterator
from typing import Any

from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.chunks import Rows

class Matches:
    most_rows: int
    most_bytes: int

class MatchedRows(Matches):
    def __init__(self, streamed: Rows, buffered: Rows) -> None: ...

class MatchedValues(Matches):
    match: tuple[Any, Any, Any]

class Joiner:
    further_matches: int
    def __init__(
        self,
        streamed: Groups,
        buffered: Groups,
        memory: int,
        overflow: Callable[[], Any],
        fanouts: dict[bytes, int],
    ) -> None: ...
    def run(
        self, out: Matches, keeps_streamed: bool, keeps_buffered: bool, most_matches: int
    ) -> Iterator[None]: ...
