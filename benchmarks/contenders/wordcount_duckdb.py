import sys

import duckdb

source, output = (path.replace("'", "''") for path in sys.argv[1:])
duckdb.sql("SET preserve_insertion_order = false")
# A delimiter that never occurs makes the parallel CSV reader a reader of lines.
duckdb.sql(f"""
    COPY (
        SELECT word, count(*)
        FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv('{source}', columns = {{line: 'VARCHAR'}}, delim = '\x01',
                          quote = '', escape = '', header = false, auto_detect = false)
        )
        GROUP BY word
    ) TO '{output}' (FORMAT csv, DELIMITER '\t', QUOTE '', HEADER false)
""")
