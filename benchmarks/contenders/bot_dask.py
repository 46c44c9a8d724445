"""On processes, since the function holds the GIL."""

import os
import sys

import dask
import dask.dataframe
import pandas as pd
from pandas_functions import jitter


def on_partition(clicks: pd.DataFrame) -> pd.DataFrame:
    groups = clicks.sort_values("ts").groupby("user", group_keys=False)
    return groups[["user", "ts"]].apply(jitter)


source, output = sys.argv[1:]
cores = int(os.environ["BENCHMARK_CORES"])
settings = {"num_workers": cores, "chunksize": 1, "multiprocessing.context": "fork"}
with dask.config.set(settings, scheduler="processes"):
    clicks = dask.dataframe.read_parquet(source).shuffle("user", npartitions=4 * cores)
    meta = clicks._meta.assign(jitter=0.0)
    clicks.map_partitions(on_partition, meta=meta).to_parquet(output, write_index=False)
