import sys

import daft
import numpy as np


@daft.func.batch(return_dtype=daft.DataType.int64())
def sessions(ts: daft.Series) -> list[int]:
    # Given a NumPy integer, Daft takes four times as long.
    return [1 + int(np.count_nonzero(np.diff(np.sort(ts.to_arrow().to_numpy())) > 1800))]


source, output = sys.argv[1:]
clicks = daft.read_parquet(f"{source}/clicks.parquet").select("user", "ts")
clicks.groupby("user").map_groups(sessions(daft.col("ts")).alias("visits")).write_parquet(output)
