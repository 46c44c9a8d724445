import operator
import sys

import unskew

source, output = sys.argv[1:]
pairs = unskew.read_text(source).flat_map(lambda line: [(word, 1) for word in line.split()])
counts = pairs.reduce_by_key(operator.add).collect()
with open(output, "w") as file:
    file.writelines(f"{word}\t{count}\n" for word, count in counts)
