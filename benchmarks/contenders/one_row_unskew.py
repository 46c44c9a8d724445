import sys

import unskew

source, output = sys.argv[1:]
totals = unskew.read_csv(source).aggregate("user", total=("value", "sum")).collect()
with open(output, "w") as file:
    file.writelines(f"{row['user']}\t{row['total']}\n" for row in totals)
