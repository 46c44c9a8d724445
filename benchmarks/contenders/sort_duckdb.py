"""Not stable: numbering the rows to break ties would slow DuckDB down."""

import sys

import duckdb

source, output = (path.replace("'", "''") for path in sys.argv[1:])
duckdb.sql(f"""
    COPY (
        FROM read_csv('{source}', columns = {{key: 'VARCHAR', payload: 'VARCHAR'}}, delim = '\t',
                      quote = '', escape = '', header = false, auto_detect = false)
        ORDER BY key
    ) TO '{output}' (FORMAT csv, DELIMITER '\t', QUOTE '', HEADER false)
""")
