"""Says why a row does not fit a CSV file's header. No remedy drops a row of values."""

from typing import NamedTuple

from unskew.formats.delimited.blocks import Syntax


class CsvLayout(NamedTuple):
    """What the first rows of a file showed."""

    # The header's last line. None if there is no header, or if it might be a row of values.
    header_line: int | None = None
    # If the rows below agree on another width than the header's: where they start, and how many.
    table_line: int | None = None
    table_width: int = 0
    table_has_header: bool = False

    @property
    def renaming(self) -> str:
        remedy = "give all the columns' names in `names`"
        if self.header_line is None:
            return remedy
        return f"{remedy}, with skip_rows={self.header_line} to pass over the header"

    def raggedness(self, text: str, fields: list[str], width: int, syntax: Syntax) -> str:
        found = f"the row {text!r:.80} has {len(fields)} fields parted by {syntax.delimiter!r}"
        remedies = []
        if self.table_line is not None:
            names = "" if self.table_has_header else ", and give `names` if no header follows"
            remedies.append(
                f"the rows from line {self.table_line} on have {self.table_width}, so if a title "
                f"is above them, set `skip_rows` to {self.table_line - 1}{names}"
            )
        elif width == 1 and self.header_line is not None:
            remedies.append("if it is the header, set `skip_rows` to the number of lines above it")
        if text.startswith("#") and syntax.comment is None:
            remedies.append("if it is a comment, set comment='#'")
        if not any(fields[width:]):
            remedies.append("set `ragged` to 'pad' to fit such rows to the header")
        else:
            padding = "" if self.table_line else ", and set `ragged` to 'pad'"
            remedies.append(f"if columns lack names, {self.renaming}{padding}")
            remedies.append("if a value holds that mark, quote it or set `delimiter`")
        return f"{found}, but the table has {width}; {'; '.join(remedies)}"
