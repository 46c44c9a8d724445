"""DuckDB gathers each user's list, and an Arrow function loops over many at once."""

import sys

import local_duckdb
from session_counts import visits

QUERY = 'SELECT "user", visits(list(ts)) AS visits FROM clicks GROUP BY "user"'

with local_duckdb.connected(*sys.argv[1:]) as database:
    database.create_function(
        "visits",
        lambda lists: visits(lists.combine_chunks()),
        ["BIGINT[]"],
        "BIGINT",
        type="arrow",
    )
    database.sql(QUERY).write_parquet(sys.argv[2])
