"""Tables from Parquet and from memory, and what all the readers of tables share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from unskew.api.doors import memory_tables, parquet_inputs, read_objects, tables
from unskew.api.paths import Path, patterns_of
from unskew.api.preloading import expect_table_job
from unskew.lazy import LazyModule
from unskew.operators import libraries

# These load only after `expect_table_job`, so that the fork server's imports run at the same time.
if TYPE_CHECKING:
    from unskew.api import dataset
    from unskew.api.dataset import Dataset
    from unskew.operators import reads
else:
    dataset = LazyModule("unskew.api.dataset")
    reads = LazyModule("unskew.operators.reads")


def read_parquet(
    paths: Path | Iterable[Path],
    *,
    columns: str | Sequence[str] | None = None,
    include_path: bool = False,
    objects: str | Sequence[str] = (),
) -> "Dataset":
    """A table. Folders named `column=value` give columns, and only the columns in use are read.

    The columns in `objects` are unpickled, which can run any code, so name them only in files that
    you trust.

    >>> run = unskew.read_csv("prices.csv").write_parquet("prices")
    >>> unskew.read_parquet("prices", columns="price").collect()
    [{'price': 3}, {'price': 5}]
    """
    expect_table_job(*libraries.PARQUET)
    names = None if columns is None else tables.column_names(columns, "columns")
    opener = partial(parquet_inputs.open_parquet, columns=names, include_path=include_path)
    read = reads.ReadTable(patterns_of(paths), "read_parquet", opener, is_columnar=True)
    return with_objects(dataset.Dataset(read), objects)


def from_arrow(table: Any, *, objects: str | Sequence[str] = ()) -> "Dataset":
    """An Arrow table, a pandas or Polars frame, a `pyarrow.dataset`, or any Arrow stream.

    A stream is read to its end now, into scratch. A dataset's files are read by each job's workers.
    The columns in `objects` hold pickles, or in a pandas frame any objects.

    >>> import pandas as pd
    >>> unskew.from_arrow(pd.DataFrame({"price": [3, 5]})).collect()
    [{'price': 3}, {'price': 5}]
    """
    expect_table_job()
    return with_objects(dataset.Dataset(memory_tables.arrow_read(table, objects)), objects)


def with_objects(table: "Dataset", objects: str | Sequence[str]) -> "Dataset":
    names = tables.column_names(objects, "objects")
    return dataset.Dataset(read_objects.ReadObjects(names), table) if names else table
