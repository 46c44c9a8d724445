import time

import local_ray
import pyarrow as pa
from sleeping import PARTITIONS, SOURCE, WORKERS, note_seconds


def job(row_s: float, output: str) -> None:
    def call(rows: pa.Table) -> pa.Table:
        time.sleep(row_s * len(rows))
        return rows.sort_by("ts")

    groups = data.read_parquet(SOURCE).groupby("user", num_partitions=PARTITIONS)
    groups.map_groups(call, batch_format="pyarrow").write_parquet(output)


with local_ray.data(WORKERS) as data:
    note_seconds(job)
