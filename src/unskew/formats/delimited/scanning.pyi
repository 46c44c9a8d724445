import numpy as np
from numpy.typing import NDArray

INTEGER: int
LONG_INTEGER: int
FRACTION: int
CODE: int
WORD: int
OTHER: int
OPEN_QUOTE: int
RUNAWAY_QUOTE: int
ESCAPED_QUOTE: int
COMMENT: int
HEADER: int
EMPTY: int

def find_records(
    lines: bytearray,
    starts: NDArray[np.int64],
    delimiter: int,
    quote: int,
    escape: int,
    comment: int,
    is_spaced: bool,
    drops_spaces: bool,
    drops_non_rows: bool,
) -> tuple[int, int, int, int]:
    """Fills `starts`, which has room for one in every two bytes. Blank rows become line feeds.

    A mark that the file lacks is 256. As in Arrow's lexer, a quote opens only at the start of a
    field. Returns the number of whole records, their end, the offset of the last opening quote, and
    why that quote holds up the next record, or 0: it is still open, it ran over lines only to be
    closed in the middle of a field, or it was closed there by a quote after a backslash.
    """

def find_non_rows(
    lines: bytearray,
    offset: int,
    starts: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    header: bytes,
    comment: int,
    delimiter: int,
) -> int:
    """Marks comments, copies of the header and rows of delimiters in `kinds`. Returns how many."""

def standardise(
    lines: bytes | bytearray, delimiter: int, quote: int, escape: int, is_spaced: bool
) -> bytearray:
    """The same records with quotes doubled, not escaped, and with no spaces after delimiters.

    Arrow's own `escape_char` would also drop the backslashes of a path, which Spark leaves bare.
    """

def number_shapes(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> int:
    """The union of the shapes of an Arrow array's strings, as far as the first OTHER."""
