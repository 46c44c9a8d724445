"""The formats that a table can be written in: what each can hold, and how it fills one file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from unskew.columns.exports import exported_schema, with_dictionaries
from unskew.errors import ConfigError
from unskew.formats.arrow.buffers import text_array
from unskew.formats.arrow.partition_folders import can_name_folder
from unskew.formats.arrow.schemas import conformed, is_text, repeated_name

# Arrow's kernels and its Parquet module are imported where they are used, as each takes a while.

Write = Callable[[pa.Table], None]

_COMPRESSIONS = ("snappy", "zstd", "gzip", "lz4", "brotli", "none")
_TEXT_BATCH_BYTES = 2 << 20
_USUAL_CELL_BYTES = 8
# A column of many distinct values gives up its dictionary early, which halves the time to write it.
_DICTIONARY_BYTES = 1 << 17


@dataclass(frozen=True)
class CsvOutput:
    delimiter: str = ","
    escape_formulas: bool = False

    suffix: ClassVar[str] = ".csv"
    batch_bytes: ClassVar[int] = _TEXT_BATCH_BYTES

    def __post_init__(self) -> None:
        given = self.delimiter
        is_one = isinstance(given, str) and len(given) == 1 and given.isascii()
        if not is_one or given in '"\r\n\0':
            raise ConfigError(
                f"delimiter is {given!r:.80}; use one ASCII character, such as ',' or '\\t', "
                "that is not a quote or a line's end"
            )
        if not isinstance(self.escape_formulas, bool):
            raise ConfigError(f"escape_formulas is {self.escape_formulas!r:.80}; use True or False")

    def check(self, schema: pa.Schema, partition_by: Sequence[str]) -> None:
        from unskew.formats.arrow.spelling import is_spellable

        _check_partitions(schema, partition_by)
        _check_types(schema, is_spellable, "CSV", "convert it, or use write_parquet or write_jsonl")

    @contextmanager
    def writing(
        self, sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...]
    ) -> Iterator[Write]:
        def write(table: pa.Table) -> None:
            for batch in _text_batches(table):
                sink.write(self._lines(batch.columns, schema.names))

        if schema.names:
            sink.write(self._lines([text_array([name]) for name in schema.names], schema.names))
        yield write

    def _lines(self, columns: Sequence[pa.Array], names: Sequence[str]) -> pa.Buffer:
        from unskew.formats.arrow.spelling import as_bytes, csv_lines

        fields = list(zip(names, columns, strict=True))
        return as_bytes(csv_lines(fields, self.delimiter, self.escape_formulas))


@dataclass(frozen=True)
class JsonlOutput:
    suffix: ClassVar[str] = ".jsonl"
    batch_bytes: ClassVar[int] = _TEXT_BATCH_BYTES

    def check(self, schema: pa.Schema, partition_by: Sequence[str]) -> None:
        from unskew.formats.arrow.spelling import fits_json

        _check_partitions(schema, partition_by)
        _check_types(schema, fits_json, "JSON", "convert it or leave it out")

    @contextmanager
    def writing(
        self, sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...]
    ) -> Iterator[Write]:
        from unskew.formats.arrow.spelling import as_bytes, json_objects

        def write(table: pa.Table) -> None:
            for batch in _text_batches(table):
                fields = list(zip(schema.names, batch.columns, strict=True))
                sink.write(as_bytes(json_objects(fields, None, "\n")))

        yield write


@dataclass(frozen=True)
class ParquetOutput:
    compression: str | None = "snappy"

    suffix: ClassVar[str] = ".parquet"
    batch_bytes: ClassVar[int] = 64 << 20

    def __post_init__(self) -> None:
        if str(self.compression).lower() not in _COMPRESSIONS:
            raise ConfigError(
                f"compression is {self.compression!r:.80}; "
                f"use one of {', '.join(map(repr, _COMPRESSIONS))}"
            )

    def check(self, schema: pa.Schema, partition_by: Sequence[str]) -> None:
        _check_partitions(schema, partition_by)
        if partition_by and len(partition_by) == len(schema):
            raise ConfigError(
                f"partition_by names every column, {', '.join(map(repr, partition_by))}, which "
                "leaves none for the Parquet files; leave one out"
            )
        _check_types(schema, _fits_parquet, "Parquet", "convert it or leave it out")

    @contextmanager
    def writing(
        self, sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...]
    ) -> Iterator[Write]:
        """Leaves out the folders' columns: pandas refuses one that is in the files too."""
        import pyarrow.parquet as pq

        from unskew.formats.parquet.files import Note, storable_type

        kept = (f.with_type(storable_type(f.type)) for f in schema if f.name not in partition_by)
        # Parquet gives a dictionary back only if it is of text.
        shown = exported_schema(pa.schema(kept), is_text)
        metadata = (shown.metadata or {}) | Note(schema, partition_by).to_metadata()
        stored = pa.schema((field.remove_metadata() for field in shown), metadata)
        writer = pq.ParquetWriter(
            sink,
            stored,
            compression=str(self.compression).lower(),
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            write_page_checksum=True,
        )
        try:
            yield lambda table: writer.write_table(
                conformed(with_dictionaries(table, shown), stored)
            )
        except BaseException:
            with suppress(OSError, pa.ArrowException):
                writer.close()
            writer.is_open = False  # or it would try again when it is collected
            raise
        writer.close()


TableOutput = CsvOutput | JsonlOutput | ParquetOutput


def _check_partitions(schema: pa.Schema, partition_by: Sequence[str]) -> None:
    if (repeated := repeated_name(partition_by)) is not None:
        raise ConfigError(f"partition_by names {repeated!r} twice")
    if "" in partition_by:
        raise ConfigError("partition_by names the column '', and a folder needs a name; rename it")
    named = pa.schema([schema.field(name) for name in partition_by])
    remedy = "partition by text, numbers, booleans, dates or timestamps"
    _check_types(named, can_name_folder, "a folder's name", remedy)


def _check_types(
    schema: pa.Schema, fits: Callable[[pa.DataType], bool], holder: str, remedy: str
) -> None:
    for field in schema:
        if not fits(field.type):
            raise ConfigError(
                f"the column {field.name!r} is {field.type}, which {holder} cannot hold; {remedy}"
            )


def _fits_parquet(kind: pa.DataType) -> bool:
    if pa.types.is_primitive(kind) and not pa.types.is_interval(kind):
        return True
    import pyarrow.parquet as pq

    from unskew.formats.parquet.files import storable_type

    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema({"x": storable_type(kind)})).close()
    except (pa.ArrowException, OSError):
        return False
    return True


def _text_batches(table: pa.Table) -> list[pa.RecordBatch]:
    """Sized for their text, which for nulls, booleans and long names is far more than they hold."""
    row_bytes = sum(len(name) + _USUAL_CELL_BYTES for name in table.column_names)
    rows = max(1, _TEXT_BATCH_BYTES // max(1, row_bytes))
    return [batch for batch in table.combine_chunks().to_batches(rows) if len(batch)]
