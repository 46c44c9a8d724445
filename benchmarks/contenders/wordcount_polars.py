import sys

import polars as pl

source, output = sys.argv[1:]
(
    pl.scan_lines(source, name="line")
    .select(word=pl.col("line").str.split(" "))
    .explode("word")
    .group_by("word")
    .len()
    .sink_csv(output, separator="\t", include_header=False, quote_style="never")
)
