"""unskew's skew handling for jobs that stay on a Spark cluster."""

from unskew.adapters.spark.frames import map_groups
from unskew.adapters.spark.rdds import bdcp_partitioner

__all__ = ["bdcp_partitioner", "map_groups"]
