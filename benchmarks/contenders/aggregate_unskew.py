import sys

import unskew

source, output, *runs = sys.argv[1:]
for _ in range(int(runs[0]) if runs else 1):
    unskew.read_parquet(f"{source}/clicks.parquet").aggregate(
        "user",
        clicks=("ts", "count"),
        total=("value", "sum"),
        first=("ts", "min"),
        last=("ts", "max"),
    ).write_parquet(output, overwrite=True)
