from collections.abc import Callable, Iterator
from typing import Any

from unskew.shuffle.stream import Groups
from unskew.shuffle.tables.cells import Builder

class Matches:
    most_rows: int
    most_bytes: int

class MatchedRows(Matches):
    def __init__(self, driven: Builder, partners: Builder) -> None: ...

class MatchedValues(Matches):
    match: tuple[Any, Any, Any]

class Joiner:
    further_matches: int
    def __init__(
        self,
        driver: Groups,
        partner: Groups,
        memory: int,
        overflow: Callable[[], Any],
        fanouts: dict[bytes, int],
    ) -> None: ...
    def run(
        self, out: Matches, keeps_driven: bool, keeps_partners: bool, most_partners: int
    ) -> Iterator[None]: ...
