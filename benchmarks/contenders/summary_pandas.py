import sys

import pandas as pd
from pandas_functions import summary

source, output = sys.argv[1:]
clicks = pd.read_parquet(f"{source}/clicks.parquet")
clicks.groupby("user", sort=False)[["ts", "value"]].apply(summary).reset_index().to_parquet(output)
