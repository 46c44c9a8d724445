"""Counts each user's visits. The `merge` lets all workers share a user with very many clicks.

Usage: python visits.py OUTPUT PARQUET...    (with the columns user and ts, a timestamp, never null)
"""

import sys

import numpy as np

import unskew

GAP = np.timedelta64(30, "m")


def visits(clicks):  # a stretch of one user's clicks, in time order
    ts = clicks["ts"]
    return {"first": ts[0], "last": ts[-1], "visits": 1 + (np.diff(ts) > GAP).sum()}


def stitch(stretches):  # a visit that spans two stretches was counted twice
    joined = (stretches["first"][1:] - stretches["last"][:-1] <= GAP).sum()
    return {"visits": stretches["visits"].sum() - joined}


output, *paths = sys.argv[1:]
clicks = unskew.read_parquet(paths, columns=["user", "ts"])
per_user = clicks.map_groups("user", visits, order_by="ts", merge=stitch, format="numpy")
print(per_user.write_parquet(output).report)
