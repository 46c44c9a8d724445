"""`sample` and `shuffle`, which draw a number for each record from a seed and its ordinal."""
