"""A digest of a table's rows that is the same however tasks and batches have divided them."""

from collections.abc import Iterator

import pyarrow as pa

from unskew.shuffle.tables.row_format import row_hashes


class RowDigest:
    total = 0

    def passed(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            self.total += int(row_hashes(table).sum())
            yield table
