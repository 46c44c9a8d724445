import numpy as np
from numpy.typing import NDArray

INTEGER: int
LONG_INTEGER: int
FRACTION: int
CODE: int
WORD: int
OTHER: int

def find_records(
    lines: bytearray,
    starts: NDArray[np.int64],
    delimiter: int,
    quote: int,
    drops_delimiters: bool,
    drops_spaces: bool,
) -> tuple[int, int, int, bool]:
    """Fills `starts`, which has room for one in every two bytes. Blank rows become line feeds.

    As in Arrow's lexer, a quote opens only at the start of a field. Returns the number of whole
    records, their end, the place of the quote that holds up the next (or -1), and whether that
    quote ran over lines only to be closed in the middle of a field.
    """

def number_shapes(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> int:
    """The union of the shapes of an Arrow array's strings, as far as the first OTHER."""
