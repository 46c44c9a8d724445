"""Parses blocks of one CSV file. Arrow finds the fields, and a `TextConversion` types them."""

import codecs
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unskew.formats.arrow.buffers import Numbers
from unskew.formats.csv.advice import CsvLayout
from unskew.formats.csv.header import split_fields
from unskew.formats.delimited import scanning
from unskew.formats.delimited.blocks import (
    ESCAPE_REMEDY,
    Dialect,
    Fault,
    Offsets,
    RecordBlock,
    block_encoding,
    byte_of,
)
from unskew.formats.delimited.conversion import TextConversion
from unskew.formats.text.lines import TextFormat

_NON_ROWS = {
    scanning.COMMENT: "comments",
    scanning.HEADER: "repeated headers",
    scanning.EMPTY: "empty rows",
}


class CsvParser(NamedTuple):
    form: TextFormat
    dialect: Dialect
    names: Sequence[str | None]  # in the file's order and the schema's spelling
    nulls: Sequence[str]
    ragged: str
    conversions: Mapping[str, TextConversion | None]  # None for a column whose values are not used
    header: bytes
    layout: CsvLayout

    def parse(self, block: RecordBlock, schema: pa.Schema) -> tuple[list[pa.Array], Offsets]:
        texts, starts = self.texts(block, schema.names)
        columns = []
        for name, column in texts.items():
            if (conversion := self.conversions[name]) is None:
                columns.append(pa.nulls(len(column), schema.field(name).type))
                continue
            try:
                columns.append(conversion.convert(column))
            except ValueError:
                row = conversion.first_bad_row(column)
                raise Fault(starts[row], conversion.misfit(name, column[row].as_py())) from None
        return columns, starts

    def skipped(self, block: RecordBlock, kept: Offsets) -> Mapping[str, Offsets]:
        kinds = self._kinds(block)
        found = {name: block.starts[kinds == kind] for kind, name in _NON_ROWS.items()}
        return {**found, "ragged rows": np.setdiff1d(block.starts[kinds == 0], kept, True)}

    def texts(
        self, block: RecordBlock, wanted: Sequence[str]
    ) -> tuple[dict[str, pa.Array], Offsets]:
        """These columns as strings, all null where the file lacks one."""
        indexes = {name: index for index, name in enumerate(self.names)}
        unnamed = [index for index, name in enumerate(self.names) if name is None]
        read = [indexes[name] for name in wanted if name in indexes] + unnamed or [0]
        block = self.rows_of(block)
        data, starts = self.dialect.standard(block.in_utf8(self.form)), block.starts
        try:
            table = self._table(data, read)
        except pa.ArrowInvalid:
            data, starts = self._evened(block)
            table = self._table(data, read)
        if len(table) != len(starts):
            problem = "the rows from here on change when decoded; check `encoding` and `errors`"
            raise Fault(block.offset, problem)
        held = {
            index: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for index, column in zip(read, table.columns, strict=True)
        }
        for index in unnamed:
            if held[index].null_count < len(table):
                self._require_empty(held[index], index, starts)
        absent = pa.nulls(len(table), pa.string())
        return {name: held[indexes[name]] if name in indexes else absent for name in wanted}, starts

    def rows_of(self, block: RecordBlock) -> RecordBlock:
        """With line feeds in place of the records that are not rows."""
        if not (kinds := self._kinds(block)).any():
            return block
        data, sizes = bytearray(block.data), np.diff(block.starts, append=block.end)
        records = np.frombuffer(data, np.uint8)[block.starts[0] - block.offset :]
        records[np.repeat(kinds > 0, sizes)] = ord("\n")
        return block._replace(data=data, starts=block.starts[kinds == 0])

    def _kinds(self, block: RecordBlock) -> Numbers:
        kinds = np.zeros(len(block.starts), np.uint8)
        # In a single column, a value may well be the same as the name.
        header = self.header if sum(name is not None for name in self.names) > 1 else b""
        marks = self.dialect.comment, self.dialect.delimiter if "" in self.nulls else None
        scanning.find_non_rows(
            block.data, block.offset, block.starts, kinds, header, *map(byte_of, marks)
        )
        return kinds

    def _table(self, data: bytes | bytearray, read: list[int]) -> pa.Table:
        if not data or data.startswith(codecs.BOM_UTF8):  # which Arrow would refuse, or drop
            data = b"\n" + data
        # Arrow's vectorised lexer stops looking at a null byte. One that UTF-8 lacks stands in.
        has_nulls = b"\0" in data
        included = list(map(str, read))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data.replace(b"\0", b"\xff") if has_nulls else data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(len(self.names)))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter, quote_char=self.dialect.quote or False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(included, pa.string()),
                null_values=list(self.nulls),
                strings_can_be_null=True,
                include_columns=included,
            ),
        )
        if not has_nulls:
            return table
        columns = [pc.replace_substring(column, b"\xff", b"\0") for column in table.columns]
        return pa.Table.from_arrays(columns, names=included)

    def _evened(self, block: RecordBlock) -> tuple[bytes, Offsets]:
        """The records with as many fields as the header, and their starts."""
        delimiter, quote, width = self.dialect.delimiter or ",", self.dialect.quote, len(self.names)
        encoding = block_encoding(self.form)
        null = self.nulls[0] if self.nulls else ""
        kept, rows, records = [], [], list(block.records())
        for row, record in enumerate(records):
            text = self.dialect.standard(record).decode(encoding, self.form.errors)
            fields = split_fields(text, delimiter, quote)
            if len(fields) != width:
                # A value that was closed too early may have ended the row before this one.
                if self._lacks_escape(records[max(0, row - 1) : row + 1]):
                    problem = f"the row {text!r:.80} does not fit the header; {ESCAPE_REMEDY}"
                    raise Fault(block.starts[row], problem, spoils_others=True)
                if self.ragged == "skip":
                    continue
                if self.ragged == "error" or any(fields[width:]):
                    raise Fault(
                        block.starts[row],
                        self.layout.ragged_row_problem(text, fields, width, self.dialect),
                    )
                fields = (fields + [null] * width)[:width]
                if quote is not None:
                    fields = [quote + field.replace(quote, 2 * quote) + quote for field in fields]
                text = delimiter.join(fields)
            kept.append(text + "\n")
            rows.append(row)
        return "".join(kept).encode(), block.starts[rows]

    def _lacks_escape(self, records: list[bytearray]) -> bool:
        """Whether these would fit the header if backslashes escaped their quotes."""
        if not self.dialect.may_lack_escape(lines := bytearray(b"\n").join(records)):
            return False
        dialect = self.dialect._replace(escape="\\")
        block, rest, _, _ = dialect.scan(0, lines)
        texts = (dialect.standard(record).decode("latin-1") for record in block.records())
        widths = {
            len(split_fields(text, dialect.delimiter or ",", dialect.quote)) for text in texts
        }
        return not rest and widths == {len(self.names)}

    def _require_empty(self, column: pa.Array, index: int, starts: Offsets) -> None:
        for start, value in zip(starts, column.to_pylist(), strict=True):
            if value:
                problem = f"has {value!r:.80} in column {index + 1}, which has no name"
                raise Fault(start, f"{problem}; {self.layout.renaming()}")
