"""Counts keys in the encoding that the shuffle uses to group and partition them."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unskew.operators.tables.grouped import numbered_keys
from unskew.shuffle.keys import encode
from unskew.shuffle.tables.keys import KeyColumns

_TEXT_KEY = KeyColumns(["text"], [pa.string()])
_USUAL_SEPARATORS = re.compile(rb"[\t ,;|]")


class KeyCounts(NamedTuple):
    """Encoded keys, and how many records have each."""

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
    nulls = len(rows) - len(rows.drop_null()) if has_nulls else 0
    keys, numbers = numbered_keys(rows, key)
    return KeyCounts(list(map(keys.key, range(keys.count))), np.bincount(numbers).tolist(), nulls)
