"""Keys repeat, so sorting the groups beats sorting the rows, even unstably. It is also stable."""

import sys

import polars as pl

source, output = sys.argv[1:]
schema = {"key": pl.String, "payload": pl.String}
(
    pl.scan_csv(source, separator="\t", has_header=False, quote_char=None, schema=schema)
    .group_by("key")
    .agg("payload")
    .sort("key")
    .explode("payload")
    .collect(engine="in-memory")
    .write_csv(output, separator="\t", include_header=False, quote_style="never")
)
