"""Tables of Delta Lake."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from unskew.api.lazy_imports import parquet_inputs, tables
from unskew.api.paths import Path
from unskew.api.preloading import expect_table_job
from unskew.errors import ConfigError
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


def read_delta(
    path: Path, *, version: int | None = None, columns: str | Sequence[str] | None = None
) -> "Dataset":
    """A table of Delta Lake, in this version, or else as it is when each job starts.

    The schema and the partition values come from the log, so a column that was added after a file
    was written is null there. Empty text in a partition column is null too, as Delta's protocol
    says. Rows come file by file, the oldest first. A filter skips files and row groups, as in
    `read_parquet`. On S3, `deltalake` gets the same endpoint and keys as unskew, and on other
    stores it finds its credentials in the environment.

    >>> import deltalake
    >>> deltalake.write_deltalake("prices", unskew.read_csv("prices.csv"))
    >>> unskew.read_delta("prices", version=0).count()
    2
    """
    expect_table_job(*libraries.PARQUET)
    if find_spec("deltalake") is None:
        raise ConfigError("read_delta needs the library `deltalake`; install unskew[delta]")
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"path is {path!r:.80}; give the folder of one Delta table")
    if version is not None and (type(version) is not int or not 0 <= version < 2**63):
        raise ConfigError(f"version is {version!r:.80}; give the number of a version, from 0")
    names = None if columns is None else tuple(tables.column_names(columns, "columns"))
    if names == ():
        raise ConfigError("columns is empty; give a list of one or more names")
    read = reads.ReadDelta(
        (os.fsdecode(path),),
        "read_delta",
        parquet_inputs.open_declared,
        is_columnar=True,
        version=version,
        columns=names,
    )
    return dataset.Dataset(read)
