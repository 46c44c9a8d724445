"""What is known of the values in a folder, a file or a row group without reading its rows."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa


class ColumnBounds(NamedTuple):
    """Each value of one column is among `values`, which may have null and NaN, or within `bounds`.

    All have the type of the table's column.
    """

    values: tuple[pa.Scalar, ...]
    bounds: tuple[pa.Scalar, pa.Scalar] | None = None


# By column. A column that is not there may hold anything.
BoundsByColumn = Mapping[str, ColumnBounds]
