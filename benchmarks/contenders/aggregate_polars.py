import sys

import polars as pl

source, output = sys.argv[1:]
ts = pl.col("ts")
pl.scan_parquet(f"{source}/clicks.parquet").group_by("user").agg(
    clicks=ts.count(), total=pl.col("value").sum(), first=ts.min(), last=ts.max()
).sink_parquet(output, compression="snappy")
