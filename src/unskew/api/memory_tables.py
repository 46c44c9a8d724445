"""Turns what `from_arrow` is given into a read: of a table, of a spooled stream or of files."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cloudpickle
import pyarrow as pa

from unskew.api.streams import SpooledStream
from unskew.api.tables import column_names
from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import find_column
from unskew.lazy import LazyModule
from unskew.operators.reads import Read, ReadArrow
from unskew.operators.tables import labels
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.frames import (
    column_of,
    copy_of,
    is_column,
    plain_columns,
    table_from,
    table_of,
)

if TYPE_CHECKING:
    from unskew.api import arrow_datasets
else:
    arrow_datasets = LazyModule("unskew.api.arrow_datasets")  # `pyarrow.dataset` loads pandas


def arrow_read(given: Any, objects: Any) -> Read:
    if is_of(given, "pyspark.sql", "DataFrame"):
        given = _of_spark(given)
    elif is_of(given, "pyarrow.dataset", "Dataset"):
        if given.schema.names and (read := arrow_datasets.dataset_read(given)) is not None:
            return read
        given = arrow_datasets.serial_reader(given)
    elif is_of(given, "pyarrow.dataset", "Scanner"):
        given = given.to_reader()
    elif _is_stream(given) and not isinstance(given, pa.RecordBatchReader):
        given = pa.RecordBatchReader.from_stream(given)
    if isinstance(given, pa.RecordBatchReader) and given.schema.names:
        stream = SpooledStream(given)
        return ReadArrow(stream, output_schema=stream.schema)
    return ReadArrow.of(_arrow_table(given, objects))


def _of_spark(frame: Any) -> pa.RecordBatchReader | pa.Table:
    # Older releases of Spark have no stream, and that of 4.3 fails an assertion at a timestamp.
    with suppress(TypeError, AssertionError):
        return pa.RecordBatchReader.from_stream(frame)
    if not hasattr(type(frame), "toArrow"):
        raise ConfigError(
            "this release of Spark cannot give a DataFrame as Arrow; write it as Parquet, and use "
            "read_parquet"
        )
    return frame.toArrow()


def _is_stream(given: Any) -> bool:
    """A table or a frame has the interface too, but is in memory already."""
    is_frame = is_of(given, "pandas", "DataFrame") or is_of(given, "polars", "DataFrame")
    is_held = is_frame or isinstance(given, pa.Table | pa.RecordBatch) or is_column(given)
    return hasattr(given, "__arrow_c_stream__") and not is_held


def _arrow_table(given: Any, objects: Any) -> pa.Table:
    if not is_of(given, "pandas", "DataFrame"):
        if (table := table_of(given)) is None:
            kind = type(given).__name__
            raise ConfigError(
                f"from_arrow needs a table, a frame, a dataset or an Arrow stream, not a {kind}"
            )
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
