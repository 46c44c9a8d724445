"""Finds a CSV file's delimiter, and its header below any title or comments."""

import re
from collections.abc import Sequence, Set
from functools import cache
from itertools import dropwhile
from operator import not_
from typing import NamedTuple

from unskew.formats.csv.advice import CsvLayout, Title
from unskew.formats.csv.titles import (
    MOST_TITLE_ROWS,
    CsvRow,
    comment_rows,
    is_above_numbers,
    may_recur_as_row,
    table_start,
    title_rows,
    value_in_header,
    wide_titles,
)
from unskew.formats.delimited.blocks import Dialect, Fault, RecordBlock, block_encoding
from unskew.formats.splits import whole
from unskew.formats.text.lines import TextFormat, count_line_ends, line_blocks
from unskew.storage.input_files import InputFile

_DELIMITERS = ",;\t|"
_HEAD_SIZE = 1 << 16
_HEAD_ROWS = 40

_MOST_COLUMNS = 100_000


class FileHead(NamedTuple):
    """The first lines of a file, after those that `skip_rows` skips."""

    offset: int
    lines: bytes
    line_count: int  # before them
    skipped: int = 0  # of those, the titles and comments

    def after(self, size: int, form: TextFormat) -> "FileHead":
        passed = self.lines[:size]
        line_count = self.line_count + count_line_ends(passed, form)
        skipped = self.skipped + sum(bool(line.strip()) for line in passed.splitlines())
        return FileHead(self.offset + size, self.lines[size:], line_count, skipped)


class Header(NamedTuple):
    dialect: Dialect
    names: Sequence[str | None]  # None for a column with neither a name nor values
    offset: int
    end: int
    layout: CsvLayout
    text: bytes = b""  # as it stands in the file, if its copies are to be skipped
    lines_above: int = 0


class Expected(NamedTuple):
    """What the options and the earlier files tell about a header."""

    names: Sequence[str] | None  # if there is no header, and only the delimiter is to be found
    may_have_title: bool
    known: Set[str]  # names of columns, in lower case
    decimal: str | None


class _Guess(NamedTuple):
    dialect: Dialect
    block: RecordBlock
    rows: list[CsvRow]
    titles: int
    fault: Fault | None

    @property
    def delimiter(self) -> str:
        return self.dialect.delimiter or ","

    def score(self, width: int | None) -> tuple[bool, bool, bool, float, int]:
        """Taking rows for a title is the last resort, since it would lose them silently."""
        widths = [len(row.fields) for row in self.rows[self.titles :]] or [0]
        width = width or widths[0]
        agreeing = widths.count(width) / len(widths)
        return width > 1, agreeing > 0.5, not self.titles, agreeing, width


def read_head(file: InputFile, form: TextFormat, skip_rows: int, comment: str | None) -> FileHead:
    """It starts with a line that is neither blank nor a comment, or else is empty."""
    head = FileHead(0, b"", 0)
    for offset, lines in line_blocks(whole(file), form):
        if head.lines:
            head = head._replace(lines=head.lines + lines)
        else:
            skipped = lines.splitlines(keepends=True)[:skip_rows] if skip_rows else []
            skip_rows -= len(skipped)
            size = sum(map(len, skipped))
            head = FileHead(
                offset + size, lines[size:], head.line_count + len(skipped), head.skipped
            )
            head = head.after(_marked_size(head.lines, comment), form)
        if len(head.lines) >= _HEAD_SIZE:
            break
    return head


def _marked_size(lines: bytes, mark: str | None) -> int:
    """Of the first lines that start with the mark or are empty, or of all if all are blank."""
    if not lines.strip():
        return len(lines)
    if mark is None:
        return 0
    pattern = rf"(?:[ \r\n]*[\r\n]|{re.escape(mark)}[^\r\n]*)*+"
    found = re.match(pattern.encode(), lines)
    return found.end() if found else 0


def split_fields(record: str, delimiter: str, quote: str | None) -> list[str]:
    """As Arrow would, for the records that it is not given."""
    if quote is None or quote not in record:
        return record.split(delimiter)
    fields = _field_pattern(delimiter, quote).findall(delimiter + record)
    return [quoted.replace(2 * quote, quote) + rest for quoted, rest in fields]


@cache
def _field_pattern(delimiter: str, quote: str) -> re.Pattern[str]:
    part, mark = re.escape(delimiter), re.escape(quote)
    return re.compile(f"{part}(?:{mark}((?:[^{mark}]++|{mark}{mark})*+){mark})?([^{part}]*)")


def find_header(
    head: FileHead, form: TextFormat, dialect: Dialect, expected: Expected
) -> Header | None:
    offset, names = head.offset, expected.names
    if head.lines.startswith(b"PAR1\x15"):
        raise Fault(offset, "this is a Parquet file; use `read_parquet`")
    if names is not None:
        dialect = _best_guess(head, form, dialect, expected)[1]
        return Header(dialect, names, offset, offset, CsvLayout(), lines_above=head.skipped)
    if b"\0" in head.lines[:64].splitlines()[0]:
        raise Fault(offset, "has null bytes; if it is text, set `encoding`, such as 'utf-16-le'")
    if expected.may_have_title and dialect.comment is None:
        head = head.after(_comments_size(head, form, dialect, expected), form)
    _require_few_columns(head.offset, head.lines, dialect)
    best, dialect = _best_guess(head, form, dialect, expected)
    if not best.rows:
        if best.fault is not None:
            raise best.fault
        return None
    titles = best.titles
    if expected.may_have_title and not titles and not expected.known & best.rows[0].names:
        titles = _wide_titles(best)
    row, *body = best.rows[titles:]
    if not expected.known & row.names and (value := value_in_header(row, body)):
        start = best.block.start_of(titles)
        above = head.after(start - head.offset, form)
        skipping = f", with skip_rows={above.line_count}" if above.skipped else ""
        raise Fault(
            start,
            f"the first row has {value!r:.80}, so it looks like values and not a header; give the "
            f"columns' names in `names`{skipping}, or confirm the header by naming one of its "
            "columns in `types`",
        )
    return _header_at(titles, best, head, form, dialect, expected)


def _header_at(
    header_row: int,
    guess: _Guess,
    head: FileHead,
    form: TextFormat,
    dialect: Dialect,
    expected: Expected,
) -> Header:
    def head_at(row: int) -> FileHead:
        return head.after(guess.block.start_of(row) - head.offset, form)

    block, rows = guess.block.rows(header_row, header_row + 1), guess.rows[header_row:]
    header_head = head_at(header_row)
    text = bytes(next(block.records()))
    record = dialect.standard(block.in_utf8(form)).decode().strip("\r\n")
    fields = split_fields(record, dialect.delimiter or ",", dialect.quote)
    names = _column_names(fields, rows[1:], dialect.quote)
    last_line = header_head.line_count + count_line_ends(text, form) + 1
    is_named = bool(expected.known & rows[0].names)
    layout = CsvLayout(
        header_line=None if rows[0].values else last_line,
        may_lack_header=not (is_named or is_above_numbers(rows[0], rows[1:])),
    )
    if (start := table_start(rows)) is not None:
        first = rows[start]
        title = Title(
            lines=head_at(header_row + start).line_count,
            is_clear=rows[start - 1].precedes_gap or is_above_numbers(first, rows[start + 1 :]),
            table_width=len(first.fields),
            table_has_header=not first.values,
        )
        layout = layout._replace(title=title)
    end = header_head.offset + len(text) + 1 + header_head.lines.startswith(b"\r\n", len(text))
    repeat = b"" if may_recur_as_row(rows[0], rows[1:]) else text
    return Header(dialect, names, header_head.offset, end, layout, repeat, header_head.skipped)


def _comments_size(head: FileHead, form: TextFormat, dialect: Dialect, expected: Expected) -> int:
    """Of the lines above the header that start with `#`, in which a quote may be left open."""
    size = _marked_size(head.lines, "#")
    lines = head.lines[:size].splitlines(keepends=True)
    filled = [number for number, line in enumerate(lines) if line.strip()]
    if not filled or dialect.delimiter == "#":
        return 0
    below, dialect = _best_guess(head.after(size, form), form, dialect, expected)
    if not below.rows:
        return 0
    texts = (
        lines[number].decode(block_encoding(form), "replace").rstrip("\r\n") for number in filled
    )
    marked = [CsvRow(split_fields(text, below.delimiter, dialect.quote), False) for text in texts]
    count = comment_rows(marked, below.rows[below.titles :], expected.known)
    return sum(map(len, lines[: filled[count]])) if count < len(filled) else size


def _require_few_columns(offset: int, head: bytes, dialect: Dialect) -> None:
    """Before any parsing, which takes kilobytes for each column."""
    first_line = re.split(rb"[\r\n]", head, maxsplit=1)[0]
    delimiters = (dialect.delimiter or _DELIMITERS).encode()
    if (columns := 1 + max(map(first_line.count, delimiters))) > _MOST_COLUMNS:
        raise Fault(offset, f"has {columns:,} columns, past the limit of {_MOST_COLUMNS:,}")


def _best_guess(
    head: FileHead, form: TextFormat, dialect: Dialect, expected: Expected
) -> tuple[_Guess, Dialect]:
    """With the syntax to read by."""
    names, lines = expected.names, head.lines
    present = [mark for mark in _DELIMITERS if mark.encode() in lines and mark not in dialect]
    guesses = [
        _guess(head.offset, lines, form, dialect._replace(delimiter=mark), expected)
        for mark in dialect.delimiter or present or ","
    ]
    width = None if names is None else len(names)
    guesses.sort(key=lambda guess: guess.score(width), reverse=True)
    best, score = guesses[0], guesses[0].score(width)
    if score[0] and score[1] and len(guesses) > 1 and guesses[1].score(width) == score:
        marks = f"{best.delimiter!r} or by {guesses[1].delimiter!r}"
        raise Fault(best.block.start_of(0), f"fields may be separated by {marks}; set `delimiter`")
    if dialect.delimiter or score[4] > 1 or best.fault:
        return best, best.dialect
    if expected.may_have_title and best.rows and not expected.known & best.rows[0].names:
        _refuse_long_title(head, form, best.block)
    # In a single column a semicolon or a bar is text, but a comma makes a ragged row.
    return best, dialect._replace(delimiter=";" if expected.decimal == "," else ",")


def _refuse_long_title(head: FileHead, form: TextFormat, block: RecordBlock) -> None:
    """With its table, it would pass for one column."""
    lines = [line for line in head.lines.splitlines() if line.strip()]
    for mark in _DELIMITERS[1:]:
        counts = [line.count(mark.encode()) for line in lines]
        rows = list(dropwhile(not_, counts))
        if len(lines) - len(rows) > MOST_TITLE_ROWS and len(rows) > 1 and len(set(rows)) == 1:
            above = head.after(head.lines.index(mark.encode()), form).line_count
            raise Fault(
                block.start_of(0),
                f"this may be a long title above fields separated by {mark!r}; set `skip_rows` "
                f"to {above}, or set `delimiter` to ',' if the file has one column",
            )


def _wide_titles(guess: _Guess) -> int:
    count, is_sure = wide_titles(guess.rows)
    if count and not is_sure:
        first, later = (guess.delimiter.join(guess.rows[at].fields) for at in (0, count))
        raise Fault(
            guess.block.start_of(0),
            f"the header may be {first!r:.80} or, below a title, {later!r:.80}; skip a title "
            "with `skip_rows`, or confirm the first by naming one of its columns in `types`",
        )
    return count


def _guess(
    offset: int, head: bytes, form: TextFormat, dialect: Dialect, expected: Expected
) -> _Guess:
    delimiter = dialect.delimiter
    assert delimiter is not None
    dialect = dialect._replace(is_spaced=_is_spaced(head, dialect))
    block, fault = _first_records(offset, head, dialect)
    encoding = block_encoding(form)
    rows = []
    for number, record in enumerate(block.records()):
        ending = head[block.start_of(number) + len(record) - offset :][:3]
        size = block.start_of(number + 1) - block.start_of(number) - len(record)
        text = dialect.standard(record).decode(encoding, "replace")
        fields = split_fields(text, delimiter, dialect.quote)
        rows.append(CsvRow(fields, size > 1 + ending.startswith(b"\r\n")))
    titles = title_rows(rows, expected.known) if expected.may_have_title else 0
    return _Guess(dialect, block, rows, titles, fault)


def _first_records(offset: int, head: bytes, dialect: Dialect) -> tuple[RecordBlock, Fault | None]:
    blanks_dropped = dialect._replace(drops_non_rows=True, drops_spaces=True)
    block, _, fault, _ = blanks_dropped.scan(offset, bytearray(head))
    return block.rows(0, _HEAD_ROWS), fault


def _is_spaced(head: bytes, dialect: Dialect) -> bool:
    """Whether a space follows each delimiter of the first rows, but for empty or quoted fields."""
    delimiter = dialect.delimiter or ","
    if delimiter == " " or f"{delimiter} ".encode() not in head:
        return False
    block, _ = _first_records(0, head, dialect._replace(is_spaced=True))
    rows = b"\n".join(block.records()).decode("latin-1")
    part, mark, escape = (re.escape(character or "\0") for character in dialect[:3])
    quoted = f"(?m)(^|{part} *){mark}(?:{escape}[\\s\\S]|{mark}{mark}|[^{mark}])*+{mark}"
    rows = re.sub(quoted, r"\1", rows)
    return f"{delimiter} " in rows and not re.search(f"{part}[^ \n{part}]", rows)


def _column_names(fields: list[str], body: list[CsvRow], quote: str | None) -> list[str | None]:
    names: list[str | None] = []
    for column, field in enumerate(fields):
        is_used = len(fields) == 1 or any(any(row.fields[column : column + 1]) for row in body)
        name = field.strip()
        if quote and field[:1].isspace() and len(name) > 1 and name[0] == name[-1] == quote:
            name = name[1:-1].strip()  # as in `"a", "b"`
        names.append(name or (f"column_{column + 1}" if is_used else None))
    return _numbered(names)


def _numbered(names: list[str | None]) -> list[str | None]:
    """A name that comes again gets the first number from 2 that makes it no other column's."""
    taken, last_numbers = set(names), dict[str, int]()
    for column, name in enumerate(names):
        if name is None:
            continue
        if name in last_numbers:
            numbered = name
            while numbered in taken:
                last_numbers[name] += 1
                numbered = f"{name}_{last_numbers[name]}"
            taken.add(numbered)
            names[column] = numbered
        else:
            last_numbers[name] = 1
    return names
