"""Finds a CSV file's delimiter, and its header below any title."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from unskew.formats.lines import TextFormat, read_blocks
from unskew.formats.listing import InputFile
from unskew.formats.splits import whole
from unskew.formats.tables.schemas import repeated_name
from unskew.formats.tables.stretches import Block, Fault, Syntax, block_encoding

_DELIMITERS = ",;\t|"
_HEAD_SIZE = 1 << 16
_HEAD_ROWS = 40
_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")


class Header(NamedTuple):
    delimiter: str
    names: Sequence[str | None]  # None for a column with neither a name nor values
    offset: int
    end: int


class _Row(NamedTuple):
    fields: list[str]
    precedes_gap: bool  # an empty row follows it

    @property
    def filled(self) -> list[str]:
        return [field for field in self.fields if field.strip()]

    @property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(field)) for field in self.fields)


class _Guess(NamedTuple):
    delimiter: str
    block: Block
    rows: list[_Row]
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
    for offset, lines in read_blocks(whole(file), form):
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
    offset: int,
    head: bytes,
    form: TextFormat,
    syntax: Syntax,
    names: Sequence[str] | None,
    may_have_title: bool,
) -> Header | None:
    """With `names` the file has no header, and only its delimiter is to be found."""
    if names is None and b"\0" in head[:64].splitlines()[0]:
        raise Fault(offset, "has null bytes; if it is text, set `encoding`, such as 'utf-16-le'")
    present = [mark for mark in _DELIMITERS if mark.encode() in head and mark != syntax.quote]
    guesses = [
        _guess(offset, head, form, syntax._replace(delimiter=mark), may_have_title and not names)
        for mark in syntax.delimiter or present or ","
    ]
    width = None if names is None else len(names)
    guesses.sort(key=lambda guess: guess.score(width), reverse=True)
    best, score = guesses[0], guesses[0].score(width)
    if score[0] and score[1] and len(guesses) > 1 and guesses[1].score(width) == score:
        marks = f"{best.delimiter!r} or by {guesses[1].delimiter!r}"
        raise Fault(best.block.start_of(0), f"fields may be parted by {marks}; set `delimiter`")
    delimiter = best.delimiter
    if not syntax.delimiter and score[4] == 1 and not best.fault:
        # In a single column a semicolon or a bar is text, but a comma makes a ragged row.
        delimiter = "," if syntax.quote != "," else delimiter
    if names is not None:
        return Header(delimiter, names, offset, offset)
    if not best.rows:
        if best.fault is not None:
            raise best.fault
        return None
    header = best.block.rows(best.titles, best.titles + 1)
    start = header.start_of(0)
    record = next(header.records())
    text = header.in_utf8(form).decode().strip("\r\n")
    found = _column_names(split_fields(text, delimiter, syntax.quote), best.rows[best.titles + 1 :])
    if (repeated := repeated_name(filter(None, found))) is not None:
        remedy = "give all the columns' names in `names`, and skip the header with `skip_rows`"
        raise Fault(start, f"the header has the name {repeated!r} twice; {remedy}")
    end = start + len(record)
    return Header(delimiter, found, start, end + 1 + head.startswith(b"\r\n", end - offset))


def _guess(offset: int, head: bytes, form: TextFormat, syntax: Syntax, has_title: bool) -> _Guess:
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
        rows.append(_Row(fields, size > 1 + ending.startswith(b"\r\n")))
    return _Guess(syntax.delimiter, block, rows, _title_rows(rows) if has_title else 0, fault)


def _title_rows(rows: list[_Row]) -> int:
    """How many rows are above the header. Zero unless the file is clear about it."""
    for count, header in enumerate(rows[1 : _MOST_TITLE_ROWS + 1], 1):
        titles, body = rows[:count], rows[count + 1 :]
        is_widest = len(header.filled) > max(1, *(len(title.filled) for title in titles))
        agreeing = sum(len(row.fields) == len(header.fields) for row in body)
        if is_widest and (2 * agreeing > len(body) or not body):
            return count if _are_titles(titles, header, body) else 0
    return 0


def _are_titles(titles: list[_Row], header: _Row, body: list[_Row]) -> bool:
    """The other reading is that the first is the header, of ragged rows or of unnamed columns."""
    width, numbers = len(header.filled), header.numbers
    is_set_apart = titles[-1].precedes_gap and not header.precedes_gap
    # A name after an unnamed column is how pandas heads a series.
    if all(len(title.filled) <= 1 and title.fields[0::2] != [""] for title in titles):
        if numbers:  # such as years
            return len(titles[0].fields) == 1 and width > 2 and numbers < width and bool(body)
        return bool(body) or width > 2 or is_set_apart
    is_sparse = all(
        len(title.fields) < len(header.fields) or 2 * len(title.filled) <= width for title in titles
    )
    return not numbers and bool(body) and (is_set_apart or (is_sparse and body[0].numbers > 0))


def _column_names(fields: list[str], body: list[_Row]) -> list[str | None]:
    names: list[str | None] = []
    for place, field in enumerate(fields):
        is_used = len(fields) == 1 or any(any(row.fields[place : place + 1]) for row in body)
        names.append(field.strip() or (f"column_{place + 1}" if is_used else None))
    return names
