"""The operations on tables. Their streams are of Arrow tables, here called pieces."""
