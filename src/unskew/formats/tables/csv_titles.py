"""Tells a title from a header, by the first rows of a CSV file."""

import re
from collections.abc import Set
from typing import NamedTuple

MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")
_NUMBER_OR_TIME = re.compile(r"\s*[-+]?\.?\d[-+\d.,:/ TZ]*")
_HOLDS_NUMBER = re.compile(r"\b(\d+|inf|infinity)\b")
_YEAR = re.compile(r"(19|20)\d\d")
_MISSING = {"", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n", "unknown"}


class Row(NamedTuple):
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


def title_rows(rows: list[Row], known: Set[str]) -> int:
    """How many rows are above the header. Zero unless the file is clear about it.

    `known` has the names that the user or an earlier file gave, in lower case.
    """
    count = _narrow_titles(rows)
    if not rows or known & rows[count].names:
        return count
    if known & rows[0].names:
        return 0
    heads = enumerate(rows[: MOST_TITLE_ROWS + 1])
    return next((place for place, row in heads if known and row.names == known), count)


def wide_titles(rows: list[Row]) -> tuple[int, bool]:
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


def _narrow_titles(rows: list[Row]) -> int:
    for count, header in enumerate(rows[1 : MOST_TITLE_ROWS + 1], 1):
        titles, body = rows[:count], rows[count + 1 :]
        is_widest = len(header.filled) > max(1, *(len(title.filled) for title in titles))
        agreeing = sum(len(row.fields) == len(header.fields) for row in body)
        if is_widest and (2 * agreeing > len(body) or not body):
            return count if _are_titles(titles, header, body) else 0
    return 0


def _are_titles(titles: list[Row], header: Row, body: list[Row]) -> bool:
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


def _heads_lists(name: Row, first: Row, body: list[Row]) -> bool:
    """One column of values such as `red|blue`: its items recur, as a header's names would not."""
    others = (row for row in body if row.fields != first.fields)
    is_word = len(name.fields) == 1 and " " not in name.fields[0].strip()
    items = set(first.filled)
    return is_word and any(items.intersection(row.filled) for row in others)


def _heads_numbers(header: Row, body: list[Row]) -> bool:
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


def _is_spaced(row: Row) -> bool:
    """As a sentence is after its commas."""
    return len(row.fields) > 1 and all(field.startswith(" ") for field in row.fields[1:])
