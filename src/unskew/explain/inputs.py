"""Opens the paths that `unskew explain` is given, with the readers that a job would use."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from unskew.api.readers import text_format
from unskew.api.table_readers import read_parquet
from unskew.api.text_tables import read_csv, read_jsonl
from unskew.errors import ConfigError
from unskew.explain.key_counts import TextKey
from unskew.explain.sources import DelimitedSource, ParquetSource, SampleSource, TextSource
from unskew.formats.arrow.column_names import find_column, match_name
from unskew.formats.delimited.inputs import DelimitedInput
from unskew.formats.parquet.inputs import ParquetInput
from unskew.operators.reads import ReadTable
from unskew.shuffle.tables.keys import KeyColumns, require_key_type
from unskew.storage.compression import SUFFIX_OF
from unskew.storage.input_files import InputFile, open_input
from unskew.storage.listing import list_files

FORMAT_NAMES = {"csv": "CSV", "jsonl": "JSON Lines", "parquet": "Parquet", "text": "text"}
_SUFFIXES = {
    **dict.fromkeys(["csv", "tsv", "psv"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    **dict.fromkeys(["parquet", "parq", "pq"], "parquet"),
}
_COMPRESSION_SUFFIXES = {*SUFFIX_OF, *SUFFIX_OF.values(), "zip"}
_READERS: dict[str, Callable[..., Any]] = {
    "csv": read_csv,
    "jsonl": read_jsonl,
    "parquet": read_parquet,
}
_DECODING = "encoding", "errors"
_CSV_ONLY = (
    *("delimiter", "quote", "escape", "comment", "nulls"),
    *("skip_rows", "names", "decimal", "date_format", "ragged"),
)
_OPTIONS = {
    "csv": ("by", "types", *_CSV_ONLY, *_DECODING),
    "jsonl": ("by", "types", *_DECODING),
    "parquet": ("by",),
    "text": ("words", "field", "separator", *_DECODING),
}
# At this size, Parquet's splits gather small row groups and divide none.
_PARQUET_SPLIT_SIZE = 1 << 18
_SHOWN_COLUMNS = 40


class OpenedInput(NamedTuple):
    files: list[InputFile]
    format: str
    key: dict[str, Any]  # the description of the key that --json prints
    sources: Sequence[SampleSource]
    decode: Callable[[bytes], Any]


def open_paths(paths: Sequence[str], format: str | None, options: Mapping[str, Any]) -> OpenedInput:
    """`options` holds only the flags that the user gave, for the key and for the reader."""
    files = list_files(paths)
    format = format or _format_of(files)
    for name in options:
        if name not in _OPTIONS[format]:
            fitting = " or ".join(other for other in _OPTIONS if name in _OPTIONS[other])
            key_flags = "--field or --words" if format == "text" else "--by"
            raise ConfigError(
                f"--{name.replace('_', '-')} does not apply to {FORMAT_NAMES[format]}, whose key "
                f"is chosen with {key_flags}; if the input is {fitting}, say so with --format"
            )
    return (
        _open_text(files, **options)
        if format == "text"
        else _open_table(paths, files, format, **options)
    )


def _format_of(files: Sequence[InputFile]) -> str:
    examples: dict[str, InputFile] = {}
    for file in [file for file in files if file.size] or files:
        suffixes = [
            part for part in file.name.lower().split(".")[1:] if part not in _COMPRESSION_SUFFIXES
        ]
        examples.setdefault(_SUFFIXES.get(suffixes[-1], "text") if suffixes else "text", file)
    if "text" in examples:  # Hive gives its Parquet files no suffix
        with open_input(examples["text"], 8) as opened:
            if opened.read(5) == b"PAR1\x15":
                examples.setdefault("parquet", examples.pop("text"))
    if len(examples) > 1:
        found = " and ".join(
            f"{file.name!r} as {FORMAT_NAMES[format]}" for format, file in examples.items()
        )
        raise ConfigError(
            f"the input has several formats, going by its names: {found}; "
            "choose files with a glob, or read them all alike with --format"
        )
    return next(iter(examples))


def _open_text(
    files: list[InputFile],
    words: bool = False,
    field: int | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> OpenedInput:
    if words and (field is not None or separator is not None):
        raise ConfigError("--words makes each word a key, so it excludes --field and --separator")
    if separator == "":
        raise ConfigError("--separator is empty; give what separates the fields, such as ','")
    field, separator = None if words else field or 1, separator or "\t"
    key = TextKey(field, separator.encode("utf-8", "surrogateescape"))
    described = {"words": True} if words else {"field": field, "separator": separator}
    form = text_format(encoding, errors)
    sources = [TextSource(file, form, key) for file in files if file.size]
    return OpenedInput(files, "text", described, sources, key.decode)


def _open_table(
    paths: Sequence[str],
    files: list[InputFile],
    format: str,
    by: Sequence[str] = (),
    **options: Any,
) -> OpenedInput:
    read = _READERS[format](paths, **options)._node.operator
    assert isinstance(read, ReadTable)
    table = read.opener(files, False)
    if not table.schema.names or (isinstance(table, DelimitedInput) and table.is_blank):
        return OpenedInput(files, format, {"columns": list(by)}, [], bytes)
    names = _key_columns(by, table.schema.names)
    for name in names:
        require_key_type(name, table.schema.field(name).type, "--by")
    table = table.only(names)
    key = KeyColumns.of(table.schema, names)
    sources: list[SampleSource]
    if isinstance(table, ParquetInput):
        sources = [
            ParquetSource(split, key) for split in table.splits(_PARQUET_SPLIT_SIZE, math.inf)
        ]
    else:
        assert isinstance(table, DelimitedInput)
        table.require_unambiguous()
        sources = [DelimitedSource(*part, table.schema, key) for part in table.ranges]
    return OpenedInput(files, format, {"columns": names}, sources, key.decode)


def _key_columns(by: Sequence[str], columns: list[str]) -> list[str]:
    if not by:
        more = ", ..." if len(columns) > _SHOWN_COLUMNS else ""
        shown = ", ".join(map(repr, columns[:_SHOWN_COLUMNS])) + more
        raise ConfigError(f"name the key's columns with --by; the columns are {shown}")
    # A comma separates names, unless the whole text is the name of a column.
    lists = ([given] if match_name(given, columns) else given.split(",") for given in by)
    return list(
        dict.fromkeys(find_column(name, columns, "--by") for names in lists for name in names)
    )
