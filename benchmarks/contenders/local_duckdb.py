"""Runs a query on the Parquet files of a folder, each as a view of its own name."""

from pathlib import Path

import duckdb


def write(query: str, source: str, output: str) -> None:
    # It spills beside the output, and not in the current folder.
    settings = {"preserve_insertion_order": False, "temp_directory": f"{output}.spill"}
    with duckdb.connect(config=settings) as database:
        for path in Path(source).glob("*.parquet"):
            database.read_parquet(str(path)).create_view(path.stem)
        database.sql(query).write_parquet(output)
