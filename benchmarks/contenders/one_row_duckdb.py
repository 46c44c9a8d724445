import sys

import duckdb

source, output = sys.argv[1:]
totals = duckdb.read_csv(source).aggregate('"user", sum(value)').fetchall()
with open(output, "w") as file:
    file.writelines(f"{user}\t{total}\n" for user, total in totals)
