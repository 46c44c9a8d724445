"""Turns what `from_arrow` is given into an Arrow table."""

from typing import Any

import cloudpickle
import pyarrow as pa

from unskew.api.tables import column_names
from unskew.errors import ConfigError
from unskew.formats.arrow.schemas import find_column
from unskew.operators.tables import labels
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.frames import column_of, copy_of, plain_columns, table_from, table_of


def arrow_table(given: Any, objects: Any) -> pa.Table:
    if not is_of(given, "pandas", "DataFrame"):
        if (table := table_of(given)) is None:
            kind = type(given).__name__
            raise ConfigError(f"from_arrow needs a table, a frame or an Arrow stream, not a {kind}")
        return table_from(plain_columns(table)) if table.num_columns else table
    columns = labels.of_frame(given).all_columns()
    for name in column_names(objects, "objects"):
        values = columns[name := find_column(name, list(columns), "`objects`")]
        if not all(isinstance(value, bytes) for value in values.dropna()):
            pairs = zip(values, values.isna(), strict=True)
            columns[name] = [
                None if is_null else cloudpickle.dumps(cell) for cell, is_null in pairs
            ]
    return table_from(
        column_of(copy_of(cells), name, None, True) for name, cells in columns.items()
    )
