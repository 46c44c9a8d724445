"""The readers of CSV and JSON Lines."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from unskew.api.lazy_imports import conversion, csv_inputs, jsonl_inputs, table_operators
from unskew.api.paths import Path, patterns_of
from unskew.api.preloading import expect_table_job
from unskew.api.readers import text_format
from unskew.api.table_readers import with_objects
from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.node.launcher import expect_job
from unskew.operators import libraries

# These load only after `expect_table_job`, so that the fork server's imports run at the same time.
if TYPE_CHECKING:
    from unskew.api import dataset
    from unskew.api.dataset import Dataset
    from unskew.formats.delimited.inputs import DelimitedInput
    from unskew.operators import read_documents, reads
    from unskew.storage.input_files import InputFile
else:
    dataset = LazyModule("unskew.api.dataset")
    read_documents = LazyModule("unskew.operators.read_documents")
    reads = LazyModule("unskew.operators.reads")

_Opener = Callable[[list["InputFile"], bool], "DelimitedInput"]


def read_csv(
    paths: Path | Iterable[Path],
    *,
    delimiter: str | None = None,
    types: Any = None,
    nulls: str | Iterable[str] | None = None,
    skip_rows: int = 0,
    names: Iterable[str] | None = None,
    quote: str | None = '"',
    escape: str | None = None,
    comment: str | None = None,
    decimal: str | None = None,
    date_format: str | Iterable[str] | None = None,
    ragged: str = "error",
    include_path: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> "Dataset":
    """A table from CSV files, folders and globs, plain or compressed.

    Each file's delimiter (comma, semicolon, tab or bar) and header are found, unless `delimiter`
    and `skip_rows` give them. With `names`, the files have no header. `types` maps columns to
    types, or is one type for all; the others are inferred from a sample. `nulls` lists the values
    that stand for a missing one: by default the empty one, and outside text `NA` and its like.
    `escape` is the character that escapes a quote, and `comment` the one that starts a comment
    line. `decimal` is "." or ",", and lets the other part thousands.
    `date_format` is one or more formats of `strptime`. A row with too few or too many fields is
    an error, unless `ragged` is "pad" or "skip". `include_path` adds the column `path`.

    **Types.** The sample depends only on the files. It is all of an input of up to 8 MB and 500
    files, with compressed ones counted fourfold. Of a larger one, it is 1 MB from the heads of up
    to 32 files, and 1 MB from further in. A column is one of these if all its values are:

        int64      0, -12 or 4,833,722, within 64 bits
        float64    those up to 2**53, 1.5, 1,234.5, 2e-3 or inf
        bool       true or FALSE
        date32     2024-01-31, 2024/01/31, 31/01/2024, 31.01.2024, 1/31/24, 31 Jan 2024, 31-Jan-24
                   or January 31, 2024, all in one form; the years 69 to 99 are in the 1900s
        timestamp  such dates with a time, which are in UTC if all have an offset

    Anything else is text, such as 002272, +4420, 0x1F, $5 or a number of 20 digits. A column that
    `types` declares a number accepts a plus and leading zeros. To read `nan` as NaN, declare the
    column `float` or give `nulls`. A column with two readings stops only a job that uses it, and a
    function that gets whole rows uses them all, unless a `select` comes first.

    **Names** are trimmed, and match across files exactly or else regardless of case. The header
    `a,b,a` gives `a`, `b` and `a_2`, and a column with no name is called after its position, as
    `column_1`. To replace a header, give `names` and `skip_rows=1`.

    **Fields.** A quote opens only at the start of a field, and is escaped by doubling it, or by
    `escape`, which is plain text outside quotes. A space after each delimiter is dropped if the
    header and the first rows all have it. Text is otherwise never trimmed.

    **The header.** Lines at the top that start with `#` are comments if a header follows them. Up
    to ten further rows are a title if each fills one cell, if they are narrower than the header, or
    if they show other signs of one, such as an empty row below. `skip_rows` turns both guesses off.
    A first row is refused if it has a fraction above a number, a date above a date or the same
    number twice, or if it could as well be a title. To confirm it, name one of its columns in
    `types`. Distinct integers, such as years, are a header.

    **What is skipped.** Blank lines are not rows. The report's counters have the other lines that
    were left out, as `read_csv skipped ragged rows` and likewise `lines above the header`,
    `comments`, `repeated headers` and `empty rows`, which are lines of delimiters alone. Blank
    files are ignored, and if all are blank, later steps may name any column.

    Blocks with ragged rows, and each distinct value under `date_format`, pass through Python, which
    is much slower. `select` saves converting the other columns. Folders named `column=value` and
    filters work as in `read_parquet`.

    >>> unskew.read_csv("prices.csv", types={"price": float}).collect()
    [{'item': 'tea', 'price': 3.0}, {'item': 'jam', 'price': 5.0}]
    """
    expect_table_job(*libraries.CSV)
    escape = None if escape == quote else escape  # a doubled quote is always understood
    _check_marks(delimiter=delimiter, quote=quote, escape=escape, comment=comment)
    if escape is not None and quote is None:
        raise ConfigError(f"escape is {escape!r}, but there is no `quote` for it to escape")
    if isinstance(skip_rows, bool) or not isinstance(skip_rows, int) or skip_rows < 0:
        raise ConfigError(f"skip_rows is {skip_rows!r:.80}; give a number of lines, such as 2")
    if decimal not in (None, ".", ","):
        raise ConfigError(f"decimal is {decimal!r:.80}; use '.' or ','")
    if ragged not in ("error", "pad", "skip"):
        raise ConfigError(f"ragged is {ragged!r:.80}; use 'error', 'pad' or 'skip'")
    opener = partial(
        csv_inputs.open_csv,
        delimiter=delimiter,
        types=_flat_types(types),
        nulls=None if nulls is None else _strings("nulls", nulls),
        skip_rows=skip_rows,
        names=None if names is None else _column_names(names),
        quote=quote,
        escape=escape,
        comment=comment,
        decimal=decimal,
        date_format=() if date_format is None else _date_formats(date_format),
        ragged=ragged,
        include_path=include_path,
        **_decoding(encoding, errors),
    )
    return _table(paths, "read_csv", opener)


def read_jsonl(
    paths: Path | Iterable[Path],
    *,
    typed: bool = True,
    types: Any = None,
    include_path: bool = False,
    encoding: str = "utf-8",
    errors: str = "strict",
    objects: str | Sequence[str] = (),
) -> "Dataset":
    """A table from files with one JSON object on each line, or one array of them.

    `types` maps fields to types, or is one type for all; the others are inferred from a sample.
    As `str`, a number, a list or an object is its JSON text. `include_path` adds the column `path`.
    `objects` names columns to unpickle, which is safe only in files that you trust.

    The sample is taken as in `read_csv`. Numbers are int64, float64 if any has a fraction, or
    decimal128(38, 0) if they are integers beyond 64 bits. A field that is always null is text.
    Numbers and dates in strings are converted if you declare their type. Declare a field that
    changes kind or first appears beyond the sample, and for a nested one its top-level field. Read
    an object whose keys are data as `str`, or use `typed=False`. `errors="replace"` also mends half
    of a surrogate pair.

    Every line is parsed in full, whatever columns are used, so that no late field goes unseen.
    Blocks pass through Python, which is much slower, if they have values to convert, names in
    another case, NaN, or integers beyond 64 bits. In a file that is one array, a bad element can be
    rejected like a bad line, but a fault between the elements spoils the whole file.

    With `typed=False` there is no table: each record is a line's own Python value, or with
    `include_path` the pair `(path, value)`. Blank lines are skipped, and folders named
    `column=value` add nothing. An array that fills a file's only line is one record if the name
    ends in `.jsonl` or `.ndjson`, and otherwise its elements are the records.

    >>> run = unskew.from_items([{"a": 1}, {"b": "x"}]).write_jsonl("events")
    >>> unskew.read_jsonl("events").collect()
    [{'a': 1, 'b': None}, {'a': None, 'b': 'x'}]
    """
    if not isinstance(typed, bool):
        raise ConfigError(f"typed is {typed!r:.80}; use True or False")
    if not typed:
        if types is not None or objects:
            raise ConfigError(
                "`types` and `objects` are for a table; leave them or typed=False out"
            )
        expect_job(*libraries.DOCUMENTS)
        form = text_format(**_decoding(encoding, errors))
        read = read_documents.ReadDocuments.of(patterns_of(paths), form, include_path)
        return dataset.Dataset(read)
    expect_table_job(*libraries.JSONL)
    checked = conversion.checked_types(types)
    for kind in checked.values() if isinstance(checked, Mapping) else [checked]:
        jsonl_inputs.require_readable(kind)
    decoding = _decoding(encoding, errors)
    opener = partial(jsonl_inputs.open_jsonl, types=checked, include_path=include_path, **decoding)
    return with_objects(_table(paths, "read_jsonl", opener), objects)


def _table(paths: Path | Iterable[Path], reader: str, opener: _Opener) -> "Dataset":
    return dataset.Dataset(
        reads.ReadTable(patterns_of(paths), reader, partial(_opened, opener), is_columnar=False)
    )


def _opened(opener: _Opener, files: list["InputFile"], is_lenient: bool) -> "DelimitedInput":
    """Blank files have any column that a later step names."""
    source = opener(files, is_lenient)._replace(is_lenient=is_lenient)
    if source.is_blank:
        return source._replace(schema=table_operators.open_schema(source.schema))
    return source


def _decoding(encoding: str, errors: str) -> dict[str, Any]:
    if encoding is None:
        raise ConfigError("encoding is None; this format needs one, such as 'utf-8' or 'latin-1'")
    return {"encoding": text_format(encoding, errors).encoding, "errors": errors}


def _check_marks(**marks: str | None) -> None:
    taken = dict.fromkeys("" if marks["delimiter"] else ",;\t|", "a delimiter")
    for option, mark in marks.items():
        if mark is None:
            continue
        if not isinstance(mark, str) or len(mark) != 1 or not mark.isascii() or mark in "\r\n\0":
            raise ConfigError(f"{option} is {mark!r:.80}; give one ASCII character, or None")
        # A semicolon that starts comments is simply not tried as the delimiter.
        if mark in taken and (option, mark, marks["delimiter"]) != ("comment", ";", None):
            raise ConfigError(f"{option} is {mark!r}, which is {taken[mark]} too")
        taken[mark] = f"the {option}"


def _flat_types(types: Any) -> Any:
    checked = conversion.checked_types(types)
    for kind in checked.values() if isinstance(checked, Mapping) else [checked]:
        if not conversion.is_convertible(kind):
            raise ConfigError(f"a CSV column cannot be read as {kind}; use str to keep it as text")
    return checked


def _strings(option: str, given: Any) -> tuple[str, ...]:
    several = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    values = (given,) if several is None else several
    if not all(isinstance(value, str) for value in values):
        raise ConfigError(f"{option} is {given!r:.80}; give a list of strings")
    return values


def _column_names(given: Any) -> tuple[str, ...]:
    names = _strings("names", given)
    if not names or not all(names) or len(set(names)) < len(names):
        raise ConfigError(f"names is {given!r:.80}; give each column a name of its own")
    return names


def _date_formats(given: Any) -> tuple[str, ...]:
    formats = _strings("date_format", given)
    for form in formats:
        try:
            year = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form).year
        except (ValueError, re.error):
            year = 0
        if year != 2001:
            raise ConfigError(f"date_format has {form!r:.80}; give one with a year, as '%d/%m/%Y'")
    return formats
