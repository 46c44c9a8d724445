import sys

from pandas_functions import summary

import unskew

source, output = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet")
clicks.map_groups("user", summary, format="pandas").write_parquet(output)
