"""Polars gathers each user's list, and the program loops over them."""

import sys

import polars as pl
from session_counts import visits

source, output = sys.argv[1:]
lists = pl.scan_parquet(f"{source}/clicks.parquet").group_by("user").agg("ts").collect()
lists.select("user", visits=pl.Series(visits(lists["ts"].to_arrow()))).write_parquet(output)
