"""Groups of two rows, on one worker, so that the job's time is that worker's."""

import sys

import numpy as np

import unskew


def total(clicks: dict[str, np.ndarray]) -> dict[str, np.int64]:
    values = clicks["value"]
    return {"total": values[0] + values[1]}


source, output = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet", columns=["user", "value"])
with unskew.Engine(workers=1):
    clicks.map_groups("user", total, format="numpy").write_parquet(output)
