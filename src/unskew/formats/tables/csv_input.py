"""Opens CSV files: matches their headers, and fixes the schema from a sample."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.concurrency import overlapped
from unskew.formats.input_files import InputFile, any_in_store
from unskew.formats.lines import TextFormat
from unskew.formats.tables.cells import Conversion, Types, ambiguity, checked_types, inferred
from unskew.formats.tables.csv_header import Expected, Header, find_header, read_head
from unskew.formats.tables.csv_parser import CsvParser
from unskew.formats.tables.folder_columns import FolderColumns
from unskew.formats.tables.inputs import TableInput
from unskew.formats.tables.schemas import find_column, folded, match_name, respelled
from unskew.formats.tables.stretch_input import sample_blocks, stretch_input
from unskew.formats.tables.stretches import Fault, Offsets, Stretch, Syntax, faults_of, rest_of

_SAMPLE_BLOCK_SIZE = 1 << 20


class _Sampled(NamedTuple):
    file: Stretch
    texts: dict[str, pa.Array]
    starts: Offsets


def open_csv(
    files: list[InputFile],
    *,
    delimiter: str | None = None,
    types: Any = None,
    nulls: Sequence[str] = ("",),
    skip_rows: int = 0,
    names: Sequence[str] | None = None,
    quote: str | None = '"',
    decimal: str | None = None,
    date_format: Sequence[str] = (),
    ragged: str = "error",
    include_path: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> TableInput:
    form, given = TextFormat(encoding, errors), checked_types(types)
    formats = tuple(date_format)
    typed = [] if isinstance(given, pa.DataType) else list(given)
    expected = Expected(names, not skip_rows and names is None, folded(typed), decimal)
    headers = _headers(files, form, Syntax(delimiter, quote), skip_rows, expected)
    columns, spellings = _matched_columns(headers, form, typed)
    if not headers:
        columns = list(names or typed)
    folders = FolderColumns(files, columns, given)
    conversions = {
        name: Conversion(kind, True, decimal, formats)
        for name, kind in _declared(given, columns, folders.claimed).items()
    }
    parts: list[tuple[Stretch, CsvParser]] = []
    for (file, header), spelled in zip(headers, spellings, strict=True):
        syntax = Syntax(header.delimiter, quote, "" in nulls, drops_spaces=len(spelled) > 1)
        parser = CsvParser(form, syntax, spelled, tuple(nulls), ragged, conversions)
        if (stretch := rest_of(file, form, syntax, header.end)).start < stretch.stop:
            parts.append((stretch, parts[-1][1] if parts and parts[-1][1] == parser else parser))
    unknown = [name for name in columns if name not in conversions]
    sample = _sample(parts, unknown) if unknown else []
    conversions.update({name: _inferred(name, sample, decimal, formats) for name in unknown})
    schema = pa.schema([(name, conversions[name].kind) for name in columns])
    return stretch_input(*folders.added(parts, schema), include_path)


def _headers(
    files: list[InputFile],
    form: TextFormat,
    syntax: Syntax,
    skip_rows: int,
    expected: Expected,
) -> list[tuple[InputFile, Header]]:
    """Of the files that are not empty."""
    headers: list[tuple[InputFile, Header]] = []
    last_start, last_lines = 0, b""
    heads = overlapped(lambda file: read_head(file, form, skip_rows), files, any_in_store(files))
    for file, (start, head) in zip(files, heads, strict=True):
        if last_lines.endswith(b"\n") and start == last_start and head.startswith(last_lines):
            headers.append((file, headers[-1][1]))
        elif head:
            with faults_of(file, form):
                header = find_header(start, head, form, syntax, expected)
            if header is not None:
                if not headers:
                    expected = expected._replace(known=folded(filter(None, header.names)))
                headers.append((file, header))
                last_start, last_lines = start, head[: header.end - start]
    return headers


def _matched_columns(
    headers: list[tuple[InputFile, Header]], form: TextFormat, optional: Sequence[str]
) -> tuple[list[str], list[Sequence[str | None]]]:
    """All the columns, and each file's header in their spelling."""
    columns: list[str] = []
    spellings: dict[Sequence[str | None], Sequence[str | None]] = {}
    for file, header in headers:
        if (names := tuple(header.names)) in spellings:
            continue
        spelled = respelled(names, columns)
        known, found = set(columns), set(spelled)
        missing = [name for name in columns if name not in found]
        extra = [name for name in spelled if name is not None and name not in known]
        for name in extra + missing if spellings else ():
            if match_name(name, optional) is None:
                problem = _mismatch(name, name in extra, headers[0][0])
                raise Fault(header.offset, problem).error(file, form)
        columns += extra
        spellings[names] = spelled
    return columns, [spellings[tuple(header.names)] for _, header in headers]


def _mismatch(name: str, is_extra: bool, first: InputFile) -> str:
    verbs = ("has", "lacks") if is_extra else ("lacks", "has")
    return (
        f"the header {verbs[0]} the column {name!r}, which {first.name!r} {verbs[1]}; to have "
        f"nulls where a file lacks it, name it in `types`, as in types={{{name!r}: str}}"
    )


def _declared(given: Types, columns: list[str], elsewhere: list[str]) -> dict[str, pa.DataType]:
    if isinstance(given, pa.DataType):
        return dict.fromkeys(columns, given)
    given = {name: kind for name, kind in given.items() if name not in elsewhere}
    declared = {find_column(name, columns, "`types`"): kind for name, kind in given.items()}
    if len(declared) < len(given):
        raise ConfigError(f"`types` names a column twice, among {list(given)!r:.200}")
    return declared


def _sample(parts: list[tuple[Stretch, CsvParser]], names: list[str]) -> list[_Sampled]:
    sample = []
    for number, block, is_sure in sample_blocks([file for file, _ in parts], _SAMPLE_BLOCK_SIZE):
        file, parser = parts[number]
        try:
            # A window that began within quotes all but surely has ragged rows.
            parser = parser if is_sure else parser._replace(ragged="error")
            sample.append(_Sampled(file, *parser.texts(block, names)))
        except Fault as fault:
            if is_sure:
                raise fault.error(file.file, file.form) from None
    return sample


def _inferred(
    name: str, sample: list[_Sampled], decimal: str | None, formats: Sequence[str]
) -> Conversion:
    texts = pa.concat_arrays([pa.nulls(0, pa.string()), *(part.texts[name] for part in sample)])
    conversion = inferred(texts, decimal, formats)
    if conversion.kind == pa.string() and (doubt := ambiguity(name, texts, decimal)):
        row, problem = doubt
        for part, stop in zip(sample, accumulate(len(part.starts) for part in sample), strict=True):
            if row < stop:
                raise Fault(part.starts[row - stop], problem).error(part.file.file, part.file.form)
    return conversion
