"""The answer, from SQL. It runs no Python function, so it is not a peer on this job."""

import sys

import local_duckdb

QUERY = """
    SELECT "user", 1 + count(*) FILTER (gap > 1800) AS visits
    FROM (SELECT "user", ts - lag(ts) OVER (PARTITION BY "user" ORDER BY ts) AS gap FROM clicks)
    GROUP BY "user"
"""

local_duckdb.write(QUERY, *sys.argv[1:])
