import sys

import local_duckdb

QUERY = """
    SELECT * FROM clicks JOIN profiles USING ("user")
"""

local_duckdb.write(QUERY, *sys.argv[1:])
