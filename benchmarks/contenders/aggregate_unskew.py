import sys

import unskew

source, output = sys.argv[1:]
unskew.read_parquet(f"{source}/clicks.parquet").aggregate(
    "user", clicks=("ts", "count"), total=("value", "sum"), first=("ts", "min"), last=("ts", "max")
).write_parquet(output)
