import sys
from collections.abc import Iterator
from statistics import median

import local_spark


def postings(line: str) -> Iterator[tuple[str, int]]:
    length = len(line)
    for word in line.split():
        yield word, length


source, output = sys.argv[1:]
with local_spark.lines(source) as lines:
    # Spark's workers share a seed for hash(), which is faster than its default written in Python.
    groups = lines.flatMap(postings).groupByKey(partitionFunc=hash)
    groups.map(lambda group: f"{group[0]}\t{median(group[1])}").saveAsTextFile(output)
