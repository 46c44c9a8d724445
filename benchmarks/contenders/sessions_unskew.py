"""The same function as the peers', on whole groups."""

import sys

import numpy as np

import unskew


def sessions(clicks: dict[str, np.ndarray]) -> dict[str, int]:
    return {"visits": 1 + np.count_nonzero(np.diff(np.sort(clicks["ts"])) > 1800)}


source, output = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet", columns=["user", "ts"])
clicks.map_groups("user", sessions, format="numpy").write_parquet(output)
