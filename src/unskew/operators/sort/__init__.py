"""`sort`, on records and on tables."""
