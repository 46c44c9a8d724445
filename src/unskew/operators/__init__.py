"""A module or a folder for each operation: what the plan knows of it, and what its tasks do."""
