"""`cogroup`: a function on each key's rows of two tables."""
