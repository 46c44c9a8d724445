"""CSV, JSON Lines and Parquet, and the schemas of tables. Everything here imports Arrow."""
