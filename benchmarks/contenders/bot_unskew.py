import sys

from pandas_functions import jitter

import unskew

source, output, *whole = sys.argv[1:]
margin = {} if whole else {"lookback": 20}
clicks = unskew.read_parquet(source)
clicks.map_groups("user", jitter, order_by="ts", format="pandas", **margin).write_parquet(output)
