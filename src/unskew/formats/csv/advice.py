"""Says why a row does not fit a CSV file's header.

No remedy drops a row of values. Where the first rows may be either values or a title or a header,
the remedy that keeps them comes first, and any that skips them says what they must be.
"""

from typing import NamedTuple

from unskew.formats.delimited.blocks import Dialect


class Title(NamedTuple):
    """First rows that may be a title, since the rows below agree on another width."""

    lines: int
    is_clear: bool
    table_width: int
    table_has_header: bool

    @property
    def remedy(self) -> str:
        names = "" if self.table_has_header else ", and give `names` if no header follows"
        return (
            f"the rows from line {self.lines + 1} on have {self.table_width}, so if only a title "
            f"is above them, and no values, set `skip_rows` to {self.lines}{names}"
        )


class CsvLayout(NamedTuple):
    """What the first rows of a file showed."""

    # The header's last line. None if there is no header, or if it has numbers or dates.
    header_line: int | None = None
    # Whether the row that was taken for the header may as well hold values.
    may_lack_header: bool = False
    title: Title | None = None

    def renaming(self, more: str = "") -> str:
        remedy = "give all the columns' names in `names`"
        if self.header_line is None:
            return remedy + more
        if self.may_lack_header:
            line = self.header_line
            return f"{remedy}{more} (with skip_rows={line} only if line {line} is a header)"
        return f"{remedy}, with skip_rows={self.header_line} to skip the header{more}"

    def ragged_row_problem(self, text: str, fields: list[str], width: int, dialect: Dialect) -> str:
        found = f"the row {text!r:.80} has {len(fields)} fields separated by {dialect.delimiter!r}"
        remedies = []
        if text.startswith("#") and dialect.comment is None:
            remedies.append("if it is a comment, set comment='#'")
        if not any(fields[width:]):
            names = ", and give `names` if the file has no header" if self.may_lack_header else ""
            remedies.append(f"set `ragged` to 'pad' to fit such rows to the header{names}")
        else:
            renaming = self.renaming(", and set `ragged` to 'pad'")
            remedies.append(f"if columns lack names, {renaming}")
            remedies.append("if a value holds the delimiter, quote it or set `delimiter`")
        if self.title is not None:
            remedies.insert(0 if self.title.is_clear else len(remedies), self.title.remedy)
        elif width == 1 and self.header_line is not None:
            remedies.append(
                "if it is the header, below a title, set `skip_rows` to the title's lines"
            )
        return f"{found}, but the table has {width}; {'; '.join(remedies)}"
