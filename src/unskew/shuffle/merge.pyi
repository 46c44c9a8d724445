from collections.abc import Iterator

from unskew.shuffle.stream import Stream

class Merge(Stream):
    def __init__(
        self,
        sources: list[tuple[Iterator[bytes], bytes | None, bytes | None]],
        prefix_size: int,
        descending: bool = False,
    ) -> None: ...
