"""`map_groups`: a function on each group of a table, and a `merge` of its slices' results."""
