"""Uses unskew's planner inside a Spark job.

Spark's driver samples the keys and plans their partitions, and Spark shuffles the rows. The
executors then call the user's functions through the same code as unskew's workers. Start reading at
`frames.py` for DataFrames, or at `rdds.py` for RDDs.
"""

from importlib.util import find_spec

if find_spec("pyspark") is None:
    raise ModuleNotFoundError("unskew.spark needs PySpark; install unskew[spark]", name="pyspark")
