"""On threads, which sleep side by side."""

import time

import dask
import dask.dataframe
import pandas as pd
from sleeping import PARTITIONS, SOURCE, WORKERS, note_seconds


def job(row_s: float, output: str) -> None:
    def call(rows: pd.DataFrame) -> pd.DataFrame:
        time.sleep(row_s * len(rows))
        return rows.sort_values("ts")

    def on_partition(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([rows[:0], *(call(group) for _, group in rows.groupby("user"))])

    clicks = dask.dataframe.read_parquet(SOURCE).shuffle("user", npartitions=PARTITIONS)
    clicks.map_partitions(on_partition, meta=clicks._meta).to_parquet(output, write_index=False)


with dask.config.set(num_workers=WORKERS):
    note_seconds(job)
