import sys

import local_duckdb

QUERY = """
    SELECT "user", count(ts) AS clicks, sum(value)::BIGINT AS total,
           min(ts) AS first, max(ts) AS last
    FROM clicks GROUP BY "user"
"""

source, output, *runs = sys.argv[1:]
with local_duckdb.connected(source, output) as database:
    for _ in range(int(runs[0]) if runs else 1):
        database.sql(QUERY).write_parquet(output)
