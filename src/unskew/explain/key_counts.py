"""Counts keys in the encoding that the shuffle uses to group and partition them."""

import re
from collections import Counter
from typing import Any, NamedTuple

import pyarrow as pa

from unskew.shuffle.keys import encode
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.tables.keys import KeyColumns
from unskew.shuffle.tables.layouts import batches_of, columns_of
from unskew.shuffle.tables.positions import RowAdder

_BUFFER_SIZE = 16 << 20
_TEXT_KEY = KeyColumns(["text"], [pa.string()])
_USUAL_SEPARATORS = re.compile(rb"[\t ,;|]")


class KeyCounts(NamedTuple):
    """Encoded keys, and how many records have each. A key may be listed more than once."""

    keys: list[bytes]
    records: list[int]
    nulls: int = 0  # records with a null in any of the key's columns
    keyless_lines: int = 0  # lines that lack the key's field, or seem to use another separator


class TextKey(NamedTuple):
    """The key of a line of text: one field, or each word if `field` is None.

    A key is encoded as a `str`, as it would be in a job.
    """

    field: int | None
    separator: bytes = b"\t"

    def count_keys(self, lines: bytes) -> KeyCounts:
        keyless_lines = 0
        if self.field is None:
            found = Counter(lines.split())
        else:
            rows = [line.split(self.separator, self.field) for line in lines.splitlines()]
            found = Counter(row[self.field - 1] if len(row) >= self.field else b"" for row in rows)
            if self.field > 1:
                keyless_lines = sum(len(row) < self.field for row in rows)
            elif self.separator not in lines and _USUAL_SEPARATORS.search(lines):
                keyless_lines = len(rows)
        keys = [encode(key.decode("utf-8", "surrogateescape")) for key in found]
        return KeyCounts(keys, list(found.values()), keyless_lines=keyless_lines)

    def decode(self, encoded: bytes) -> Any:
        return _TEXT_KEY.decode(encoded)


def count_rows(rows: pa.Table, key: KeyColumns) -> KeyCounts:
    """Counts the keys of a table that has only the key's columns."""
    has_nulls = any(column.null_count for column in rows.columns)
    counts = KeyCounts([], [], len(rows) - len(rows.drop_null()) if has_nulls else 0)
    for batch in batches_of(rows):
        views = key.view(batch), None, columns_of([], len(batch))
        row: int | None = 0
        while row is not None:
            buffer = SortBuffer(_BUFFER_SIZE)
            row = RowAdder(buffer, 0, 0).add(*views, row)
            for position, _, _, _, records, _ in SortedBuffer(buffer, None).outlines():
                counts.keys.append(position)
                counts.records.append(records)
    return counts
