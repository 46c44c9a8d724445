"""Reads ranges of a dataset's files, and gives the rows that Arrow's own scan would.

A file is a sequence of parts: Parquet's row groups, ORC's stripes or IPC's record batches. Only
the task that opens it learns how many. So every file has the offsets from 0 to `FILE_END`, of
which each part gets an equal share, and a part's rows are spread over that share:

    0                                                FILE_END
    | . . . . . . . |  .   .   .   . |......        |
         part 0           part 1        part 2, of which the filter kept some

A range that starts inside a part decodes the rows before it, and drops them.
"""

import pickle
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import NamedTuple, Self

import pyarrow as pa
from pyarrow import dataset as ds
from pyarrow import orc, parquet

from unskew.errors import Error, InputError, bad_file
from unskew.formats.arrow.schemas import conformed
from unskew.formats.splits import FileLocation
from unskew.ranges.tables import RangeTableReader, TableBatch
from unskew.storage.input_files import InputFile, changed, is_system_failure
from unskew.storage.outages import is_outage, retried_while_busy

# More than any file has rows, and few enough for a float to hold exactly.
FILE_END = 1 << 48
_OPENING_COST = 4096
_LARGEST_BATCH = 4 << 20
_COLUMN_BUFFER = 1 << 16
_MOST_ROWS = 1 << 16


class Scan(NamedTuple):
    """What all the files share. The pickles are opened only by workers."""

    schema: pa.Schema  # the dataset's own
    filter_columns: tuple[str, ...]
    pickled_filter: bytes
    pickled_format: bytes
    pickled_file_system: bytes


class FragmentRange(NamedTuple):
    file: InputFile
    path: str  # in its file system
    pickled_partition: bytes
    row_groups: tuple[int, ...] | None  # if the dataset has only some of a Parquet file's
    start: int = 0
    stop: int = FILE_END

    @property
    def cost(self) -> float:
        return (_OPENING_COST + self.file.size) * (self.stop - self.start) / FILE_END

    def can_cut_at(self, offset: int) -> bool:
        return True

    def cut_at(self, offset: int, record_start: int | None) -> tuple[Self, Self]:
        return self._replace(stop=offset), self._replace(start=offset)


class DatasetSplit(NamedTuple):
    schema: pa.Schema
    scan: Scan
    ranges: tuple[FragmentRange, ...]
    scratch_paths: tuple[str, ...] = ()

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.ranges)

    def reader(self, memory: int) -> "_DatasetReader":
        return _DatasetReader(self, memory)

    def __str__(self) -> str:
        more = len(self.ranges) - 1
        return repr(self.ranges[0].file.name) + (f" and {more} more files" if more else "")


class _Part(NamedTuple):
    most_rows: int  # those that it has before the filter
    batches: Iterator[pa.RecordBatch]


class _DatasetReader(RangeTableReader[FragmentRange, DatasetSplit]):
    def __init__(self, split: DatasetSplit, memory: int) -> None:
        # The decoder is an object of its own, since a cycle would keep this one's last batch.
        decode = _Decoder(split, min(_LARGEST_BATCH, memory // 4)).batches
        super().__init__(split.ranges, decode, lambda half: split._replace(ranges=tuple(half)))

    def location(self, row: int) -> FileLocation:
        return FileLocation(self._origin(row)[0].file.name)


class _Decoder:
    def __init__(self, split: DatasetSplit, batch_size: int) -> None:
        self._schema, self._batch_size = split.schema, batch_size
        self._dataset_schema = split.scan.schema
        self._filter, self._format, self._file_system = map(pickle.loads, split.scan[2:])
        self._needed = {*split.schema.names, *split.scan.filter_columns}

    def batches(self, wanted: FragmentRange) -> Iterator[TableBatch]:
        """If its store is busy, it waits, and opens the file again where it has got to."""
        rest = self._decoded(wanted)

        @retried_while_busy
        def next_batch() -> TableBatch | None:
            nonlocal rest
            try:
                return next(rest, None)
            except Error:  # a generator that has raised would seem to be at its end
                rest = self._decoded(wanted)
                raise

        while (batch := next_batch()) is not None:
            wanted = wanted._replace(start=batch.end)
            yield batch

    def _decoded(self, wanted: FragmentRange) -> Iterator[TableBatch]:
        with blamed(wanted.file), ExitStack() as cleanup:
            self._require_unchanged(wanted)
            count, read_part = self._parts(wanted, cleanup)
            span = FILE_END // max(1, count)
            for index in range(wanted.start // span, min(count, -(-wanted.stop // span))):
                most_rows, batches = read_part(index)
                start, stride = index * span, span // max(1, most_rows)
                for batch in batches:
                    starts = range(start, start := start + stride * len(batch), stride)
                    if (first := bisect_left(starts, wanted.start)) < len(batch):
                        table = conformed(pa.Table.from_batches([batch[first:]]), self._schema)
                        yield TableBatch(table, starts[first:], start)
                    if start >= wanted.stop:
                        break
            self._require_unchanged(wanted)

    def _parts(
        self, wanted: FragmentRange, cleanup: ExitStack
    ) -> tuple[int, Callable[[int], _Part]]:
        """How many the file has, and what reads one."""
        partition = pickle.loads(wanted.pickled_partition)
        file = cleanup.enter_context(self._file_system.open_input_file(wanted.path))
        if isinstance(self._format, ds.ParquetFileFormat):
            fragment = self._format.make_fragment(wanted.path, self._file_system, partition)
            count, read = self._row_groups(file, fragment, wanted)
        elif isinstance(self._format, ds.OrcFileFormat):
            count, read = self._stripes(file)
        else:
            count, read = self._record_batches(file)
        return count, lambda index: self._rescanned(read(index), partition)

    def _row_groups(
        self, file: pa.NativeFile, fragment: ds.ParquetFileFragment, wanted: FragmentRange
    ) -> tuple[int, Callable[[int], _Part]]:
        reading, scanning = self._format.read_options, self._format.default_fragment_scan_options
        reader = parquet.ParquetFile(
            file,
            metadata=fragment.metadata,
            buffer_size=_COLUMN_BUFFER,
            pre_buffer=wanted.file.store is not None,  # where requests cost more than memory
            coerce_int96_timestamp_unit=reading.coerce_int96_timestamp_unit,
            binary_type=reading.binary_type,
            list_type=reading.list_type,
            arrow_extensions_enabled=scanning.arrow_extensions_enabled,
            page_checksum_verification=scanning.page_checksum_verification,
        )
        groups = wanted.row_groups
        numbers = range(reader.num_row_groups) if groups is None else groups
        if self._filter is not None:  # their statistics may rule some out
            kept = fragment.subset(self._filter, self._dataset_schema).row_groups
            numbers = tuple(filter({group.id for group in kept}.__contains__, numbers))
        columns = self._columns_in(reader.schema_arrow)

        def read(index: int) -> _Part:
            group = reader.metadata.row_group(numbers[index])
            rows = self._rows_in_batch(group.num_rows, group.total_byte_size)
            batches = reader.iter_batches(rows, [numbers[index]], columns, use_threads=False)
            return _Part(group.num_rows, batches)

        return len(numbers), read

    def _stripes(self, file: pa.NativeFile) -> tuple[int, Callable[[int], _Part]]:
        reader = orc.ORCFile(file)
        columns = self._columns_in(reader.schema)
        return reader.nstripes, lambda index: self._sliced(reader.read_stripe(index, columns))

    def _record_batches(self, file: pa.NativeFile) -> tuple[int, Callable[[int], _Part]]:
        schema = pa.ipc.open_file(file).schema
        fields = list(map(schema.get_field_index, self._columns_in(schema)))
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        reader = pa.ipc.open_file(file, options=options)
        return reader.num_record_batches, lambda index: self._sliced(reader.get_batch(index))

    def _columns_in(self, stored: pa.Schema) -> list[str]:
        """At least one, which tells how many rows there are."""
        return [name for name in stored.names if name in self._needed] or list(stored.names[:1])

    def _sliced(self, batch: pa.RecordBatch) -> _Part:
        rows = self._rows_in_batch(len(batch), batch.nbytes)
        return _Part(len(batch), (batch.slice(at, rows) for at in range(0, len(batch), rows)))

    def _rows_in_batch(self, rows: int, size: int) -> int:
        return max(1, min(_MOST_ROWS, rows * self._batch_size // max(1, size)))

    def _rescanned(self, stored: _Part, partition: ds.Expression) -> _Part:
        """Arrow's scanner casts each batch, adds the folders' columns and applies the filter.

        It takes a batch only as a file in memory. Given the real file, it could not start at a
        stripe or a record batch, and it would decode a whole row group at once.
        """

        def scanned(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
            with pa.ipc.new_file(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)
            fragment = ds.IpcFileFormat().make_fragment(sink.getvalue(), None, partition)
            yield from fragment.to_batches(
                self._dataset_schema, self._schema.names, self._filter, use_threads=False
            )

        return stored._replace(batches=chain.from_iterable(map(scanned, stored.batches)))

    def _require_unchanged(self, wanted: FragmentRange) -> None:
        now, listed = self._file_system.get_file_info(wanted.path), wanted.file
        if (now.size, now.mtime_ns or 0) != (listed.size, listed.modified_ns):
            raise changed(listed.name)


@contextmanager
def blamed(file: InputFile) -> Iterator[None]:
    """Arrow raises OSError both for a damaged footer and for a failed request to a store."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        message = f"cannot read {file.name!r}: {error}"
        is_damage = file.store is None and isinstance(error, OSError)
        if (is_damage and not is_system_failure(error)) or isinstance(error, pa.ArrowInvalid):
            raise bad_file(file.name, message) from None
        failure = InputError(message)
        failure.path, failure.is_outage = file.name, is_outage(error)
        raise failure from None
