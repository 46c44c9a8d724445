"""Adapters for programs that were written for Hadoop Streaming, mrjob or Spark."""
