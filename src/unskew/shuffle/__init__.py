"""Key encoding, runs, indexes and merging."""
