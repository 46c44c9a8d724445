import sys

import pandas as pd
from pandas_functions import jitter

source, output = sys.argv[1:]
groups = pd.read_parquet(source).sort_values("ts").groupby("user", group_keys=False)
groups[["user", "ts"]].apply(jitter).to_parquet(output, index=False)
