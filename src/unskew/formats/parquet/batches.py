"""Decodes Parquet row groups in steps of bounded size.

Arrow takes a count of rows, and short values tell nothing of those that follow them. So the size
of a step comes from the group's footer and dictionaries, not from the rows that were seen so far.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.columns.values import longest_in
from unskew.formats.parquet.files import READER_OPTIONS

# A step fits in memory even where its rows are this many times their group's mean.
_UNEVENNESS = 256
_SMALLEST_STEP_BYTES = 32 << 10
# For values whose lengths nothing tells, such as those stored as changes to the one before.
_ASSUMED_VALUE_BYTES = 64 << 10
_VALUE_BYTES = 8
_PLAIN_VALUE_BYTES = 4  # at the least


class RowGroupDecoder:
    def __init__(
        self,
        parquet: pq.ParquetFile,
        source: pa.NativeFile,
        groups: Sequence[int],
        leaves: Sequence[int],
        memory: int,
        buffer_size: int,
    ) -> None:
        self._buffer_size = buffer_size
        self._parquet, self._source, self._leaves, self._memory = parquet, source, leaves, memory
        columns = {leaf: parquet.schema.column(leaf) for leaf in leaves}
        self._binary = [leaf for leaf in leaves if columns[leaf].physical_type == "BYTE_ARRAY"]
        # The least bytes for a value, of each column whose rows differ in size.
        self._varying = {
            leaf: max(_VALUE_BYTES, column.length or 0)
            for leaf, column in columns.items()
            if column.physical_type == "BYTE_ARRAY" or column.max_repetition_level
        }
        self._groups, self._reader, self._rows = groups, parquet.reader, 0
        self._batches = self._decoded(groups)

    def keep_codes(self, name: str, batch_bytes: int) -> bool:
        """Before any step: makes a column of text come as a dictionary, if that is quicker."""
        paths, metadata = self._reader.column_paths, self._parquet.metadata
        leaf = next((leaf for leaf in self._binary if paths[leaf] == [name]), None)
        if leaf is None:
            return False
        for chunk in (metadata.row_group(group).column(leaf) for group in self._groups):
            # Arrow would hash any plain values, and it copies the dictionary for each step.
            most_bytes = min(_PLAIN_VALUE_BYTES * chunk.num_values, batch_bytes // 2)
            if not _has_dictionary(chunk) or chunk.total_uncompressed_size >= most_bytes:
                return False
        self._reader = self._dictionary_reader(leaf)
        self._binary.remove(leaf)
        return True

    def take(self, most_rows: int) -> pa.RecordBatch | None:
        self._rows = most_rows
        return next(self._batches, None)

    def _decoded(self, groups: Sequence[int]) -> Iterator[pa.RecordBatch]:
        reader = self._reader
        for span in [[group] for group in groups] if self._varying else [groups]:
            step = self._step_rows(span[0]) if self._varying else self._parquet.metadata.num_rows
            rows = min(step, self._rows)
            for batch in reader.iter_batches(rows, span, self._leaves, use_threads=False):
                yield batch
                reader.set_batch_size(min(step, self._rows))

    def _step_rows(self, number: int) -> int:
        group, memory = self._parquet.metadata.row_group(number), self._memory
        chunks = {leaf: group.column(leaf) for leaf in self._varying}
        repeated_bytes = sum(
            chunks[leaf].num_values * self._longest_repeated(number, leaf, chunks[leaf])
            for leaf in self._binary
        )
        share = memory / max(memory, repeated_bytes)
        sizes = [
            max(chunk.total_uncompressed_size, chunk.num_values * self._varying[leaf])
            for leaf, chunk in chunks.items()
        ]
        if sum(sizes) > memory:
            share = min(share, max(_SMALLEST_STEP_BYTES, memory / _UNEVENNESS) / max(sizes))
        return max(1, int(group.num_rows * share))

    def _longest_repeated(self, group: int, leaf: int, chunk: pq.ColumnChunkMetaData) -> int:
        """A bound on the values that are stored once, however many rows hold them."""
        size = int(chunk.total_uncompressed_size)
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            return min(size, _ASSUMED_VALUE_BYTES)
        if not _has_dictionary(chunk):
            return 0
        if size * chunk.num_values * len(self._binary) <= self._memory:
            return size
        return self._longest_in_dictionary(group, leaf) or min(size, _ASSUMED_VALUE_BYTES)

    def _longest_in_dictionary(self, group: int, leaf: int) -> int:
        """One row that is read as a dictionary brings the whole of it."""
        batches = self._dictionary_reader(leaf).iter_batches(1, [group], [leaf], use_threads=False)
        batch = next(batches, None)
        return 0 if batch is None else _longest_in(batch.column(0))

    def _dictionary_reader(self, leaf: int) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            self._source,
            metadata=self._parquet.metadata,
            read_dictionary=[leaf],
            buffer_size=self._buffer_size,
            **READER_OPTIONS,
        )
        return reader


def _has_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    return any("DICTIONARY" in encoding for encoding in chunk.encodings)


def _longest_in(array: pa.Array) -> int:
    kind = array.type
    if types.is_dictionary(kind) and len(values := array.dictionary):
        return max(1, longest_in(values))
    if types.is_struct(kind):
        return max(_longest_in(array.field(n)) for n in range(kind.num_fields))
    return _longest_in(array.values) if types.is_nested(kind) else 0
