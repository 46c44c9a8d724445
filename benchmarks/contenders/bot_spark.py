import sys

import local_spark
import pandas_functions

source, output = sys.argv[1:]
with local_spark.session() as spark:
    spark.sparkContext.addPyFile(pandas_functions.__file__)
    groups = spark.read.parquet(source).groupBy("user")
    groups.applyInPandas(
        lambda clicks: pandas_functions.jitter(clicks.sort_values("ts")),
        "user string, ts long, jitter double",
    ).write.parquet(output)
