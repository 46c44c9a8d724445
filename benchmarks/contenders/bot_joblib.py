import os
import sys

import pandas as pd
from joblib import Parallel, delayed
from pandas_functions import jitter

source, output = sys.argv[1:]
groups = [group for _, group in pd.read_parquet(source).sort_values("ts").groupby("user")]
groups.sort(key=len, reverse=True)  # so that the bot starts first
results = Parallel(int(os.environ["BENCHMARK_CORES"]))(map(delayed(jitter), groups))
pd.concat(results).to_parquet(output, index=False)
