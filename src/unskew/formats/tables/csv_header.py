"""Finds a CSV file's delimiter, and its header below any title."""

import re
from collections.abc import Sequence, Set
from functools import cache
from itertools import dropwhile
from operator import not_
from typing import NamedTuple

from unskew.formats.input_files import InputFile
from unskew.formats.lines import TextFormat, line_blocks
from unskew.formats.splits import whole
from unskew.formats.tables.csv_titles import MOST_TITLE_ROWS, Row, title_rows, wide_titles
from unskew.formats.tables.schemas import repeated_name
from unskew.formats.tables.stretches import Block, Fault, Syntax, block_encoding

_DELIMITERS = ",;\t|"
_HEAD_SIZE = 1 << 16
_HEAD_ROWS = 40

_MOST_COLUMNS = 100_000


class Header(NamedTuple):
    delimiter: str
    names: Sequence[str | None]  # None for a column with neither a name nor values
    offset: int
    end: int


class Expected(NamedTuple):
    """What the options and the earlier files tell about a header."""

    names: Sequence[str] | None  # if there is no header, and only the delimiter is to be found
    may_have_title: bool
    known: Set[str]  # names of columns, in lower case
    decimal: str | None


class _Guess(NamedTuple):
    delimiter: str
    block: Block
    rows: list[Row]
    titles: int
    fault: Fault | None

    def score(self, width: int | None) -> tuple[bool, bool, bool, float, int]:
        """Taking rows for a title is the last resort, since it would lose them silently."""
        widths = [len(row.fields) for row in self.rows[self.titles :]] or [0]
        width = width or widths[0]
        agreeing = widths.count(width) / len(widths)
        return width > 1, agreeing > 0.5, not self.titles, agreeing, width


def read_head(file: InputFile, form: TextFormat, skip_rows: int) -> tuple[int, bytes]:
    """The first lines after those to skip, and their offset. Empty if all are blank."""
    head, start = b"", 0
    for offset, lines in line_blocks(whole(file), form):
        if not head:
            skipped = lines.splitlines(keepends=True)[:skip_rows] if skip_rows else []
            skip_rows -= len(skipped)
            size = sum(map(len, skipped))
            start, lines = offset + size, lines[size:]
        if head or lines.strip():
            head += lines
        if len(head) >= _HEAD_SIZE:
            break
    return start, head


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
    offset: int, head: bytes, form: TextFormat, syntax: Syntax, expected: Expected
) -> Header | None:
    names = expected.names
    if head.startswith(b"PAR1\x15"):
        raise Fault(offset, "this is a Parquet file; use `read_parquet`")
    if names is None and b"\0" in head[:64].splitlines()[0]:
        raise Fault(offset, "has null bytes; if it is text, set `encoding`, such as 'utf-16-le'")
    if names is None:
        _require_few_columns(offset, head, syntax)
    best, delimiter = _best_guess(offset, head, form, syntax, expected)
    if names is not None:
        return Header(delimiter, names, offset, offset)
    if not best.rows:
        if best.fault is not None:
            raise best.fault
        return None
    titles = best.titles
    if expected.may_have_title and not titles and not expected.known & best.rows[0].names:
        titles = _wide_titles(best)
    header = best.block.rows(titles, titles + 1)
    start = header.start_of(0)
    record = next(header.records())
    fields = split_fields(header.in_utf8(form).decode().strip("\r\n"), delimiter, syntax.quote)
    found = _column_names(fields, best.rows[titles + 1 :], syntax.quote)
    if (repeated := repeated_name(filter(None, found))) is not None:
        remedy = "give all the columns' names in `names`, and skip the header with `skip_rows`"
        raise Fault(start, f"the header has the name {repeated!r} twice; {remedy}")
    end = start + len(record)
    return Header(delimiter, found, start, end + 1 + head.startswith(b"\r\n", end - offset))


def _require_few_columns(offset: int, head: bytes, syntax: Syntax) -> None:
    """Before any parsing, which takes kilobytes for each column."""
    first_line = re.split(rb"[\r\n]", head, maxsplit=1)[0]
    delimiters = (syntax.delimiter or _DELIMITERS).encode()
    if (columns := 1 + max(map(first_line.count, delimiters))) > _MOST_COLUMNS:
        raise Fault(offset, f"has {columns:,} columns, past the limit of {_MOST_COLUMNS:,}")


def _best_guess(
    offset: int, head: bytes, form: TextFormat, syntax: Syntax, expected: Expected
) -> tuple[_Guess, str]:
    """With the delimiter to read by."""
    names = expected.names
    present = [mark for mark in _DELIMITERS if mark.encode() in head and mark != syntax.quote]
    guesses = [
        _guess(offset, head, form, syntax._replace(delimiter=mark), expected)
        for mark in syntax.delimiter or present or ","
    ]
    width = None if names is None else len(names)
    guesses.sort(key=lambda guess: guess.score(width), reverse=True)
    best, score = guesses[0], guesses[0].score(width)
    if score[0] and score[1] and len(guesses) > 1 and guesses[1].score(width) == score:
        marks = f"{best.delimiter!r} or by {guesses[1].delimiter!r}"
        raise Fault(best.block.start_of(0), f"fields may be parted by {marks}; set `delimiter`")
    if syntax.delimiter or score[4] > 1 or best.fault:
        return best, best.delimiter
    if expected.may_have_title and best.rows and not expected.known & best.rows[0].names:
        _refuse_long_title(head, best.block)
    # In a single column a semicolon or a bar is text, but a comma makes a ragged row.
    return best, ";" if expected.decimal == "," else ","


def _refuse_long_title(head: bytes, block: Block) -> None:
    """With its table, it would pass for one column."""
    lines = [line for line in head.splitlines() if line.strip()]
    for mark in _DELIMITERS[1:]:
        counts = [line.count(mark.encode()) for line in lines]
        rows = list(dropwhile(not_, counts))
        if len(lines) - len(rows) > MOST_TITLE_ROWS and len(rows) > 1 and len(set(rows)) == 1:
            raise Fault(
                block.start_of(0),
                f"this may be a long title above fields parted by {mark!r}; skip it with "
                "`skip_rows`, or set `delimiter` to ',' if the file has one column",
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
    offset: int, head: bytes, form: TextFormat, syntax: Syntax, expected: Expected
) -> _Guess:
    assert syntax.delimiter is not None
    blanks_dropped = syntax._replace(drops_delimiters=True, drops_spaces=True)
    block, _, fault, _ = blanks_dropped.scan(offset, bytearray(head))
    block = block.rows(0, _HEAD_ROWS)
    encoding = block_encoding(form)
    rows = []
    for number, record in enumerate(block.records()):
        ending = head[block.start_of(number) + len(record) - offset :][:3]
        size = block.start_of(number + 1) - block.start_of(number) - len(record)
        fields = split_fields(record.decode(encoding, "replace"), syntax.delimiter, syntax.quote)
        rows.append(Row(fields, size > 1 + ending.startswith(b"\r\n")))
    titles = title_rows(rows, expected.known) if expected.may_have_title else 0
    return _Guess(syntax.delimiter, block, rows, titles, fault)


def _column_names(fields: list[str], body: list[Row], quote: str | None) -> list[str | None]:
    names: list[str | None] = []
    for place, field in enumerate(fields):
        is_used = len(fields) == 1 or any(any(row.fields[place : place + 1]) for row in body)
        name = field.strip()
        if quote and field[:1].isspace() and len(name) > 1 and name[0] == name[-1] == quote:
            name = name[1:-1].strip()  # as in `"a", "b"`
        names.append(name or (f"column_{place + 1}" if is_used else None))
    return names
