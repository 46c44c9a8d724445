"""Runs a query on the Parquet files of a folder, each as a view of its own name."""

from pathlib import Path

import duckdb


def connected(source: str, output: str) -> duckdb.DuckDBPyConnection:
    # It spills beside the output, and not in the current folder.
    settings = {"preserve_insertion_order": False, "temp_directory": f"{output}.spill"}
    database = duckdb.connect(config=settings)
    for path in Path(source).glob("*.parquet"):
        database.read_parquet(str(path)).create_view(path.stem)
    return database


def write(query: str, source: str, output: str) -> None:
    with connected(source, output) as database:
        database.sql(query).write_parquet(output)
