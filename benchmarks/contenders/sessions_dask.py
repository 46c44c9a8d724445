"""On Dask's default threads, which spare it sending the rows between processes."""

import sys

import dask.dataframe
import numpy as np
import pandas as pd


def sessions(ts: pd.Series) -> int:
    return 1 + np.count_nonzero(np.diff(np.sort(ts.to_numpy())) > 1800)


source, output = sys.argv[1:]
clicks = dask.dataframe.read_parquet(f"{source}/clicks.parquet", columns=["user", "ts"])
meta = pd.Series(name="visits", dtype="int64", index=pd.Index([], "int64", name="user"))
visits = clicks.groupby("user")["ts"].apply(sessions, meta=meta)
visits.to_frame("visits").to_parquet(output)
