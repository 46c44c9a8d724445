"""`join`, of tables and of pairs."""
