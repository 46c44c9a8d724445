import sys

import polars as pl

source, output = sys.argv[1:]
value = pl.col("value")
pl.scan_parquet(f"{source}/clicks.parquet").sort("user", "ts", "value").with_columns(
    previous=value.shift().over("user"),
    recent=value.rolling_mean(7, min_samples=1).over("user"),
    total=value.cum_sum().over("user"),
).sink_parquet(output, compression="snappy")
