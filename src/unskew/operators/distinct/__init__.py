"""`distinct`, on records and on tables."""
