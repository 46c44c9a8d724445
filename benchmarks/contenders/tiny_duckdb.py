import sys

import local_duckdb

QUERY = """
    SELECT "user", sum(value)::BIGINT AS total FROM clicks GROUP BY "user"
"""

local_duckdb.write(QUERY, *sys.argv[1:])
