"""A table's rows in runs and spools, and the loops over Arrow's buffers."""
