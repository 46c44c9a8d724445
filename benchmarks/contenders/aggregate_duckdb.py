import sys

import local_duckdb

QUERY = """
    SELECT "user", count(ts) AS clicks, sum(value)::BIGINT AS total,
           min(ts) AS first, max(ts) AS last
    FROM clicks GROUP BY "user"
"""

local_duckdb.write(QUERY, *sys.argv[1:])
