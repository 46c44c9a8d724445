"""Writes tables as CSV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from unskew.columns.values import is_interval
from unskew.errors import ConfigError
from unskew.formats.arrow.buffers import text_array
from unskew.formats.arrow.output_checks import check_partitions, check_types
from unskew.formats.arrow.outputs import StagedFiles, WriteBatch
from unskew.formats.arrow.schemas import is_text
from unskew.formats.arrow.text_casts import (
    TEXT_BATCH_BYTES,
    as_bytes,
    as_text,
    filled,
    has_text_form,
    joined,
    replaced,
    text_batches,
    text_scalar,
)
from unskew.formats.text.compressed_chunks import codec_suffix, member
from unskew.frozen import frozen

_COPY_SIZE = 8 << 20
_FORMULA_START = r"^(\s*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]|[\t\r\n])"


@frozen()
class CsvOutput:
    delimiter: str = ","
    escape_formulas: bool = False
    codec: str | None = None

    batch_bytes: ClassVar[int] = TEXT_BATCH_BYTES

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

    @property
    def suffix(self) -> str:
        return f".csv{codec_suffix(self.codec)}"

    def check(self, schema: pa.Schema, partition_by: Sequence[str]) -> None:
        check_partitions(schema, partition_by)
        check_types(schema, has_text_form, "CSV", "convert it, or use write_parquet or write_jsonl")

    @contextmanager
    def writing(
        self, sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...]
    ) -> Iterator[WriteBatch]:
        def write(table: pa.Table) -> None:
            for batch in text_batches(table):
                sink.write(self._lines(batch.columns, schema.names))

        sink.write(self._header(schema))
        yield write

    def joined(self, paths: list[str], schema: pa.Schema, files: StagedFiles) -> list[str] | None:
        first, *later = paths
        header = self._header(schema)
        # Another machine's library may have compressed it otherwise.
        if any(files.read(path, 0, len(header)) != header for path in later):
            return None
        rows = (
            files.read(path, start, start + _COPY_SIZE)
            for path in later
            for start in range(len(header), files.size(path), _COPY_SIZE)
        )
        return [first, files.add(rows)]

    def _header(self, schema: pa.Schema) -> bytes:
        if not schema.names:
            return member(b"", self.codec)
        return bytes(self._lines([text_array([name]) for name in schema.names], schema.names))

    def _lines(self, columns: Sequence[pa.Array], names: Sequence[str]) -> bytes:
        fields = list(zip(names, columns, strict=True))
        lines = _csv_lines(fields, self.delimiter, self.escape_formulas)
        return member(as_bytes(lines), self.codec)


def _csv_lines(
    fields: list[tuple[str, pa.Array]], delimiter: str, escape_formulas: bool
) -> pa.Array:
    cells = [_csv_cells(values, name, delimiter, escape_formulas) for name, values in fields]
    if all(column.null_count for column in cells):
        # Readers skip a line that is empty or only delimiters. Outside text, `""` is still a null.
        index = next((at for at, (_, values) in enumerate(fields) if not is_text(values.type)), 0)
        is_blank = pc.coalesce(*cells).is_null()
        cells[index] = pc.if_else(is_blank, text_scalar('""'), cells[index])
    parts = [part for column in cells for part in (filled(column, ""), delimiter)]
    return joined(*parts[:-1], "\n")


def _csv_cells(values: pa.Array, column: str, delimiter: str, escape_formulas: bool) -> pa.Array:
    """Text is always quoted, so no reader has to guess the dialect, and only a null is empty."""
    text, kind = as_text(values, column), getattr(values.type, "storage_type", values.type)
    if is_text(kind) or is_interval(values.type):
        if escape_formulas:
            text = pc.replace_substring_regex(text, _FORMULA_START, r"'\1")
        return joined('"', replaced(text, '"', '""'), '"')
    may_hold_delimiter = delimiter.isalnum() or delimiter in " .:+-/"
    return joined('"', text, '"') if may_hold_delimiter else text
