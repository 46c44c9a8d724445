"""Without `map_groups`: Daft gathers each user's list, and the program loops over many at once."""

import sys

import daft
import numpy as np


@daft.func.batch(return_dtype=daft.DataType.int64())
def sessions(lists: daft.Series) -> np.ndarray:
    groups = (ts.values.to_numpy() for ts in lists.to_arrow())
    return np.array([1 + np.count_nonzero(np.diff(np.sort(ts)) > 1800) for ts in groups])


source, output = sys.argv[1:]
lists = daft.read_parquet(f"{source}/clicks.parquet").groupby("user").agg(daft.col("ts").list_agg())
lists.select("user", sessions(daft.col("ts")).alias("visits")).write_parquet(output)
