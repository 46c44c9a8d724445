"""Tells the header of a CSV file from titles, comments and values, by its first rows."""

import re
from collections import Counter
from collections.abc import Set
from typing import NamedTuple

from unskew.formats.delimited import local_dates

MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
_INTEGER = re.compile(r"-?\d+")
_NUMBER_OR_TIME = re.compile(r"\s*[-+]?\.?\d[-+\d.,:/ TZ]*")
_FRACTION = re.compile(r"[-+]?([\d.,]*[.,]\d+([eE][-+]?\d+)?|\d+[eE][-+]\d+)")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d.*)?")
_HOLDS_NUMBER = re.compile(r"\b(\d+|inf|infinity)\b")
_YEAR = re.compile(r"(19|20)\d\d")
_MISSING = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n", "unknown"}


class CsvRow(NamedTuple):
    fields: list[str]
    precedes_gap: bool  # an empty row follows it

    @property
    def filled(self) -> list[str]:
        return [field.strip() for field in self.fields if field.strip()]

    @property
    def names(self) -> set[str]:
        return {field.casefold() for field in self.filled}

    @property
    def numbers(self) -> list[str]:
        return [field for field in self.filled if _NUMBER.fullmatch(field)]

    @property
    def values(self) -> list[str]:
        """The fields that are numbers or dates."""
        return [field for field in self.filled if _is_number(field) or _is_date(field)]


def title_rows(rows: list[CsvRow], known: Set[str]) -> int:
    """How many rows are above the header. Zero unless the file is clear about it.

    `known` has the names that the user or an earlier file gave, in lower case.
    """
    count = _narrow_titles(rows)
    if not rows or known & rows[count].names:
        return count
    if known & rows[0].names:
        return 0
    heads = enumerate(rows[: MOST_TITLE_ROWS + 1])
    return next((index for index, row in heads if known and row.names == known), count)


def wide_titles(rows: list[CsvRow]) -> tuple[int, bool]:
    """How many rows look like a title although they fit the table, and whether that is sure."""
    for count, header in enumerate(rows[1 : MOST_TITLE_ROWS + 1], 1):
        if _heads_numbers(header, rows[count + 1 :]):
            titles = [field for title in rows[:count] for field in title.fields]
            # In a single column, a spreadsheet saves an empty row as `""`.
            has_gap = rows[count - 1].precedes_gap or not rows[count - 1].filled
            is_set_apart = has_gap and not header.precedes_gap
            is_one = not any(title.filled for title in rows[1:count])
            signs = [
                is_set_apart,
                any(" " in field.strip() for field in titles),
                any(_HOLDS_NUMBER.search(field) for field in titles),
                len(header.fields) == 1 or (_is_spaced(rows[0]) and not _is_spaced(header)),
            ]
            if sum(signs) > 1 and (is_one or is_set_apart):
                return count, is_one and sum(signs) > 2
    return 0, False


def comment_rows(marked: list[CsvRow], table: list[CsvRow], known: Set[str]) -> int:
    """How many of the first lines, which start with `#`, are comments above the header.

    The header is one of them, such as `#,Name`, or the first row of the `table` below them.
    """
    first, body = table[0], table[1:]
    fitting = [index for index, row in enumerate(marked) if len(row.fields) == len(first.fields)]
    if named := [index for index in fitting if known & marked[index].names]:
        return named[0]
    if known & first.names or _heads_numbers(first, body):
        return next((at for at in fitting if _is_numbered(marked[at])), len(marked))
    unlike_prose = [at for at in fitting if not _is_prose(marked[at], first)]
    if unlike_prose:
        # Rows may start with the mark too, as `#ff0000` does.
        return next(
            (at for at in unlike_prose if marked[at].fields[0][1:2] != " "), unlike_prose[-1]
        )
    if not (first.values or first.names & _MISSING) or _heads_years(first, body):
        return len(marked)
    return fitting[-1] if fitting else 0


def value_in_header(header: CsvRow, body: list[CsvRow]) -> str | None:
    """A field which shows that the row holds values. Distinct integers may well be years."""
    numbers = Counter(header.numbers)
    above_nothing, is_above_unlike = None, False
    for index, field in enumerate(field.strip() for field in header.fields):
        if numbers[field] > 1:
            return field
        is_like = _is_date if _is_date(field) else _is_number
        if is_like is _is_date or _FRACTION.fullmatch(field):
            below = (cell.strip() for row in body for cell in row.fields[index : index + 1])
            value = next((cell for cell in below if cell.casefold() not in _MISSING), None)
            if value is None:
                above_nothing = above_nothing or field
            elif is_like(value):
                return field
            else:
                is_above_unlike = True
    # Dates that head columns of numbers may head an empty one too.
    return None if is_above_unlike else above_nothing


def may_recur_as_row(header: CsvRow, body: list[CsvRow]) -> bool:
    """pandas names unnamed columns `0,1,2`, which a row of integers may be too."""
    below = (field for row in body for field in row.filled if field.casefold() not in _MISSING)
    fields = [*(field.strip() for field in header.fields), *below]
    return all(map(_INTEGER.fullmatch, fields)) and not all(map(_YEAR.fullmatch, header.filled))


def table_start(rows: list[CsvRow]) -> int | None:
    """Where the table seems to start, if the first row does not fit it and may be a title."""
    widths = [len(row.fields) for row in rows]
    [(width, _)] = Counter(reversed(widths[-3:])).most_common(1)
    start = widths.index(width)
    if not start:
        return None
    # Rows that fit the first are its table, unless two signs show another below them.
    if fitting := [row for row in rows[1:] if len(row.fields) == widths[0] > 1]:
        signs = [
            not any(row.values for row in fitting),
            rows[start - 1].precedes_gap,
            _heads_numbers(rows[start], rows[start + 1 :]),
        ]
        if sum(signs) < 2:
            return None
    # Values above values are rows of one table, unless an empty row parts them.
    if rows[start].values and any(row.values for row in rows[:start]):
        return start if rows[start - 1].precedes_gap else None
    # A header above short rows of values is no title.
    return start if width > widths[0] or (width > 1 and not rows[start].values) else None


def is_above_numbers(header: CsvRow, body: list[CsvRow]) -> bool:
    """Whether it is clearly a header, however ragged the rows below are."""
    width = len(header.fields)
    fitted = [row._replace(fields=(row.fields + [""] * width)[:width]) for row in body]
    return _heads_numbers(header, fitted)


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field) or _FRACTION.fullmatch(field))


def _is_date(field: str) -> bool:
    return bool(_ISO_TIME.fullmatch(field)) or local_dates.is_date(field)


def _is_numbered(row: CsvRow) -> bool:
    """Whether it starts as `#,Name` does."""
    return row.fields[0].strip() == "#" and len(row.filled) > 1


def _is_prose(marked: CsvRow, first: CsvRow) -> bool:
    if len(marked.fields) == 1:
        return marked.fields[0][1:2] in " #"
    # Single words, as in `# name, city`, are names, unless the next row has them too.
    phrases = [field.lstrip("# ").casefold() for field in marked.filled]
    if first.names.issuperset(phrases):
        return True
    has_phrase = any(" " in phrase for phrase in phrases)
    is_sentence = has_phrase and _is_spaced(marked) and not _is_spaced(first)
    return is_sentence or len(marked.filled) == 1 or ": " in marked.fields[0]


def _narrow_titles(rows: list[CsvRow]) -> int:
    for count, header in enumerate(rows[1 : MOST_TITLE_ROWS + 1], 1):
        titles, body = rows[:count], rows[count + 1 :]
        is_widest = len(header.filled) > max(1, *(len(title.filled) for title in titles))
        agreeing = sum(len(row.fields) == len(header.fields) for row in body)
        if is_widest and (2 * agreeing > len(body) or not body):
            return count if _are_titles(titles, header, body) else 0
    return 0


def _are_titles(titles: list[CsvRow], header: CsvRow, body: list[CsvRow]) -> bool:
    """The other reading is that the first is the header, of ragged rows or of unnamed columns."""
    width, numbers = len(header.filled), header.numbers
    is_set_apart = titles[-1].precedes_gap and not header.precedes_gap
    # A name after an unnamed column is how pandas heads a series.
    if all(len(title.filled) <= 1 and title.fields[0::2] != [""] for title in titles):
        if numbers:
            are_years = all(map(_YEAR.fullmatch, numbers))
            signs = len(titles[0].fields) == 1, width > 2, are_years and is_set_apart
            is_likely = sum(signs) > 1 or (are_years and len(numbers) > 1)
            return is_likely and len(numbers) < width and bool(body)
        if len(titles) == 1 and not is_set_apart and _heads_lists(titles[0], header, body):
            return False
        return bool(body) or width > 2 or is_set_apart
    if numbers or not body:
        return False
    is_sparse = all(
        len(title.fields) < len(header.fields) or 2 * len(title.filled) <= width for title in titles
    )
    has_values = not header.names & _MISSING and bool(body[0].numbers)
    return is_set_apart or (is_sparse and has_values)


def _heads_lists(name: CsvRow, first: CsvRow, body: list[CsvRow]) -> bool:
    """One column of values such as `red|blue`: its items recur, as a header's names would not."""
    others = (row for row in body if row.fields != first.fields)
    is_word = len(name.fields) == 1 and " " not in name.fields[0].strip()
    items = set(first.filled)
    return is_word and any(items.intersection(row.filled) for row in others)


def _heads_numbers(header: CsvRow, body: list[CsvRow]) -> bool:
    """Whether it has only words, one of them above nothing but numbers or times."""
    width = len(header.fields)
    if not body or len(header.names) < width or header.names & _MISSING:
        return False
    if not all(name[0].isalpha() and not _HOLDS_NUMBER.search(name) for name in header.names):
        return False
    columns = zip(*(row.fields for row in body if len(row.fields) == width), strict=True)
    for column in columns:
        values = [field for field in column if field.strip().casefold() not in _MISSING]
        if values and all(map(_NUMBER_OR_TIME.fullmatch, values)):
            return True
    return False


def _heads_years(header: CsvRow, body: list[CsvRow]) -> bool:
    """Whether it has words and years, as `country,2023,2024` does, and no years below."""
    values = header.values
    if not 0 < len(values) < len(header.filled) or not all(map(_YEAR.fullmatch, values)):
        return False
    columns = [index for index, field in enumerate(header.fields) if field.strip() in values]
    fields = (cell.strip() for row in body for at in columns for cell in row.fields[at : at + 1])
    below = [cell for cell in fields if cell.casefold() not in _MISSING]
    return not below or not all(map(_YEAR.fullmatch, below))


def _is_spaced(row: CsvRow) -> bool:
    """As a sentence is after its commas."""
    return len(row.fields) > 1 and all(field.startswith(" ") for field in row.fields[1:])
