import sys

import local_duckdb

QUERY = """
    SELECT *, lag(value) OVER in_time AS previous,
           avg(value) OVER (in_time ROWS 6 PRECEDING) AS recent,
           sum(value) OVER (in_time ROWS UNBOUNDED PRECEDING)::BIGINT AS total
    FROM clicks WINDOW in_time AS (PARTITION BY "user" ORDER BY ts, value)
"""

local_duckdb.write(QUERY, *sys.argv[1:])
