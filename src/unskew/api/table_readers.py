"""Tables from Parquet and from memory, and what all the readers of tables share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from unskew.api.lazy_imports import memory_tables, parquet_inputs, read_objects, tables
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
    you trust. `columns` also sets their order, and `include_path` adds a last column, `path`.

    **Files that differ.** Columns are matched by name, in the first file's spelling, and get the
    widest of their types. A value that this would change is an error. Categories are joined, but
    ordered ones must all agree with the longest list. Spark's INT96 timestamps are read in
    microseconds, and page checksums are verified where a file has them.

    **Folders.** A folder becomes a column if it was found inside the folder that you named or at
    or after a wildcard, if all the files have one for that column and they differ, or if unskew
    wrote the Parquet file partitioned by it. So "runs" may give a column `seed` where
    "runs/seed=3/out" does not. Names are URL-unescaped, and `__HIVE_DEFAULT_PARTITION__` is null. A
    column that is also in the file is read from the file.

    **Skipping.** A `filter` by an expression skips what it would drop, if only `select`, `drop`,
    `with_columns` and other such filters come before it. Any term on the folders' columns skips
    folders. A term skips row groups if it compares one column with a constant, or is its `is_null`,
    its `is_valid`, or its `isin` with up to 50 values. Terms may be joined with `&`, `|` and `~`.
    Statistics leave NaN out, so floats are not skipped for a term that NaN passes, such as `!=`.
    Arithmetic, casts and parsing may fail on a row, and skipping must not hide that. So put the
    terms that skip in a filter of their own, and first.

    A folder's column has the same type whatever is skipped. The other columns and their types come
    from the files that are opened, just as if you had named their folders. If the folders differ,
    name the columns in `columns`, or for CSV and JSON Lines in `types`.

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
    The columns in `objects` hold pickles, or in a pandas frame any objects. A frame's index becomes
    columns, unless it is unnamed and holds integers.

    A stream of over 1 MB goes to the `scratch_dir` of the engine whose block you are in, or else to
    the system's temporary folder, until the data set is gone. A `RecordBatchReader` can be read
    only once, so use its data set again, and do not repeat the call.

    A dataset gives the rows of its `to_table()`, with its partitions and its filter. A worker holds
    one whole stripe of ORC, or one record batch of IPC, at a time. A dataset is read as a stream if
    it is in memory, a union, encrypted, CSV, JSON, or on a file system written in Python, such as
    fsspec's. So is a `Scanner`.

    >>> import pandas as pd
    >>> unskew.from_arrow(pd.DataFrame({"price": [3, 5]})).collect()
    [{'price': 3}, {'price': 5}]
    """
    expect_table_job()
    return with_objects(dataset.Dataset(memory_tables.arrow_read(table, objects)), objects)


def with_objects(table: "Dataset", objects: str | Sequence[str]) -> "Dataset":
    names = tables.column_names(objects, "objects")
    return dataset.Dataset(read_objects.ReadObjects(names), table) if names else table
