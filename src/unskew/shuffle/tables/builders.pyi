from unskew.shuffle.tables.columns import Layout

Built = tuple[int, int, list[bytes | None], list[Built]]

class Builder:
    length: int
    def __init__(self, layouts: list[Layout]) -> None: ...
    def finish(self) -> Built: ...
