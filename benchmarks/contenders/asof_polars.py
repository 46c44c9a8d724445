import sys

import polars as pl

source, output = sys.argv[1:]
clicks = pl.scan_parquet(f"{source}/clicks.parquet").sort("ts")
offers = pl.scan_parquet(f"{source}/offers.parquet").sort("ts")
joined = clicks.join_asof(offers, on="ts", by="user", check_sortedness=False)
joined.sink_parquet(output, compression="snappy")
