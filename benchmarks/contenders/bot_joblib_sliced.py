"""What `lookback` does, written by hand for data that fits in memory."""

import os
import sys

import pandas as pd
from joblib import Parallel, delayed
from pandas_functions import jitter

SLICE, MARGIN = 8192, 20


def without_margin(rows: pd.DataFrame, margin: int) -> pd.DataFrame:
    return jitter(rows)[margin:]


source, output = sys.argv[1:]
calls = [
    delayed(without_margin)(group[max(0, start - MARGIN) : start + SLICE], min(start, MARGIN))
    for _, group in pd.read_parquet(source).sort_values("ts").groupby("user")
    for start in range(0, len(group), SLICE)
]
results = Parallel(int(os.environ["BENCHMARK_CORES"]))(calls)
pd.concat(results).to_parquet(output, index=False)
