from collections.abc import Iterator

from unskew.shuffle.stream import Stream

class Merge(Stream):
    records: int
    entries: int
    size: int
    def __init__(
        self,
        sources: list[tuple[Iterator[bytes], bytes | None, bytes | None]],
        prefix_size: int,
        descending: bool = False,
    ) -> None: ...
