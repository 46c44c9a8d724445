"""A partitioner runs a shuffle's map tasks, and tiles their runs with spans."""
