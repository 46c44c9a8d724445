from collections.abc import Iterator

from unskew.shuffle.cuts import Cut
from unskew.shuffle.runs import RunFile
from unskew.shuffle.stream import Stream

class Merge(Stream):
    def __init__(
        self,
        sources: list[tuple[Iterator[bytes], RunFile]],
        low: Cut | None,
        high: Cut | None,
        prefix_size: int,
        descending: bool = False,
    ) -> None: ...
