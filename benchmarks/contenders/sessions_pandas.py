import sys

import numpy as np
import pandas as pd


def visits(times: pd.Series) -> int:
    return 1 + np.count_nonzero(np.diff(np.sort(times.to_numpy())) > 1800)


source, output = sys.argv[1:]
clicks = pd.read_parquet(f"{source}/clicks.parquet", columns=["user", "ts"])
clicks.groupby("user", sort=False)["ts"].apply(visits).reset_index(name="visits").to_parquet(output)
