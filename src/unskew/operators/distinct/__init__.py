"""`distinct`."""
