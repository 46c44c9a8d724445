"""Tables from Parquet and from memory, and what all the readers of tables share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import pyarrow as pa

from unskew.api.dataset import Dataset, Path
from unskew.api.readers import patterns_of
from unskew.api.tables import column_names
from unskew.errors import ConfigError
from unskew.formats.arrow.schemas import find_column
from unskew.lazy import LazyModule
from unskew.operators.read_objects import ReadObjects
from unskew.operators.reads import ReadArrow, ReadTable
from unskew.operators.tables import labels
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.frames import column_of, copy_of, plain_columns, table_from, table_of

if TYPE_CHECKING:
    from unskew.formats.parquet import inputs as parquet
else:
    parquet = LazyModule("unskew.formats.parquet.inputs")


def read_parquet(
    paths: Path | Iterable[Path],
    *,
    columns: str | Sequence[str] | None = None,
    include_path: bool = False,
    objects: str | Sequence[str] = (),
) -> Dataset:
    """A table. Folders named `column=value` give columns, and only the columns in use are read.

    The columns in `objects` are unpickled, which can run any code, so name them only in files that
    you trust.
    """
    names = None if columns is None else column_names(columns, "columns")
    opener = partial(parquet.open_parquet, columns=names, include_path=include_path)
    read = ReadTable(patterns_of(paths), "read_parquet", opener, is_columnar=True)
    return with_objects(Dataset(read), objects)


def from_arrow(table: Any, *, objects: str | Sequence[str] = ()) -> Dataset:
    """An Arrow table, a pandas or Polars frame, or anything with Arrow's stream interface.

    The columns in `objects` hold pickles, or in a pandas frame any objects.
    """
    return with_objects(Dataset(ReadArrow.of(_arrow_table(table, objects))), objects)


def with_objects(table: Dataset, objects: str | Sequence[str]) -> Dataset:
    names = column_names(objects, "objects")
    return Dataset(ReadObjects(names), table) if names else table


def _arrow_table(given: Any, objects: Any) -> pa.Table:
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
