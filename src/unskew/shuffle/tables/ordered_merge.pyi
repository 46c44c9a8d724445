from unskew.shuffle.cuts import Cut
from unskew.shuffle.stream import Stream
from unskew.shuffle.tables.columns import Layout

class OrderedMerge(Stream):
    def __init__(
        self,
        source: Stream,
        low: Cut | None,
        high: Cut | None,
        key_layouts: list[Layout],
        value_layouts: list[Layout],
        is_one_word: bool,
        keeps_ties: bool,
    ) -> None: ...
