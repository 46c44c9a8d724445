"""Opens CSV files: matches their headers, and fixes the schema from a sample."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from unskew.errors import ConfigError, InputError
from unskew.formats.arrow.column_names import caseless, find_column, match_name, matched_names
from unskew.formats.csv.header import Expected, FileHead, Header, find_header, read_head
from unskew.formats.csv.inference import NULL_MARKERS, Inferred, TypeInference, has_spellings
from unskew.formats.csv.parser import CsvParser
from unskew.formats.delimited.bad_rows import good_parts
from unskew.formats.delimited.blocks import ByteRange, Dialect, Fault, Offsets, faults_of, rest_of
from unskew.formats.delimited.conversion import TextConversion, Types, checked_types
from unskew.formats.delimited.folder_columns import FolderColumns
from unskew.formats.delimited.inputs import (
    Ambiguity,
    DelimitedInput,
    delimited_input,
    sample_blocks,
)
from unskew.formats.delimited.reader import ParsedRange
from unskew.formats.text.lines import TextFormat
from unskew.storage.concurrency import concurrent_map
from unskew.storage.input_files import InputFile, any_in_store

_SAMPLE_BLOCK_SIZE = 1 << 20

_CsvRange = tuple[ByteRange, CsvParser]


class _SampledBlock(NamedTuple):
    file: ByteRange
    texts: dict[str, pa.Array]
    starts: Offsets


def open_csv(
    files: list[InputFile],
    is_lenient: bool = False,
    *,
    delimiter: str | None = None,
    types: Any = None,
    nulls: Sequence[str] | None = None,
    skip_rows: int = 0,
    names: Sequence[str] | None = None,
    quote: str | None = '"',
    escape: str | None = None,
    comment: str | None = None,
    decimal: str | None = None,
    date_format: Sequence[str] = (),
    ragged: str = "error",
    include_path: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> DelimitedInput:
    form, given = TextFormat(encoding, errors), checked_types(types)
    typed = [] if isinstance(given, pa.DataType) else list(given)
    expected = Expected(names, not skip_rows and names is None, caseless(typed), decimal)
    headers = _headers(files, form, Dialect(delimiter, quote, escape, comment), skip_rows, expected)
    columns, spellings = _matched_columns(headers, form, typed)
    if not headers:
        columns = list(names or typed)
    folders = FolderColumns(files, columns, given)
    declared = _declared(given, columns, folders.claimed)
    conversions: dict[str, TextConversion | None] = {}  # which the parsers share
    always_null = ("",) if nulls is None else tuple(nulls)
    ranges: list[_CsvRange] = []
    for (file, header), spelled in zip(headers, spellings, strict=True):
        dialect = header.dialect._replace(drops_spaces=len(spelled) > 1)
        parser = CsvParser(
            form, dialect, spelled, always_null, ragged, conversions, header.text, header.layout
        )
        body = rest_of(file, form, dialect, header.end)._replace(lines_above=header.lines_above)
        if body.start < body.stop:
            ranges.append((body, ranges[-1][1] if ranges and ranges[-1][1] == parser else parser))
    inference = TypeInference(NULL_MARKERS if nulls is None else always_null, decimal, date_format)
    found, ambiguities = _read_columns(ranges, columns, declared, inference, is_lenient)
    conversions.update(
        {name: None if inferred.doubt else inferred.conversion for name, inferred in found.items()}
    )
    schema = pa.schema([(name, found[name].conversion.kind) for name in columns])
    is_blank = not headers and names is None
    parsed = [ParsedRange(*pair) for pair in ranges]
    return delimited_input(*folders.added(parsed, schema), include_path, ambiguities, is_blank)


def _headers(
    files: list[InputFile],
    form: TextFormat,
    dialect: Dialect,
    skip_rows: int,
    expected: Expected,
) -> list[tuple[InputFile, Header]]:
    """Of the files that are not empty."""
    headers: list[tuple[InputFile, Header]] = []
    last = FileHead(0, b"", 0)  # as far as the end of its header
    heads = concurrent_map(
        lambda file: read_head(file, form, skip_rows, dialect.comment), files, any_in_store(files)
    )
    for file, head in zip(files, heads, strict=True):
        if (
            last.lines.endswith(b"\n")
            and head._replace(lines=head.lines[: len(last.lines)]) == last
        ):
            headers.append((file, headers[-1][1]))
        elif head.lines:
            with faults_of(file, form):
                header = find_header(head, form, dialect, expected)
            if header is not None:
                if not headers:
                    expected = expected._replace(known=caseless(filter(None, header.names)))
                headers.append((file, header))
                last = head._replace(lines=head.lines[: header.end - head.offset])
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
        spelled = matched_names(names, columns)
        known, found = set(columns), set(spelled)
        missing = [name for name in columns if name not in found]
        extra = [name for name in spelled if name is not None and name not in known]
        for name in extra + missing if spellings else ():
            if match_name(name, optional) is None:
                problem = _mismatch(name, name in extra, headers[0][0])
                raise Fault(header.offset, problem).error(file, form, blames_file=False)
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


def _read_columns(
    ranges: list[_CsvRange],
    columns: list[str],
    declared: dict[str, pa.DataType],
    inference: TypeInference,
    is_lenient: bool,
) -> tuple[dict[str, Inferred], dict[str, Ambiguity]]:
    """How each column is read, and those for which that is in doubt."""
    sampled = [name for name in columns if name not in declared or has_spellings(declared[name])]
    is_needed = len(declared) < len(columns)
    sample = _sample(ranges, sampled, is_needed, is_lenient) if sampled else []
    may_skip = any(parser.ragged == "skip" for _, parser in ranges)
    if (is_needed or may_skip) and not any(len(block.starts) for block in sample):
        sample = _first_rows(ranges, sampled)
    empty = pa.nulls(0, pa.string())
    texts = {
        name: pa.concat_arrays([empty, *(block.texts[name] for block in sample)])
        for name in sampled
    }
    if sample:
        has_semicolons = any(parser.dialect.delimiter == ";" for _, parser in ranges)
        found = inference.of_columns(texts, has_semicolons)
    else:  # the null type suits any later step
        found = dict.fromkeys(sampled, Inferred(TextConversion(pa.null())))
    found |= {name: inference.declared(kind, found.get(name)) for name, kind in declared.items()}
    return found, {
        name: _ambiguity(name, inferred, sample)
        for name, inferred in found.items()
        if inferred.doubt
    }


def _sample(
    ranges: list[_CsvRange], names: list[str], is_needed: bool, is_lenient: bool
) -> list[_SampledBlock]:
    """If it is not needed, a bad row is left for the job, which may stop before it."""
    sample: list[_SampledBlock] = []
    try:
        for number, block, is_sure in sample_blocks(
            [body for body, _ in ranges], _SAMPLE_BLOCK_SIZE
        ):
            file, parser = ranges[number]
            try:
                # A window that began within quotes all but surely has ragged rows.
                parser = parser if is_sure else parser._replace(ragged="error")
                texts = partial(parser.texts, wanted=names)
                parts = good_parts(block, texts) if is_lenient and is_sure else [texts(block)]
                sample += (_SampledBlock(file, *part) for part in parts)
            except Fault as fault:
                if is_sure:
                    raise fault.error(file.file, file.form) from None
    except InputError:
        if is_needed:
            raise
    return sample


def _first_rows(ranges: list[_CsvRange], names: list[str]) -> list[_SampledBlock]:
    """Wherever they are. Refuses an input of which `ragged` would leave nothing."""
    refusal = None
    for file, parser in ranges:
        with faults_of(file.file, file.form):
            for block in file.blocks(_SAMPLE_BLOCK_SIZE):
                if len((sampled := _SampledBlock(file, *parser.texts(block, names))).starts):
                    return [sampled]
                if refusal is None:
                    try:
                        parser._replace(ragged="error").texts(block, names)
                    except Fault as fault:
                        problem = f"no row of the input fits its header: {fault.problem}"
                        refusal = Fault(fault.offset, problem).error(file.file, file.form, False)
    if refusal is not None:
        raise refusal
    return []


def _ambiguity(name: str, found: Inferred, sample: list[_SampledBlock]) -> Ambiguity:
    for file, texts, starts in sample:
        column = texts[name]
        if len(rows := pc.indices_nonzero(pc.match_substring_regex(column, found.example))):
            row = rows[0].as_py()
            problem = (
                f"the column {name!r} has {column[row].as_py()!r:.80} and other {found.doubt}, "
                f"or keep the text with types={{{name!r}: str}}"
            )
            return Ambiguity(file, int(starts[row]), problem)
    raise AssertionError("the doubt came from this sample")
