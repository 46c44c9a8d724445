import sys

import unskew

source, output = sys.argv[1:]
unskew.read_parquet(f"{source}/clicks.parquet").window(
    "user",
    order_by=["ts", "value"],
    previous=("value", "lag"),
    recent=("value", "rolling_mean", 7),
    total=("value", "cumsum"),
).write_parquet(output)
