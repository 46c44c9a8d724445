import sys

import local_spark

SETTINGS = {
    "spark.sql.adaptive.enabled": "true",
    "spark.sql.adaptive.skewJoin.enabled": "true",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
}

source, output = sys.argv[1:]
with local_spark.session(SETTINGS) as spark:
    clicks = spark.read.parquet(f"{source}/clicks.parquet")
    profiles = spark.read.parquet(f"{source}/profiles.parquet")
    clicks.join(profiles, "user").write.parquet(output)
