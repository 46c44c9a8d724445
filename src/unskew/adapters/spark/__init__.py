"""The planner on Spark. The driver samples and plans, Spark shuffles, and tasks call as ours do."""

from importlib.util import find_spec

if find_spec("pyspark") is None:
    raise ModuleNotFoundError("unskew.spark needs PySpark; install unskew[spark]", name="pyspark")
