import sys

import local_ray
import numpy as np


def sessions(clicks: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    visits = 1 + np.count_nonzero(np.diff(np.sort(clicks["ts"])) > 1800)
    return {"user": clicks["user"][:1], "visits": np.array([visits])}


source, output = sys.argv[1:]
with local_ray.data() as data:
    clicks = data.read_parquet(f"{source}/clicks.parquet").select_columns(["user", "ts"])
    groups = clicks.groupby("user", num_partitions=local_ray.CORES)
    groups.map_groups(sessions, batch_format="numpy").write_parquet(output)
