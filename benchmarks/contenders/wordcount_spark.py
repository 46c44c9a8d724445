import operator
import sys
from collections.abc import Iterator

import local_spark


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


source, output = sys.argv[1:]
with local_spark.lines(source) as lines:
    # Spark's workers share a seed for hash(), which is faster than its default written in Python.
    counts = lines.flatMap(words).reduceByKey(operator.add, partitionFunc=hash)
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(output)
