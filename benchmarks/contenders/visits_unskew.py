"""Usage: INPUT OUTPUT MEMORY

Sessions with a `merge`, which lets a user's clicks be divided.
"""

import sys
from pathlib import Path

import numpy as np

import unskew

GAP_S = 1800


def visits(clicks: dict[str, np.ndarray]) -> dict[str, int]:
    ts = clicks["ts"]
    return {"first": ts[0], "last": ts[-1], "visits": 1 + np.count_nonzero(np.diff(ts) > GAP_S)}


def stitch(stretches: dict[str, np.ndarray]) -> dict[str, int]:
    joined = np.count_nonzero(stretches["first"][1:] - stretches["last"][:-1] <= GAP_S)
    return {"visits": stretches["visits"].sum() - joined}


def per_user(source: str | Path) -> unskew.Dataset:
    clicks = unskew.read_parquet(f"{source}/clicks.parquet", columns=["user", "ts"])
    return clicks.map_groups("user", visits, order_by="ts", merge=stitch, format="numpy")


if __name__ == "__main__":
    source, output, memory = sys.argv[1:]
    with unskew.Engine(memory=memory):
        per_user(source).write_parquet(output)
