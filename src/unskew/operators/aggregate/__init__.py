"""`aggregate`: counts, sums, means, minimums and maximums for each key of a table."""
