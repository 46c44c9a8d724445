import sys

import local_spark
from pyspark.sql import functions

source, output = sys.argv[1:]
with local_spark.session() as spark:
    spark.read.parquet(f"{source}/clicks.parquet").groupBy("user").agg(
        functions.count("ts").alias("clicks"),
        functions.sum("value").alias("total"),
        functions.min("ts").alias("first"),
        functions.max("ts").alias("last"),
    ).write.parquet(output)
