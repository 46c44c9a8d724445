import time

import local_spark
import pyarrow as pa
from sleeping import PARTITIONS, SOURCE, WORKERS, note_seconds


def job(row_s: float, output: str) -> None:
    def call(rows: pa.Table) -> pa.Table:
        time.sleep(row_s * len(rows))
        return rows.sort_by("ts")

    groups = spark.read.parquet(SOURCE).repartition(PARTITIONS, "user").groupBy("user")
    groups.applyInArrow(call, "user long, ts long").write.parquet(output)


with local_spark.session(cores=WORKERS) as spark:
    note_seconds(job)
