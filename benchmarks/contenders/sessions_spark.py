import sys

import local_spark
import numpy as np
import pyarrow as pa


def sessions(key: tuple[pa.Scalar, ...], clicks: pa.Table) -> pa.Table:
    visits = 1 + np.count_nonzero(np.diff(np.sort(clicks["ts"].to_numpy())) > 1800)
    return pa.table({"user": [key[0].as_py()], "visits": [visits]})


source, output = sys.argv[1:]
with local_spark.session() as spark:
    clicks = spark.read.parquet(f"{source}/clicks.parquet").select("user", "ts")
    clicks.groupBy("user").applyInArrow(sessions, "user long, visits long").write.parquet(output)
