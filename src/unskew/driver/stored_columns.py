"""What a part tells of its table's columns, and which new columns fit those.

Parquet tells their types. CSV and JSON Lines have none, so their first rows stand in.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.dtypes import DtypeKind, common_dtype, dtype_of, kind_of
from unskew.errors import InputError
from unskew.formats.arrow.outputs import TableOutput
from unskew.formats.arrow.schemas import common_type, is_list, plain_schema
from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.storage.appending import head_of
from unskew.storage.input_files import InputFile

if TYPE_CHECKING:
    from unskew.formats.parquet import files as parquet_files
else:
    # It loads pyarrow.parquet.
    parquet_files = LazyModule("unskew.formats.parquet.files")

_SAMPLE_ROWS = 100
_QUOTED = r'"(?:[^"]++|"")*+"'
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|inf)|nan"
_JSON_KINDS = {
    bool: "booleans",
    int: "numbers",
    float: "numbers",
    str: "text",
    list: "lists",
    dict: "objects",
}


class SchemaMismatch(Exception):
    """Says what differs, and what to do."""


class StoredColumns(ABC):
    @abstractmethod
    def fitted(self, schema: pa.Schema, form: TableOutput) -> pa.Schema:
        """That in which rows of this schema are to be written."""


def stored_columns(part: InputFile) -> StoredColumns | None:
    """None if it has no rows."""
    if part.name.endswith(".parquet"):
        return _parquet_columns(part)
    if ".csv" in part.name.rpartition("/")[2]:
        return _csv_columns(part)
    return _json_columns(part)


@frozen()
class _ParquetColumns(StoredColumns):
    schema: pa.Schema

    def fitted(self, schema: pa.Schema, form: TableOutput) -> pa.Schema:
        _require_same_names(schema.names, self.schema.names)
        for old in self.schema:
            new = schema.field(old.name)
            if types.is_null(new.type) or kind_of(new) == DtypeKind.BLANK:
                continue
            if not _fits(new.type, old.type):
                remedy = "convert it, as with `schema`"
                if "null" in str(old.type):
                    remedy = "write the table anew, with a `schema` that gives the column its type"
                raise SchemaMismatch(
                    f"the column {old.name!r} is {old.type} there, and {new.type} here; {remedy}"
                )
            if kind_of(old) == DtypeKind.ORDERED and not common_dtype(dtype_of(old), dtype_of(new)):
                raise SchemaMismatch(
                    f"the column {old.name!r} has ordered categories there, and not the same ones "
                    "here; give the table's own schema as `schema`"
                )
        return self.schema


def _parquet_columns(part: InputFile) -> StoredColumns | None:
    with parquet_files.opened(part) as parquet:
        stored, rows = parquet.schema_arrow, parquet.metadata.num_rows
    note = parquet_files.read_note(stored)
    return _ParquetColumns(plain_schema(stored) if note is None else note.schema) if rows else None


def _fits(new: pa.DataType, old: pa.DataType) -> bool:
    """Whether a cast would keep each value or fail. Other tools expect one type in all parts."""
    if new == old or types.is_null(new):
        return True
    if is_list(new) and is_list(old):
        return _fits(new.value_type, old.value_type)
    if types.is_map(new) and types.is_map(old):
        return _fits(new.key_type, old.key_type) and _fits(new.item_type, old.item_type)
    if types.is_struct(new) and types.is_struct(old):
        return all(f.name in old.names and _fits(f.type, old.field(f.name).type) for f in new)
    if types.is_floating(new) and types.is_floating(old):
        return bool(new.bit_width < old.bit_width)
    return not types.is_null(old) and common_type(new, old) is not None


@frozen()
class _CsvColumns(StoredColumns):
    names: Sequence[str]
    delimiter: str | None  # a single column shows none
    numbers: set[str]

    def fitted(self, schema: pa.Schema, form: Any) -> pa.Schema:
        if self.delimiter not in (None, form.delimiter):
            raise SchemaMismatch(f"its delimiter is {self.delimiter!r}; give that as `delimiter`")
        escaped = {f"'{name}": name for name in schema.names if form.escape_formulas}
        names = [name if name in schema.names else escaped.get(name, name) for name in self.names]
        _require_same_names(schema.names, names)
        # Text takes anything, since `read_csv` may have made numbers or dates of it.
        _require_kinds(schema, {name: {"numbers"} for name in self.numbers})
        return pa.schema(map(schema.field, names))


def _csv_columns(part: InputFile) -> StoredColumns | None:
    text = head_of(part, lines=2).decode(errors="replace")
    if (start := re.match(f"({_QUOTED})(.)", text, re.DOTALL)) is None:
        return None
    header, *rows = _csv_rows(text, start[2])
    names = [name[1:-1].replace('""', '"') for name in header]
    numbers = {
        name
        for name, values in zip(names, zip(*rows, strict=False), strict=False)
        if (filled := set(values) - {"", '""'}) and all(re.fullmatch(_NUMBER, v) for v in filled)
    }
    has_rows = len(text) > sum(map(len, header)) + len(header)
    return _CsvColumns(names, start[2] if names[1:] else None, numbers) if has_rows else None


def _csv_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """With their quotes, which tell text from numbers."""
    mark = re.escape(delimiter)
    cell = re.compile(rf'({_QUOTED}|[^"\n{mark}]*)([\n{mark}])')
    row, at, count = [], 0, 0
    while count <= _SAMPLE_ROWS and (match := cell.match(text, at)):
        row.append(match[1])
        at = match.end()
        if match[2] == "\n":
            yield row
            row, count = [], count + 1
    if not count:
        yield row


@frozen()
class _JsonColumns(StoredColumns):
    names: Sequence[str] | None  # None for documents, which differ in their fields
    kinds: Mapping[str, set[str]]

    def fitted(self, schema: pa.Schema, form: TableOutput) -> pa.Schema:
        _require_same_names(schema.names, self.names or schema.names)
        _require_kinds(schema, self.kinds)
        return pa.schema(map(schema.field, self.names or schema.names))


def _json_columns(part: InputFile) -> StoredColumns | None:
    lines = head_of(part, lines=1).split(b"\n")[:-1][:_SAMPLE_ROWS]
    try:
        values = [json.loads(line, parse_int=float) for line in lines]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{part.name!r} is damaged: {error}") from None
    records = [value for value in values if isinstance(value, dict)]
    kinds: dict[str, set[str]] = {}
    for name, value in (item for record in records for item in record.items()):
        if value is not None:
            kinds.setdefault(name, set()).add(_JSON_KINDS[type(value)])
    fields = set(map(tuple, records))
    return _JsonColumns(fields.pop() if len(fields) == 1 else None, kinds) if lines else None


def _require_kinds(schema: pa.Schema, kinds: Mapping[str, set[str]]) -> None:
    for field in schema:
        kind, stored = _spelled_kind(field), kinds.get(field.name)
        if kind and stored and kind not in stored:
            raise SchemaMismatch(
                f"the column {field.name!r} holds {' and '.join(sorted(stored))} there, and is "
                f"{field.type} here; convert it, as with `schema`"
            )


def _spelled_kind(field: pa.Field) -> str | None:
    """None if it goes with any."""
    kind = field.type
    if types.is_null(kind) or kind_of(field) == DtypeKind.BLANK:
        return None
    if isinstance(kind, pa.BaseExtensionType):
        return None
    if types.is_boolean(kind):
        return "booleans"
    numeric = types.is_integer, types.is_floating, types.is_decimal, types.is_duration
    if any(test(kind) for test in numeric):
        return "numbers"
    if types.is_struct(kind) or types.is_map(kind):
        return "objects"
    return "lists" if is_list(kind) else "text"


def _require_same_names(new: Sequence[str], old: Sequence[str]) -> None:
    if extra := [name for name in new if name not in old]:
        raise SchemaMismatch(
            f"it has no column {extra[0]!r}, only {list(old)!r:.300}; rename or drop that one, or "
            "write the table anew with it, to another folder"
        )
    if missing := [name for name in old if name not in new]:
        raise SchemaMismatch(
            f"the new rows lack its column {missing[0]!r}; add it, or name all the columns in "
            "`schema` to have nulls there"
        )
