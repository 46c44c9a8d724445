import sys

import duckdb

source, output = sys.argv[1:]
counts = duckdb.sql(f"""
    SELECT word, count(*)
    FROM (
        SELECT unnest(string_split(line, ' ')) AS word
        FROM read_csv('{source.replace("'", "''")}', columns = {{line: 'VARCHAR'}}, delim = '\x01',
                      quote = '', escape = '', header = false, auto_detect = false)
    )
    GROUP BY word
""").fetchall()
with open(output, "w") as file:
    file.writelines(f"{word}\t{count}\n" for word, count in counts)
