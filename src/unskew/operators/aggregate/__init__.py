"""`aggregate`: counts, sums, means, quantiles and the like for each key of a table."""
