"""Parses blocks of one CSV file. Arrow finds the fields, and `cells` gives them their types."""

import codecs
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unskew.formats.lines import TextFormat
from unskew.formats.tables.cells import Conversion
from unskew.formats.tables.csv_header import split_fields
from unskew.formats.tables.stretches import Block, Fault, Offsets, Syntax, block_encoding


class CsvParser(NamedTuple):
    form: TextFormat
    syntax: Syntax
    names: Sequence[str | None]  # in the file's order and the schema's spelling
    nulls: Sequence[str]
    ragged: str
    conversions: Mapping[str, Conversion]

    def parse(self, block: Block, schema: pa.Schema) -> tuple[list[pa.Array], Offsets]:
        texts, starts = self.texts(block, schema.names)
        columns = []
        for name, column in texts.items():
            conversion = self.conversions[name]
            try:
                columns.append(conversion.convert(column))
            except ValueError:
                row = conversion.first_misfit(column)
                raise Fault(starts[row], conversion.misfit(name, column[row].as_py())) from None
        return columns, starts

    def texts(self, block: Block, wanted: Sequence[str]) -> tuple[dict[str, pa.Array], Offsets]:
        """These columns as strings, all null where the file lacks one."""
        places = {name: place for place, name in enumerate(self.names)}
        unnamed = [place for place, name in enumerate(self.names) if name is None]
        read = [places[name] for name in wanted if name in places] + unnamed or [0]
        data, starts = block.in_utf8(self.form), block.starts
        try:
            table = self._table(data, read)
        except pa.ArrowInvalid:
            data, starts = self._evened(block)
            table = self._table(data, read)
        if len(table) != len(starts):
            problem = "the rows from here on change when decoded; check `encoding` and `errors`"
            raise Fault(block.offset, problem)
        held = {
            place: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for place, column in zip(read, table.columns, strict=True)
        }
        for place in unnamed:
            if held[place].null_count < len(table):
                _require_empty(held[place], place, starts)
        absent = pa.nulls(len(table), pa.string())
        return {name: held[places[name]] if name in places else absent for name in wanted}, starts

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
                delimiter=self.syntax.delimiter, quote_char=self.syntax.quote or False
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

    def _evened(self, block: Block) -> tuple[bytes, Offsets]:
        """The records with as many fields as the header, and their starts."""
        delimiter, quote, width = self.syntax.delimiter or ",", self.syntax.quote, len(self.names)
        encoding = block_encoding(self.form)
        null = self.nulls[0] if self.nulls else ""
        kept, rows = [], []
        for row, record in enumerate(block.records()):
            text = record.decode(encoding, self.form.errors)
            fields = split_fields(text, delimiter, quote)
            if len(fields) != width:
                if self.ragged == "skip":
                    continue
                if self.ragged == "error" or any(fields[width:]):
                    raise Fault(block.starts[row], self._raggedness(text, fields))
                fields = (fields + [null] * width)[:width]
                if quote is not None:
                    fields = [quote + field.replace(quote, 2 * quote) + quote for field in fields]
                text = delimiter.join(fields)
            kept.append(text + "\n")
            rows.append(row)
        return "".join(kept).encode(), block.starts[rows]

    def _raggedness(self, text: str, fields: list[str]) -> str:
        width = len(self.names)
        can_pad = not any(fields[width:])
        remedy = "'pad' to fit such rows to the header, or to 'skip'" if can_pad else "'skip'"
        return (
            f"the row {text!r:.80} has {len(fields)} fields parted by {self.syntax.delimiter!r}, "
            f"but the header has {width}; set `ragged` to {remedy} to leave them out. If the "
            "header was mistaken, set `skip_rows`, `delimiter` or `names`"
        )


def _require_empty(column: pa.Array, place: int, starts: Offsets) -> None:
    for start, value in zip(starts, column.to_pylist(), strict=True):
        if value:
            raise Fault(
                start,
                f"has {value!r:.80} in column {place + 1}, which has no name; give all the "
                "columns' names in `names`, and skip the header with `skip_rows`",
            )
