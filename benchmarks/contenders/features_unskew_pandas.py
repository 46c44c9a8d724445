import sys

from pandas_functions import features

import unskew

source, output = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet")
clicks.map_groups("user", features, order_by=["ts", "value"], format="pandas").write_parquet(output)
