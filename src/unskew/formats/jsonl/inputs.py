"""Opens JSON Lines files, fixes their schema from a sample, and parses their blocks.

Arrow is always given the whole schema. It would otherwise take strings for dates, round long
integers, and give each block a schema of its own.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types as arrow_types

from unskew.columns.dtypes import EXACT_IN_FLOAT, Dtype, DtypeKind, field_of
from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import match_name
from unskew.formats.arrow.schemas import is_list, leaf_count
from unskew.formats.delimited.bad_rows import good_parts
from unskew.formats.delimited.blocks import (
    ByteRange,
    Dialect,
    Fault,
    Offsets,
    RecordBlock,
    block_encoding,
    faults_of,
    rest_of,
)
from unskew.formats.delimited.conversion import TextConversion, Types, checked_types, first_failure
from unskew.formats.delimited.folder_columns import FolderColumns
from unskew.formats.delimited.inputs import DelimitedInput, delimited_input, sample_blocks
from unskew.formats.delimited.reader import ParsedRange
from unskew.formats.jsonl import values
from unskew.formats.jsonl.values import BadValue, JsonShape, dumped, load_record, rewritten
from unskew.formats.text.lines import TextFormat, with_arrays_marked
from unskew.storage.input_files import InputFile

_SAMPLE_BLOCK_SIZE = 1 << 17
_SAMPLE_ROWS = 512
_MOST_CELLS = 1 << 20


class JsonParser(NamedTuple):
    form: TextFormat
    fields: Mapping[str, pa.DataType]  # all of them, as Arrow is to parse them
    declared: Mapping[str, pa.DataType]

    def parse(self, block: RecordBlock, schema: pa.Schema) -> tuple[list[pa.Array], Offsets]:
        if not len(block.starts):
            return [pa.nulls(0, kind) for kind in schema.types], block.starts
        if not self.fields:
            self.each_record(block, len)  # a line that is no JSON is the better clue
            raise Fault(block.starts[0], "no sampled record has a field; name some in `types`")
        # Short records of many fields would otherwise take far more room than their text.
        step = max(1, _MOST_CELLS // leaf_count(pa.struct(self.fields)))
        tables = []
        for first in range(0, len(block.starts), step):
            part = block.rows(first, first + step)
            table = self.direct(part)
            tables.append((self._mended(part) if table is None else table).select(schema.names))
        columns = pa.concat_tables(tables).columns
        named = zip(schema, columns, strict=True)
        return [_typed(column, field, block) for field, column in named], block.starts

    def skipped(self, block: RecordBlock, kept: Offsets) -> Mapping[str, Offsets]:
        return {}

    def direct(self, block: RecordBlock) -> pa.Table | None:
        """The rows, if Arrow reads them exactly as they stand."""
        data = block.in_utf8(self.form)
        # Arrow crashes on a line that is `null`.
        if (np.frombuffer(block.data, np.uint8)[block.starts - block.offset] != ord("{")).any():
            return None
        try:
            table = self._table(data, len(block.starts))
        except ValueError:
            return None
        inferred = (table[name] for name in self.fields if name not in self.declared)
        return None if any(map(_may_have_changed, inferred)) else table

    def each_record(self, block: RecordBlock, handle: Callable[[dict[str, Any]], Any]) -> list[Any]:
        block.in_utf8(self.form)
        encoding, errors, results = block_encoding(self.form), self.form.errors, []
        for start, line in zip(block.starts.tolist(), block.records(), strict=True):
            try:
                results.append(handle(load_record(line.decode(encoding, errors), errors)))
            except BadValue as misfit:
                raise Fault(start, str(misfit)) from None
            except RecursionError:
                raise Fault(start, "the record is nested too deeply") from None
        return results

    def _table(self, data: bytes | bytearray, count: int) -> pa.Table:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(self.fields), unexpected_field_behavior="error"),
        )
        if len(table) != count:
            raise ValueError("there is not one object on each line")
        return table

    def _mended(self, block: RecordBlock) -> pa.Table:
        lines = self.each_record(block, self._line)
        fields = {name: values.floats_as_text(kind) for name, kind in self.fields.items()}
        parser = self._replace(fields=fields)

        def table(start: int, stop: int) -> pa.Table:
            texts = parser._table("".join(lines[start:stop]).encode(), stop - start)
            return texts.cast(pa.schema(self.fields))

        try:
            return table(0, len(lines))
        except ValueError as error:
            row = first_failure(len(lines), table)
            problem = f"{lines[row].strip():.80} cannot be read ({error}); see `types`"
            raise Fault(block.starts[row], problem) from None

    def _line(self, record: dict[str, Any]) -> str:
        fields = {}
        for key, value in record.items():
            name = key if key in self.fields else _free_match(key, self.fields, record)
            if name is not None and name not in fields:
                text = rewritten(value, self.fields[name], (name,), name in self.declared)
                fields[name] = f"{dumped(name)}:{text}"
            elif value is not None:
                raise BadValue(
                    f"the field {key!r}, with the value {dumped(value):.80}, is not in the rows "
                    f"that were sampled; name it in `types`, as in types={{{key!r}: str}}"
                )
        return "{" + ",".join(fields.values()) + "}\n"


def _free_match(key: str, fields: Mapping[str, Any], record: Mapping[str, Any]) -> str | None:
    """The field that a key stands for, if the record does not have that very name too."""
    return match_name(key, [name for name in fields if name not in record])


def _may_have_changed(column: pa.ChunkedArray) -> bool:
    """Arrow rounds a long integer to fit a float, and takes a string of digits for a decimal."""
    if arrow_types.is_struct(column.type):
        return any(map(_may_have_changed, column.flatten()))
    if is_list(column.type):
        return _may_have_changed(pc.list_flatten(column))
    if arrow_types.is_floating(column.type):
        return bool((pc.max(pc.abs(column)).as_py() or 0) >= EXACT_IN_FLOAT)
    return bool(arrow_types.is_decimal(column.type))


def _typed(column: pa.ChunkedArray, field: pa.Field, block: RecordBlock) -> pa.ChunkedArray:
    if column.type == field.type:
        return column
    conversion, texts = TextConversion(field.type, is_declared=True), column.combine_chunks()
    try:
        return conversion.convert(texts)
    except ValueError:
        row = conversion.first_bad_row(texts)
        reason = f"`types` makes it {field.type}"
        problem = values.misfit((field.name,), texts[row].as_py(), reason)
        raise Fault(block.starts[row], str(problem)) from None


def _parsed_type(kind: pa.DataType) -> pa.DataType:
    """Dates, decimals and the like are parsed as text, and converted as in CSV."""
    is_number = arrow_types.is_integer(kind) or kind in (pa.float32(), pa.float64())
    is_direct = is_number or arrow_types.is_boolean(kind) or arrow_types.is_nested(kind)
    return kind if is_direct else pa.string()


def require_readable(kind: pa.DataType) -> None:
    try:
        JsonParser(TextFormat(), {"field": _parsed_type(kind)}, {})._table(b"{}", 1)
    except pa.ArrowException:
        raise ConfigError(f"JSON cannot be read as {kind}; use str to keep it as text") from None


class _SchemaSampler:
    """The fields of the sample. Only the blocks that bring something new are gone through."""

    def __init__(self, form: TextFormat, given: Types, is_lenient: bool) -> None:
        self._form, self._given, self._is_lenient = form, given, is_lenient
        self._shapes: dict[str, JsonShape] = {}
        self._declared: dict[str, pa.DataType] = {}
        self._unseen = {} if isinstance(given, pa.DataType) else dict(given)
        self._tally = [0]
        self.has_records = False
        self.parser = self._parser()

    def add(self, block: RecordBlock) -> None:
        self.has_records |= len(block.starts) > 0
        if self._is_lenient:
            list(good_parts(block, self._add))
        else:
            self._add(block)

    def _add(self, block: RecordBlock) -> None:
        first = 0
        while first < len(block.starts):
            rest = block.rows(first, first + _MOST_CELLS // max(1, self._tally[0]))
            if self._shapes and self.parser.direct(rest) is not None:
                first += len(rest.starts)
                continue
            self.parser.each_record(block.rows(first, first + _SAMPLE_ROWS), self._add_record)
            first += _SAMPLE_ROWS
            self.parser = self._parser()

    def add_first(self, byte_range: ByteRange) -> bool:
        """Adds the file's first records, and tells whether it has any."""
        with faults_of(byte_range.file, byte_range.form):
            for block in byte_range.blocks(_SAMPLE_BLOCK_SIZE):
                self.add(block)
                if self.has_records:
                    break
        return self.has_records

    def finish(self, elsewhere: Sequence[str]) -> tuple[JsonParser, pa.Schema]:
        """Fields that only `types` names come last."""
        for name in [name for name in self._unseen if name not in elsewhere]:
            self._add_field(name, {})
        parser = self._parser()
        # In pandas they are then Python's lists and dicts, as its own `read_json` gives them.
        fields = (
            field_of(name, kind, Dtype(DtypeKind.PYTHON) if arrow_types.is_nested(kind) else None)
            for name, kind in {**parser.fields, **self._declared}.items()
        )
        return parser, pa.schema(fields)

    def _add_record(self, record: dict[str, Any]) -> None:
        for key, value in record.items():
            name = key if key in self._shapes else _free_match(key, self._shapes, record)
            if name is None:
                name = self._add_field(key, record)
            if name not in self._declared:
                self._shapes[name].add(value)

    def _add_field(self, key: str, record: dict[str, Any]) -> str:
        is_taken = key.strip() in self._shapes or key.strip() in record
        name = key if is_taken else key.strip()
        self._shapes[name] = JsonShape((name,), self._tally)
        if isinstance(self._given, pa.DataType):
            self._declared[name] = self._given
        elif match := key if key in self._unseen else _free_match(key, self._unseen, record):
            self._declared[name] = self._unseen.pop(match)
        return name

    def _parser(self) -> JsonParser:
        fields = {name: shape.kind for name, shape in self._shapes.items()}
        fields.update({name: _parsed_type(kind) for name, kind in self._declared.items()})
        return JsonParser(self._form, fields, dict(self._declared))


def open_jsonl(
    files: list[InputFile],
    is_lenient: bool = False,
    *,
    types: Any = None,
    include_path: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> DelimitedInput:
    form, given = TextFormat(encoding, errors, json="objects"), checked_types(types)
    files = with_arrays_marked(files, form)
    byte_ranges = [rest_of(file, form, Dialect(), 0) for file in files if file.size]
    sampler = _SchemaSampler(form, given, is_lenient)
    for number, block, _ in sample_blocks(byte_ranges, _SAMPLE_BLOCK_SIZE):
        with faults_of(byte_ranges[number].file, form):
            sampler.add(block)
    if not sampler.has_records:  # the sample may have missed the few files that have any
        byte_ranges = list(
            dropwhile(lambda byte_range: not sampler.add_first(byte_range), byte_ranges)
        )
    folders = FolderColumns(files, list(sampler.parser.fields), given)
    parser, schema = sampler.finish(folders.claimed)
    ranges = [ParsedRange(byte_range, parser) for byte_range in byte_ranges]
    return delimited_input(*folders.added(ranges, schema), include_path, {}, is_blank=not ranges)
